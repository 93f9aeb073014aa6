"""Triton servers with the lean back end: one process for each setting, so that each has its own memory."""

import json
import os
import signal
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cases import Case
from .processes import Server, Word, fetch, reserved_port, running, scratch_folder, serves_model

PROGRAM = Path(sysconfig.get_path("platlib"), "pytriton/tritonserver/bin/tritonserver")
CPUS = len(os.sched_getaffinity(0))
TYPES = {"float32": "TYPE_FP32", "int64": "TYPE_INT64", "uint8": "TYPE_UINT8"}


@dataclass(frozen=True)
class Setting:
    instances: int
    threads: int = 1  # intra-op
    spinning: bool = False  # of those threads, between runs
    max_batch: int = 0
    delay_us: int = 0
    http_threads: int = CPUS
    pad: int = 0  # clients pad to a multiple of this, and each length has a model, and so a queue, of its own

    def __str__(self) -> str:
        words = [f"instances={self.instances}", f"threads={self.threads}", f"http={self.http_threads}"]
        words += ["spinning"] * self.spinning + [f"batch={self.max_batch}"] * bool(self.max_batch)
        words += [f"pad={self.pad}"] * bool(self.pad)
        return " ".join(words + [f"delay={self.delay_us}us"] * bool(self.delay_us))


def candidates(case: Case) -> list[Setting]:
    threaded = [Setting(1, CPUS), Setting(1, CPUS, spinning=True)]
    if case.clients == 1:
        return [Setting(1), *threaded]
    if case.longest:
        padded = [Setting(max(CPUS // 2, 1), max_batch=64, pad=pad) for pad in (4, 8, 16)]
        return [Setting(CPUS), *padded]
    half = max(case.clients // CPUS, 2)
    return [
        Setting(CPUS),
        Setting(1, max_batch=64),
        Setting(1, CPUS, max_batch=64),
        Setting(CPUS, max_batch=64),
        Setting(CPUS, max_batch=64, http_threads=8),
        Setting(CPUS, max_batch=half, delay_us=1000),
        Setting(1, max_batch=half, delay_us=1000, http_threads=1),
    ]


def model_config(setting: Setting, signature: dict[str, Any]) -> str:
    """`signature` is the model's entry in a broker's report."""
    lines = ['backend: "lean"', f"max_batch_size: {setting.max_batch}"]
    for side in "input", "output":
        for tensor in signature[f"{side}s"]:
            shape = [length if isinstance(length, int) else -1 for length in tensor["shape"]]
            dims = shape[1:] if setting.max_batch else shape
            lines.append(
                f'{side} {{name: "{tensor["name"]}" data_type: {TYPES[tensor["dtype"]]} dims: {dims}}}'
            )
    # With one run for each core at a time, the other lengths' queues grow into larger batches.
    limit = 'rate_limiter {resources {name: "core" count: 1}}' * bool(setting.pad)
    lines.append(f"instance_group {{count: {setting.instances} kind: KIND_CPU {limit}}}")
    if setting.max_batch:
        lines.append(f"dynamic_batching {{max_queue_delay_microseconds: {setting.delay_us}}}")
    return "\n".join(lines)


def model_names(setting: Setting, case: Case) -> list[str]:
    if not setting.pad:
        return ["model"]
    return [f"model_{length}" for length in range(setting.pad, case.longest + setting.pad, setting.pad)]


def write_model(folder: Path, setting: Setting, signature: dict[str, Any]) -> None:
    (folder / "1").mkdir(parents=True)
    (folder / "1/model.onnx").symlink_to(Path(signature["path"]).resolve())
    (folder / "config.pbtxt").write_text(model_config(setting, signature))


@contextmanager
def server(build: Path, case: Case, setting: Setting, signature: dict[str, Any]) -> Iterator[Server]:
    libraries = (build / "lib/infermux/libraries").resolve()
    environment = {
        # The runtime is the broker's own file, and needs a newer libstdc++ than Triton would load.
        "LD_PRELOAD": f"{libraries}/libstdc++.so.6 {libraries}/libonnxruntime.so.1",
        "ORT_DISABLE_TELEMETRY": "1",
        "BENCH_THREADS": str(setting.threads),
        "BENCH_SPINNING": str(int(setting.spinning)),
    }
    with scratch_folder() as folder, reserved_port() as port, reserved_port() as grpc_port:
        names = model_names(setting, case)
        for name in names:
            write_model(folder / "models" / name, setting, signature)
        command: list[Word] = [
            PROGRAM,
            f"--model-repository={folder}/models",
            f"--backend-directory={build.resolve()}/bench/backends",
            "--disable-auto-complete-config",
            "--model-load-thread-count=1",
            *["--rate-limit=execution_count", f"--rate-limit-resource=core:{CPUS}"] * bool(setting.pad),
            "--pinned-memory-pool-byte-size=0",
            f"--http-thread-count={setting.http_threads}",
            *("--http-address=127.0.0.1", f"--http-port={port}"),
            *("--grpc-address=127.0.0.1", f"--grpc-port={grpc_port}"),
            *(f"--allow-{service}=false" for service in ("metrics", "sagemaker", "vertex-ai")),
        ]
        # It takes seconds to stop politely.
        with running(command, folder, signal.SIGKILL, environment) as process:
            process.wait_until(lambda: all(serves_model(port, name) for name in names))
            yield Server(str(setting), port, (process.child.pid,), grpc_port, setting.pad)


def version(running_server: Server) -> str:
    return str(json.loads(fetch(running_server.port, "/v2") or b"")["version"])
