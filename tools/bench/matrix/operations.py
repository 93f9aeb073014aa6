"""Times what an operator waits for, on a broker of the usual size and on one of ten times that."""

import json
import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import infermux

from . import processes
from .cases import MLP, REPEATS
from .rows import Row

NAME = "operations"
SIZES = [(5, 100), (50, 1000)]  # models and clients
REPORTS = ["status", "models", "clients", "resources", "metrics"]
TIMED_CONNECTIONS = 10


class Stopwatch:
    def __init__(self) -> None:
        self.times: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timing(self, operation: str) -> Iterator[None]:
        start = time.monotonic_ns()
        yield
        self.times[operation].append((time.monotonic_ns() - start) / 1000)


def write_config(path: Path, model: Path, models: int, clients: int) -> None:
    entries = [{"name": f"model{index}", "path": str(model)} for index in range(models)]
    path.write_text(json.dumps({"models": entries, "classes": [{"clients": clients}]}))


def connect_all(broker: processes.Broker, clients: int, watch: Stopwatch, stack: ExitStack) -> None:
    for _ in range(clients - TIMED_CONNECTIONS):
        stack.enter_context(infermux.connect(broker.socket))
    for _ in range(TIMED_CONNECTIONS):
        with watch.timing("Connect, as one of the last clients"):
            stack.enter_context(infermux.connect(broker.socket))


def time_commands(broker: processes.Broker, model: Path, watch: Stopwatch) -> None:
    changes = [["reload", "model0"], ["load", f"added={model}"], ["unload", "added"]]
    for words in [[report] for report in REPORTS] + changes:
        with watch.timing(f"`infermuxctl {words[0]}`"):
            broker.control(*words)


def time_one_life(build: Path, models: int, clients: int, watch: Stopwatch) -> None:
    model = (build / "bench" / MLP.model).resolve()
    with processes.scratch_folder() as folder, ExitStack() as connections, ExitStack() as serving:
        write_config(folder / "broker.yaml", model, models, clients)
        with watch.timing("Start, until Operational"):
            broker = serving.enter_context(processes.broker(build, "--config", folder / "broker.yaml"))
        connect_all(broker, clients, watch, connections)
        time_commands(broker, model, watch)
        with watch.timing("Stop"):
            serving.close()


def measure(build: Path) -> list[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    watches = {size: Stopwatch() for size in SIZES}
    for _ in range(REPEATS):
        for size, watch in watches.items():
            time_one_life(build, *size, watch)
    return [
        {
            "operation": operation,
            "size": f"{models} models, {clients:,} clients",
            "time_us": {"median": statistics.median(times), "least": min(times), "most": max(times)},
        }
        for (models, clients), watch in watches.items()
        for operation, times in watch.times.items()
    ]
