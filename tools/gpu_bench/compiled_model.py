"""A compiled model, with inputs and the results that eager PyTorch gives for them on the CPU."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import infermux
import numpy as np

from . import torch
from .models import MODELS

MAX_BATCH = 16
TOLERANCE = 0.02  # GPUs run convolutions in TF32


@dataclass(frozen=True)
class CompiledModel:
    name: str
    device: str
    folder: Path

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}-{self.device}-{torch.__version__}{suffix}"

    def prepare(self, rows: int) -> None:
        """Compiles it, unless the folder already has it."""
        model = MODELS[self.name]
        torch.manual_seed(0)
        module = model.build().eval()
        inputs = model.sample(rows)
        with torch.no_grad():
            np.save(self.file(".x.npy"), inputs.numpy())
            np.save(self.file(".y.npy"), module(inputs).numpy())
        if not self.file(".pt2").exists():
            example = {"x": inputs[:1].to(self.device)}
            infermux.export(
                module.to(self.device),
                example,
                self.file(".pt2"),
                outputs=["y"],
                ranges={"batch": (1, MAX_BATCH)},
                threads=1,
            )

    def load(self) -> Any:
        """The code that the broker runs, for one thread and the current device, with no Python around it."""
        return torch._C._aoti.AOTIModelPackageLoader(str(self.file(".pt2")), "model", True, 1, -1)

    def input(self, row: int) -> Any:
        return np.array(np.load(self.file(".x.npy"), mmap_mode="r")[row : row + 1])


class Checker:
    def __init__(self, compiled: CompiledModel) -> None:
        self._expected = np.load(compiled.file(".y.npy"))

    def check(self, row: int, result: Any) -> None:
        """The result must be near that of its row, and nearer than to any other's."""
        errors = np.linalg.norm(self._expected - result, axis=1) / np.linalg.norm(self._expected[row])
        if not errors[row] < TOLERANCE or errors.argmin() != row:
            raise ValueError(
                f"input {row}'s result is off by {errors[row]:.2%}, and nearest to input {errors.argmin()}'s"
            )
