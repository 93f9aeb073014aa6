"""Slow models that saturate a broker, while a case's own model is timed beside them."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import processes
from .cases import Case
from .processes import Broker, Word

FOREVER = ("--seconds=86400", "--repeats=1")


@dataclass
class Load:
    """It is counted from the moment when every slow model is busy."""

    broker: Broker
    names: list[str]

    def served(self) -> dict[str, int]:
        models = self.broker.report("models")
        return {model["name"]: model["succeeded"] for model in models if model["name"] in self.names}

    def has_served(self, name: str, count: int) -> bool:
        return self.served()[name] > count

    def start(self) -> None:
        self.before = time.monotonic(), self.served(), processes.cpu_ticks()

    def summary(self) -> dict[str, Any]:
        start, served, ticks = self.before
        elapsed = time.monotonic() - start
        rates = {name: (count - served[name]) / elapsed for name, count in self.served().items()}
        return {"busy": processes.busy_share_since(ticks), "requests_per_second": rates}


@contextmanager
def saturated(build: Path, case: Case) -> Iterator[Load]:
    """Its broker has no options, and serves each model under the stem of its file."""
    models = [build / "bench" / each.model for each in (case, *case.neighbours)]
    with processes.broker(build, *models) as broker, ExitStack() as stack:
        load = Load(broker, [model.stem for model in models[1:]])
        for name, each in zip(load.names, case.neighbours, strict=True):
            command: list[Word] = [build / "bin/infermux-bench", f"--socket={broker.socket}", "--broker-only"]
            command += [f"--clients={each.clients}", *each.inputs, *FOREVER, name]
            clients = stack.enter_context(
                processes.running(command, stack.enter_context(processes.scratch_folder()))
            )
            # Each client makes one call before any begins to repeat.
            clients.wait_until(partial(load.has_served, name, each.clients))
        load.start()
        yield load
