"""How fast large host tensors reach the model, beside a bare copy from pinned memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import infermux

from . import torch
from .compiled_model import Checker, CompiledModel
from .ways import Setting, through_broker

IN_FLIGHT = 2
ROUND = 16  # transfers between two looks at the clock


@dataclass(frozen=True)
class Bandwidth:
    """In GB/s."""

    broker: float
    pinned_copy: float


def _rate(run_round: Callable[[], None], size: int, seconds: float) -> float:
    """The first pass warms up."""
    for _ in range(2):
        start, rounds = time.monotonic(), 0
        while rounds == 0 or time.monotonic() - start < seconds:
            run_round()
            rounds += 1
    return rounds * ROUND * size / (time.monotonic() - start) / 1e9


def _pinned_copy(compiled: CompiledModel, seconds: float) -> float:
    on_gpu = compiled.device == "cuda"
    source = torch.from_numpy(compiled.input(0))
    source = source.pin_memory() if on_gpu else source
    destination = torch.empty_like(source, device=compiled.device)

    def run_round() -> None:
        for _ in range(ROUND):
            destination.copy_(source, non_blocking=True)
        if on_gpu:
            torch.cuda.synchronize()

    return _rate(run_round, source.nbytes, seconds)


def _through(client: infermux.Client, compiled: CompiledModel, seconds: float) -> float:
    checker = Checker(compiled)
    inputs: list[Any] = []
    for array in map(compiled.input, range(IN_FLIGHT)):
        inputs.append(client.empty(array.shape, array.dtype))
        inputs[-1][...] = array

    def run_round() -> None:
        requests = ({"x": inputs[index % IN_FLIGHT]} for index in range(ROUND))
        for index, outputs in enumerate(client.map(compiled.name, requests, ahead=IN_FLIGHT)):
            checker.check(index % IN_FLIGHT, outputs["y"])

    return _rate(run_round, inputs[0].nbytes, seconds)


def measure(compiled: CompiledModel, seconds: float) -> Bandwidth:
    with through_broker(Setting(compiled, "host", 1)) as service, infermux.connect(service.address) as client:
        return Bandwidth(_through(client, compiled, seconds), _pinned_copy(compiled, seconds))
