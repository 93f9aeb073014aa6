"""The ways of serving a model to several processes.

A caller holds its inputs ready, in the memory that suits its way best. A call ends when the result is
complete, on the same side as the input. With "kernel" tensors the client first computes each input with a
kernel of its own, so that the GPU has to switch between the processes' contexts.
"""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import infermux

from . import torch
from .compiled_model import MAX_BATCH, CompiledModel
from .models import MODELS
from .process_group import PROCESSES, ProcessGroup

TENSORS = ["host", "device", "kernel"]


class Caller(Protocol):
    def place(self, array: Any) -> Any: ...

    def call(self, x: Any) -> Any: ...

    def fetch(self, y: Any) -> Any: ...


@dataclass(frozen=True)
class Setting:
    compiled: CompiledModel
    tensors: str  # one of TENSORS
    clients: int  # at most


@dataclass(frozen=True)
class Service:
    """Each client process calls `open_caller(setting, index, address)`."""

    open_caller: Callable[[Setting, int, Any], Caller]
    address: Any = None
    pids: Sequence[int] = ()


class BrokerCaller:
    def __init__(self, setting: Setting, index: int, socket: str) -> None:
        self._client, self._model = infermux.connect(socket), setting.compiled.name
        self._on_device, self._computes = setting.tensors != "host", setting.tensors == "kernel"

    def place(self, array: Any) -> Any:
        if self._computes:
            return torch.from_numpy(array).cuda()
        if self._on_device:
            on_device = self._client.device_empty(array.shape, array.dtype)
            on_device.copy_from(array)
            return on_device
        shared = self._client.empty(array.shape, array.dtype)
        shared[...] = array
        return shared

    def call(self, x: Any) -> Any:
        return self._client.infer(self._model, {"x": x}, returns="device" if self._on_device else "copies")[
            "y"
        ]

    def fetch(self, y: Any) -> Any:
        return y.numpy() if self._on_device else y


@contextlib.contextmanager
def through_broker(setting: Setting) -> Iterator[Service]:
    compiled = setting.compiled
    model = {"name": compiled.name, "path": str(compiled.file(".pt2")), "max_batch": MAX_BATCH}
    arenas = {"count": setting.clients, "input": "2MiB", "output": "2MiB"}
    config = {"models": [model | MODELS[compiled.name].config], "classes": [{"device_arena": arenas}]}
    # PyTorch sets up cuBLAS and cuDNN, with their memory, in each worker.
    workers = 3 if compiled.device == "cuda" else None
    compiled.file(".yaml").write_text(json.dumps(config))
    with infermux.serve(config=compiled.file(".yaml"), device=compiled.device, workers=workers) as broker:
        if refusal := infermux.report("models", broker.socket)[0]["batching_refusal"]:
            print(f"{compiled.name} {refusal}")
        yield Service(BrokerCaller, broker.socket, [infermux.report("status", broker.socket)["pid"]])


class _TorchCaller:
    def __init__(self, setting: Setting) -> None:
        self._on_device = setting.tensors != "host"

    def place(self, array: Any) -> Any:
        return torch.from_numpy(array).to("cuda" if self._on_device else "cpu")

    def fetch(self, y: Any) -> Any:
        return y.cpu().numpy()


class CopyCaller(_TorchCaller):
    def __init__(self, setting: Setting, index: int, address: None) -> None:
        super().__init__(setting)
        self._run = setting.compiled.load().run
        self._stream = torch.cuda.current_stream() if setting.compiled.device == "cuda" else None

    def place(self, array: Any) -> Any:
        x = super().place(array)
        return x.pin_memory() if self._stream is not None and not self._on_device else x

    def call(self, x: Any) -> Any:
        if self._stream is None:
            return self._run([x])[0]
        if not self._on_device:
            return self._run([x.cuda(non_blocking=True)])[0].cpu()
        y = self._run([x])[0]
        self._stream.synchronize()
        return y


@contextlib.contextmanager
def copy_in_each(setting: Setting) -> Iterator[Service]:
    yield Service(CopyCaller)


class QueueCaller(_TorchCaller):
    def __init__(self, setting: Setting, index: int, queues: Any) -> None:
        super().__init__(setting)
        self._index, self._requests, self._replies = index, queues[0], queues[1][index]

    def call(self, x: Any) -> Any:
        # Each sending of one CUDA tensor would add a record that lives as long as the tensor.
        self._requests.put((self._index, x.clone() if self._on_device else x))
        return self._replies.get()


class QueueServer:
    """Runs whatever is waiting as one batch, until it is sent None."""

    def __init__(self, setting: Setting, queues: Any) -> None:
        self._setting, (self._requests, self._replies) = setting, queues
        self._run = setting.compiled.load().run

    def serve(self) -> None:
        while first := self._requests.get():
            waiting = [first]
            while len(waiting) < MAX_BATCH and not self._requests.empty():
                waiting.append(self._requests.get())
            for (index, _), y in zip(waiting, self._infer([x for _, x in waiting]).split(1), strict=True):
                self._replies[index].put(y)

    def _infer(self, rows: list[Any]) -> Any:
        y = self._run([torch.cat(rows).to(self._setting.compiled.device)])[0]
        if self._setting.tensors == "host":
            return y.cpu()
        torch.cuda.current_stream().synchronize()
        return y


@contextlib.contextmanager
def through_queues(setting: Setting) -> Iterator[Service]:
    queues = PROCESSES.SimpleQueue(), [PROCESSES.SimpleQueue() for _ in range(setting.clients)]
    with ProcessGroup() as server:
        server.spawn(QueueServer, [(setting, queues)])
        server.tell("serve")
        yield Service(QueueCaller, queues, server.pids)
        queues[0].put(None)


WAYS = {"infermux": through_broker, "copies": copy_in_each, "queues": through_queues}
