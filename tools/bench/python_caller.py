"""The Python side of python_caller.c, which runs it with -c. Its arguments are modules to import beforehand.

Standard input is a socket that brings a channel for each measuring process, which gets a fork of its own.
A channel carries the fork's pid, and then blocks: a 64-bit size, and that many bytes. A command is a block of
JSON that names a method of Caller and its arguments. The reply is a block with the error, if any, and then
the method's own blocks.
"""

import ctypes
import importlib
import json
import os
import signal
import socket
import struct
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import infermux
import numpy as np

SIZE = struct.Struct("=Q")


class Caller:
    run: Callable[[dict[str, Any]], Any]

    def __init__(self, channel: socket.socket) -> None:
        self.stream = channel.makefile("rwb")
        self.turns: dict[int, dict[str, Any]] = defaultdict(dict)
        self.allocate: Callable[..., Any] = np.empty
        self.latest: Any = None

    def receive(self) -> bytes:
        header = self.stream.read(SIZE.size)
        return header and self.stream.read(SIZE.unpack(header)[0])

    def serve(self) -> None:
        while command := self.receive():
            method, arguments = json.loads(command)
            try:
                blocks = [b"", *(getattr(self, method)(*arguments) or [])]
            except Exception as error:
                blocks = [f"{type(error).__name__}: {error}".encode()]
            for block in blocks:
                self.stream.write(SIZE.pack(len(block)) + block)
            self.stream.flush()

    def load(self, path: str, threads: int) -> None:
        onnxruntime = sys.modules["onnxruntime"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.run = partial(onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run, None)
        ctypes.CDLL(None).malloc_trim(0)

    def connect(self, path: str, model: str, copy: bool) -> None:
        client = infermux.connect(path)
        self.run = partial(client.infer, model) if copy else partial(client.infer, model, returns="views")
        self.allocate = np.empty if copy else client.empty

    def use_tritonclient(self, module: str, address: str, requests: list[tuple[str, dict[str, Any]]]) -> None:
        """Takes each turn's model and request in the protocol's JSON, and builds its objects once."""
        library = sys.modules[module]

        def placed(tensor: Any, parameters: dict[str, Any]) -> Any:
            tensor.set_shared_memory(
                *(parameters[f"shared_memory_{key}"] for key in ("region", "byte_size", "offset"))
            )
            return tensor

        for turn, (model, request) in enumerate(requests):
            self.turns[turn]["model_name"] = model
            self.turns[turn]["inputs"] = [
                placed(library.InferInput(each["name"], each["shape"], each["datatype"]), each["parameters"])
                for each in request["inputs"]
            ]
            self.turns[turn]["outputs"] = [
                placed(library.InferRequestedOutput(each["name"]), each["parameters"])
                for each in request["outputs"]
            ]
        infer = library.InferenceServerClient(address).infer
        self.run = lambda arguments: infer(**arguments)

    def add_input(self, turn: int, name: str, dtype: str, shape: list[int]) -> None:
        values = np.frombuffer(self.receive(), dtype).reshape(shape)
        self.turns[turn][name] = self.allocate(values.shape, dtype)
        self.turns[turn][name][...] = values

    def call(self, turn: int) -> None:
        self.latest = self.run(self.turns[turn])

    def outputs(self) -> list[bytes]:
        arrays = self.latest.values() if isinstance(self.latest, dict) else self.latest
        if any(each.dtype.hasobject for each in arrays):
            raise TypeError("an output holds strings, expected numbers")
        return [each.tobytes() for each in arrays]

    def repeat(self, start: int, end: int, due: int, period: int, turn: int) -> list[bytes]:
        """Keeps to a schedule, as schedule.h has it, and gives the times before and after each call."""
        run, now, times = self.run, time.monotonic_ns, array("q")
        before = after = 0
        while before < start or max(after, due) < end:
            inputs = self.turns[turn % max(len(self.turns), 1)]
            if period:
                time.sleep(max(due - now(), 0) / 1e9)
            before = now()
            self.latest = run(inputs)
            after = now()
            times.append(before)
            times.append(after)
            due, turn = due + period, turn + 1
        return [times.tobytes()]


def serve_channel(descriptor: int) -> NoReturn:
    try:
        os.write(descriptor, struct.pack("=i", os.getpid()))
        Caller(socket.socket(fileno=os.dup(descriptor))).serve()
    finally:
        # This closes `descriptor` last of all, which tells the other side that nothing is left running.
        os._exit(0)


def main() -> None:
    for module in sys.argv[1:]:
        importlib.import_module(module)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    handoff_socket = socket.socket(fileno=0)
    handoff_socket.send(b"!")
    while descriptors := socket.recv_fds(handoff_socket, 1, 1)[1]:
        if os.fork() == 0:
            serve_channel(descriptors[0])
        os.close(descriptors[0])


if __name__ == "__main__":
    main()
