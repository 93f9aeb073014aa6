"""Servers that the benchmark starts. Each ends with its `with` block, or with this process."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infermux._launcher import BrokerProcess

PR_SET_PDEATHSIG = 1
Word = str | Path


class Failure(Exception):
    pass


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def output_of(*command: Word, is_brief: bool = False) -> str:
    """A brief command is started the quick way, in which it could outlive this process."""
    prepare = None if is_brief else end_with_parent
    finished = subprocess.run(command, capture_output=True, text=True, preexec_fn=prepare)
    if finished.returncode != 0:
        raise Failure(finished.stderr.strip() or f"{command[0]} ended with status {finished.returncode}")
    return finished.stdout


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            if self.child.poll() is not None:
                raise Failure(f"{self.child.args!r} ended:\n{self.log.read_text()}")
            time.sleep(0.002)


@contextmanager
def running(
    command: Sequence[Word],
    folder: Path,
    stop: int = signal.SIGTERM,
    environment: Mapping[str, str] | None = None,
    is_broker: bool = False,
) -> Iterator[Process]:
    log = folder / f"{Path(command[0]).name}.log"
    # Like a service, and like the brokers of infermux-bench: Linux may share the CPUs out by session.
    with log.open("w") as output:
        child = (BrokerProcess if is_broker else subprocess.Popen)(
            command,
            stdout=output,
            stderr=output,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
    try:
        if isinstance(child, BrokerProcess) and not child.wait_until_ready():
            raise Failure(f"{child.args!r} ended:\n{log.read_text()}")
        yield Process(child, log)
    finally:
        child.send_signal(stop)
        child.wait()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="infermux.") as folder:
        yield Path(folder)


@contextmanager
def reserved_port() -> Iterator[int]:
    """While it is held, only a server that is given its number can listen there."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def fetch(port: int, path: str) -> bytes | None:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as reply:
            return bytes(reply.read())
    except OSError:
        return None


def cpu_ticks() -> tuple[int, int]:
    """The machine's, busy and idle."""
    user, nice, system, idle = map(int, Path("/proc/stat").read_text().split()[1:5])
    return user + nice + system, idle


def busy_share_since(ticks: tuple[int, int]) -> float:
    busy, idle = (now - then for now, then in zip(cpu_ticks(), ticks, strict=True))
    return busy / (busy + idle)


def serves_model(port: int, name: str = "model") -> bool:
    return fetch(port, f"/v2/models/{name}/ready") is not None


@dataclass
class Broker:
    build: Path
    socket: Path

    def control(self, *words: Word) -> str:
        return output_of(self.build / "bin/infermuxctl", "--socket", self.socket, *words, is_brief=True)

    def report(self, name: str) -> Any:
        return json.loads(self.control("--json", name))


@contextmanager
def broker(build: Path, *arguments: Word) -> Iterator[Broker]:
    with scratch_folder() as folder:
        started = Broker(build, folder / "socket")
        with running(
            [build / "bin/infermuxd", "--socket", started.socket, *arguments], folder, is_broker=True
        ):
            yield started


@dataclass(frozen=True)
class Server:
    """It speaks the Open Inference Protocol. It serves `model`, or with `pad` each `model_LENGTH`."""

    label: str
    port: int
    pids: tuple[int, ...]
    grpc_port: int = 0
    pad: int = 0

    def option(self, via: str) -> str:
        grpc = [f"grpc=127.0.0.1:{self.grpc_port}"] if self.grpc_port else []
        keys = [f"label={self.label}", f"address=127.0.0.1:{self.port}", "model=model", f"via={via}", *grpc]
        keys += [f"pad={self.pad}"] * bool(self.pad)
        return "--server=" + ",".join([*keys, *(f"pid={pid}" for pid in self.pids)])


@contextmanager
def gateway(build: Path, model: Path, options: str) -> Iterator[Server]:
    with broker(build, *options.split(), f"model={model}") as behind, reserved_port() as port:
        status = behind.report("status")
        pids = [status[key] for key in ("pid", "supervisor_pid") if status.get(key)]
        program = build / "bin/infermux-gateway"
        command: list[Word] = [program, "--socket", behind.socket, "--listen", f"127.0.0.1:{port}"]
        with running(command, behind.socket.parent) as process:
            process.wait_until(lambda: serves_model(port))
            yield Server("gateway", port, (process.child.pid, *pids))
