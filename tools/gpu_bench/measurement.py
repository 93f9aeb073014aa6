"""Measures one way with more and more clients, each of which waits for a result before it sends again."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import torch
from .compiled_model import Checker
from .process_group import ProcessGroup
from .ways import WAYS, Service, Setting

INPUTS_PER_CLIENT = 2
# cuDNN builds a plan for each batch size in each thread, so a warm-up lasts until the rate has settled.
SETTLED = 0.1
MOST_WARM_UP_WINDOWS = 20


@dataclass(frozen=True)
class Result:
    model: str
    tensors: str
    way: str
    clients: int
    median_us: float
    p99_us: float
    per_second: float
    memory_mib: float


class Client:
    """It alternates between inputs of its own, so that a stale result shows, and so does another's."""

    def __init__(self, setting: Setting, index: int, service: Service) -> None:
        self._caller = service.open_caller(setting, index, service.address)
        call = self._caller.call
        self._call: Callable[[Any], Any] = (lambda x: call(x + 0)) if setting.tensors == "kernel" else call
        self._checker = Checker(setting.compiled)
        rows = range(index * INPUTS_PER_CLIENT, (index + 1) * INPUTS_PER_CLIENT)
        self._inputs = [(row, self._caller.place(setting.compiled.input(row))) for row in rows]

    def warm_up(self, seconds: float) -> float:
        """Checks every result. Returns the calls a second."""
        start, calls = time.monotonic(), 0
        while True:
            for row, x in self._inputs:
                self._checker.check(row, self._caller.fetch(self._call(x)))
                calls += 1
            if (elapsed := time.monotonic() - start) > seconds:
                return calls / elapsed

    def run(self, seconds: float) -> list[float]:
        """Returns the time of the start and of each result. Checks only the last."""
        call, clock, inputs = self._call, time.monotonic, self._inputs
        times = [clock()]
        while True:
            row, x = inputs[len(times) % INPUTS_PER_CLIENT]
            y = call(x)
            times.append(clock())
            if times[-1] - times[0] > seconds:
                self._checker.check(row, self._caller.fetch(y))
                return times


def _memory_in_use(device: str, pids: Sequence[int]) -> float:
    """In MiB: of the whole GPU, since containers hide each process's share, or else the processes' RAM."""
    if device == "cuda":
        free, total = torch.cuda.mem_get_info()
        return float(total - free) / 2**20
    maps = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(map(int, re.findall(r"^Pss: +(\d+)", maps, re.MULTILINE))) / 2**10


def _summarize(times: list[Any]) -> tuple[float, float, float]:
    latencies = np.concatenate([np.diff(each) for each in times])
    elapsed = max(each[-1] for each in times) - min(each[0] for each in times)
    median, p99 = 1e6 * np.percentile(latencies, [50, 99])
    return float(median), float(p99), len(latencies) / elapsed


def warm_up(run_window: Callable[[], float]) -> bool:
    """Runs windows until two in a row give the same rate. Returns False if none do."""
    previous = run_window()
    for _ in range(MOST_WARM_UP_WINDOWS - 1):
        rate = run_window()
        if abs(rate - previous) <= SETTLED * rate:
            return True
        previous = rate
    return False


def measure(way: str, setting: Setting, counts: Sequence[int], seconds: float) -> Iterator[Result]:
    """`counts` ascend."""
    compiled = setting.compiled
    idle = _memory_in_use(compiled.device, [])
    with WAYS[way](setting) as service, ProcessGroup() as group:
        for count in counts:
            group.spawn(Client, [(setting, index, service) for index in range(len(group.pids), count)])
            if not warm_up(lambda: sum(group.ask("warm_up", seconds / 2))):
                print(f"The rate of the next row had not settled after {MOST_WARM_UP_WINDOWS} warm-ups.")
            speed = _summarize(group.ask("run", seconds))
            memory = _memory_in_use(compiled.device, [*service.pids, *group.pids]) - idle
            yield Result(compiled.name, setting.tensors, way, count, *speed, memory)
