"""What the package offers users of PyTorch, without importing it until they ask."""

import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def broker_environment() -> dict[str, str]:
    """This process's, in which a broker finds this interpreter, and the libtorch of its torch."""
    spec = importlib.util.find_spec("torch")
    found = {"INFERMUX_LIBTORCH": str(Path(spec.origin).with_name("lib"))} if spec and spec.origin else {}
    return {**found, "INFERMUX_PYTHON": sys.executable, **os.environ}


def export(
    module: Any,
    inputs: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] | None = None,
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    ranges: Mapping[str, tuple[int, int]] | None = None,
    threads: int | None = None,
    batched: bool = False,
) -> Path:
    """Compiles a torch.nn.Module, for the device that it is on, into a .pt2 file that the broker serves.

    `inputs` holds an example of each input, and `outputs` names the tensors that the module returns.
    `dynamic` names the dimensions that vary, as in {"ids": {0: "batch", 1: "length"}}; by default each
    input's first is "batch". `ranges` gives such a name its least and greatest length, by default (1, 4096).
    On the CPU one run uses `threads` threads, by default torch's. `batched` declares that the rows along
    the first dimension do not influence each other, so that the broker merges requests.
    """
    from . import _export

    _export.export(module, inputs, Path(path), outputs, dynamic, ranges or {}, threads, batched)
    return Path(path)
