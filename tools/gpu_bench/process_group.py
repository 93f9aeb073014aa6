"""Processes that each hold one object, whose methods their parent calls."""

import contextlib
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

from . import torch

ANSWER_SECONDS = 60
EXIT_SECONDS = 10

# Children of a server that has imported PyTorch, but not started CUDA, are ready in a moment.
PROCESSES = torch.multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["gpu_bench.measurement"])


def _serve_calls(channel: Any, make: Callable[..., object], arguments: Sequence[Any]) -> None:
    torch.set_num_threads(1)
    worker = make(*arguments)
    with contextlib.suppress(EOFError, BrokenPipeError):
        channel.send(None)
        while True:
            method, arguments = channel.recv()
            channel.send(getattr(worker, method)(*arguments))


class ProcessGroup:
    def __init__(self) -> None:
        self._processes: list[Any] = []
        self._channels: list[Any] = []

    def __enter__(self) -> "ProcessGroup":
        return self

    def __exit__(self, *exception: object) -> None:
        """A process that is killed leaves the package that PyTorch has unpacked for it."""
        for channel in self._channels:
            channel.close()
        deadline = time.monotonic() + EXIT_SECONDS
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def spawn(self, make: Callable[..., object], each: Sequence[Sequence[Any]]) -> None:
        """Adds a process for each list of arguments, and waits until they have made their objects."""
        first = len(self._channels)
        for arguments in each:
            ours, theirs = PROCESSES.Pipe()
            process = PROCESSES.Process(target=_serve_calls, args=(theirs, make, arguments), daemon=True)
            process.start()
            theirs.close()
            self._processes.append(process)
            self._channels.append(ours)
        _collect(self._channels[first:], ANSWER_SECONDS)

    def tell(self, method: str, *arguments: Any) -> None:
        for channel in self._channels:
            channel.send((method, arguments))

    def ask(self, method: str, seconds: float) -> list[Any]:
        """Calls a method that takes about that long, in all at once. The answers are in no order."""
        self.tell(method, seconds)
        return _collect(self._channels, seconds + ANSWER_SECONDS)


def _collect(channels: Sequence[Any], seconds: float) -> list[Any]:
    waiting, answers, deadline = list(channels), [], time.monotonic() + seconds
    while waiting:
        ready: list[Any] = wait(waiting, deadline - time.monotonic())
        if not ready:
            raise RuntimeError(f"{len(waiting)} processes gave no answer in {seconds:.0f} s")
        try:
            answers.append(ready[0].recv())
        except EOFError:
            raise RuntimeError("a process failed") from None
        waiting.remove(ready[0])
    return answers
