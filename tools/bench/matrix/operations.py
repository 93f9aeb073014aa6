"""Times what an operator waits for, on a broker of the usual size and on one of ten times that."""

import json
import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import infermux

from . import processes
from .cases import MLP, REPEATS
from .rows import Row

NAME = "operations"
SIZES = [(5, 100), (50, 1000)]  # models and clients
REPORTS = ["status", "models", "clients", "resources", "metrics"]
CONNECT = "Connect, as one of the last clients"
TIMED_CONNECTIONS = 10

connections: list[infermux.Client] = []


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


def connect_all(socket: Path, clients: int) -> list[float]:
    """Runs in a process of its own: one that has so many connections is slow to start infermuxctl."""
    stopwatch = Stopwatch()
    for _ in range(clients):
        with stopwatch.timing(CONNECT):
            connections.append(infermux.connect(socket))
    return stopwatch.times[CONNECT][-TIMED_CONNECTIONS:]


def time_commands(broker: processes.Broker, model: Path, stopwatch: Stopwatch) -> None:
    changes = [["reload", "model0"], ["load", f"added={model}"], ["unload", "added"]]
    for words in [[report] for report in REPORTS] + changes:
        with stopwatch.timing(f"`infermuxctl {words[0]}`"):
            broker.control(*words)


def time_one_life(build: Path, models: int, clients: int, stopwatch: Stopwatch) -> None:
    model = (build / "bench" / MLP.model).resolve()
    with processes.scratch_folder() as folder, ProcessPoolExecutor(1) as holder, ExitStack() as serving:
        write_config(folder / "broker.yaml", model, models, clients)
        with stopwatch.timing("Start, until Operational"):
            broker = serving.enter_context(processes.broker(build, "--config", folder / "broker.yaml"))
        stopwatch.times[CONNECT] += holder.submit(connect_all, broker.socket, clients).result()
        time_commands(broker, model, stopwatch)
        with stopwatch.timing("Stop"):
            serving.close()


def measure(build: Path) -> list[Row]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    stopwatches = {size: Stopwatch() for size in SIZES}
    for _ in range(REPEATS):
        for size, stopwatch in stopwatches.items():
            time_one_life(build, *size, stopwatch)
    return [
        {
            "operation": operation,
            "size": f"{models} models, {clients:,} clients",
            "time_us": {"median": statistics.median(times), "least": min(times), "most": max(times)},
        }
        for (models, clients), stopwatch in stopwatches.items()
        for operation, times in stopwatch.times.items()
    ]
