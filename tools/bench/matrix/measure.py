"""Runs one case: tunes Triton in a short run, and then times all contenders together."""

import json
import platform
import re
import shlex
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from . import neighbours, processes, triton
from .cases import Case
from .processes import Server
from .rows import (
    COPIES,
    GATEWAY,
    IN_PROCESS,
    INFERMUX,
    TRITON,
    TRITON_HTTP,
    Row,
    best,
    by_conditions,
    ranked,
)

DISTURBED = "**Other programs were using the cores, so these figures are unreliable.**"
# A short tuning run may misjudge two settings that are close, so the runner-up goes on as well.
FINALISTS = 2
LONGEST_TUNING = 0.6  # seconds, for each setting


def contender_of(case: Case, row: Row) -> Row:
    lane, options = row["lane"], row["options"]
    if lane in ("in-process", "per-process"):
        contender, setting = IN_PROCESS if lane == "in-process" else COPIES, ""
    elif lane in ("auto", "nng"):
        contender, setting = f"{INFERMUX} {options or ''}".strip(), ""
    elif lane == "gateway":
        contender, setting = GATEWAY, case.gateway or ""
    else:
        contender, setting = TRITON_HTTP if options == "body" else TRITON, lane
    return {"case": case.name, "contender": contender, "setting": setting}


def keep_best_triton(rows: list[Row]) -> list[Row]:
    kept = [
        best(group, contender, language=language)
        for group in by_conditions(rows)
        for contender, language in ((TRITON, "C"), (TRITON, "Python"), (TRITON_HTTP, "C"))
    ]
    return [row for row in rows if row["contender"] not in (TRITON, TRITON_HTTP) or row in kept]


def machine_is_busy() -> bool:
    before = processes.cpu_ticks()
    time.sleep(0.2)
    return processes.busy_share_since(before) > 1 / 4


@dataclass
class Bench:
    build: Path
    triton_version: str | None = None
    was_disturbed: bool = False

    def model(self, case: Case) -> Path:
        return self.build / "bench" / case.model

    def command(self, case: Case, *options: str, socket: Path | None = None) -> list[str]:
        shape = [f"--clients={case.clients}", *([f"--rate={case.rate}"] if case.rate else []), *case.inputs]
        shape += [f"--inputs={self.build}/bench/{case.requests}"] * bool(case.requests)
        shape += [f"--python={sys.executable}", "--python-only"] * case.python_only
        model = self.model(case)
        target = [f"--socket={socket}", model.stem] if socket else ["--lanes=auto", str(model)]
        return [f"{self.build}/bin/infermux-bench", *shape, *options, *target]

    def rows(self, case: Case, *options: str, socket: Path | None = None) -> list[Row]:
        found = json.loads(processes.output_of(*self.command(case, "--json", *options, socket=socket)))[
            "rows"
        ]
        return [row | contender_of(case, row) for row in found]

    def describe_machine(self) -> str:
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
        triton_note = f", Triton {self.triton_version}" if self.triton_version else ""
        software = ", ".join(f"{name} {metadata.version(name)}" for name in ("onnxruntime", "tritonclient"))
        kernel, python = platform.release().partition("-")[0], platform.python_version()
        text = f"{triton.CPUS} cores ({processor}), Linux {kernel}, Python {python}, {software}{triton_note}."
        return f"{text} {DISTURBED}" if self.was_disturbed else text

    def signature(self, case: Case) -> dict[str, Any]:
        model = self.model(case)
        with processes.broker(
            self.build, f"--config={model}" if model.suffix == ".yaml" else model
        ) as broker:
            return dict(broker.report("models")[0])

    def tune_triton(self, case: Case, stack: ExitStack) -> list[str]:
        """Gives the --server options of the best settings, whose servers it leaves running."""
        signature = self.signature(case)
        vias = ["python-http"] if case.python_only else ["shm", *["body"] * (case.gateway is not None)]
        servers: dict[str, tuple[Server, ExitStack]] = {}
        for setting in triton.candidates(case):
            own = stack.enter_context(ExitStack())
            started = own.enter_context(triton.server(self.build, case, setting, signature))
            servers[str(setting)] = started, own
        self.triton_version = triton.version(next(iter(servers.values()))[0])
        candidates = [server.option(via) for server, _ in servers.values() for via in vias]
        brief = replace(case, clients=case.tuning_clients or case.clients)
        rows = ranked(
            self.rows(brief, f"--seconds={min(case.seconds / 2, LONGEST_TUNING)}", "--repeats=1", *candidates)
        )
        finalists = [
            (label, via)
            for via in vias
            for label in [row["lane"] for row in rows if row["options"] == via][:FINALISTS]
        ]
        for label in servers.keys() - {label for label, _ in finalists}:
            servers[label][1].close()
        finalists += [
            (finalists[0][0], via)
            for via in ("python-http", "python-grpc")
            if case.python and via not in vias
        ]
        return [servers[label][0].option(via) for label, via in finalists]

    def measure_beside_neighbours(self, case: Case, options: list[str]) -> list[Row]:
        with neighbours.saturated(self.build, case) as load:
            print("$", shlex.join(self.command(case, *options, socket=load.broker.socket)), flush=True)
            rows = self.rows(case, *options, socket=load.broker.socket)
            summary = load.summary()
        return [row | {"load": summary} for row in rows]

    def measure(self, case: Case) -> list[Row]:
        if machine_is_busy():
            self.was_disturbed = True
            print(DISTURBED)
        options = [f"--seconds={case.seconds}", f"--repeats={case.repeats}", *case.extras]
        if case.neighbours:
            return self.measure_beside_neighbours(case, options)
        options += [f"--options={each}" for each in case.brokers] + ["--per-process"] * case.copies
        print("$", shlex.join(self.command(case, *options)), flush=True)
        options += [f"--python={sys.executable}"] * (case.python and not case.python_only)
        with ExitStack() as stack:
            if case.triton:
                options += self.tune_triton(case, stack)
            if case.gateway is not None:
                gateway = processes.gateway(self.build, self.model(case), case.gateway)
                options.append(stack.enter_context(gateway).option("body"))
            return keep_best_triton(self.rows(case, *options))
