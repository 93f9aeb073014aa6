"""A broker and gateways of the tests' own, and plain HTTP to them."""

import http.client
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
from launcher import BrokerProcess

BUILD = Path(os.environ["INFERMUX_TEST_BUILD"])
SUPPRESSIONS = Path(__file__).parents[1] / "fixtures/support/leaks.supp"
os.environ.setdefault("LSAN_OPTIONS", f"suppressions='{SUPPRESSIONS}'")
os.environ.setdefault("TSAN_OPTIONS", "atexit_sleep_ms=0")

WAIT_LIMIT = 30  # seconds; reached only by a failing test
JSON_SIZE = "Inference-Header-Content-Length"
MIB = 1 << 20

# Each has a model of its name that returns x as y: its number in infermux, and its type in NumPy.
TYPES = {
    "FP32": (1, np.float32),
    "UINT8": (2, np.uint8),
    "INT8": (3, np.int8),
    "UINT16": (4, np.uint16),
    "INT16": (5, np.int16),
    "INT32": (6, np.int32),
    "INT64": (7, np.int64),
    "BYTES": (8, np.object_),
    "BOOL": (9, np.bool_),
    "FP16": (10, np.float16),
    "FP64": (11, np.float64),
    "UINT32": (12, np.uint32),
    "UINT64": (13, np.uint64),
    "complex64": (14, np.complex64),
    "BF16": (16, np.float32),
}
ODD_NAMES = ["org/bert", 'a "b" 100% é?#\\+', "x/infer", "x/versions/2"]


def eventually(condition):
    deadline = time.monotonic() + WAIT_LIMIT
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return outcome


class Program:
    """It must end with `status`, which a sanitizer's report would change."""

    def __init__(self, folder, name, *arguments, start=subprocess.Popen):
        self.log = folder / f"{name}-{time.monotonic_ns()}.log"
        self.socket = folder / "socket"
        self.status = 0
        with self.log.open("w") as log:
            command = [BUILD / "bin" / name, "--socket", self.socket, *map(str, arguments)]
            self.process = start(command, cwd=folder, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.wait()

    def wait(self):
        try:
            assert self.process.wait(WAIT_LIMIT) == self.status, self.log.read_text()
        finally:
            self.process.kill()

    def kill(self):
        self.status = -signal.SIGKILL
        self.process.kill()
        self.wait()


class Broker(Program):
    """Its class `small` has a window of 5, and arenas of 1 MiB for inputs and 24 MiB for outputs."""

    gates = itertools.count(1)

    def __init__(self, folder, *arguments, has_onnx=False):
        self.folder = folder
        echo, scripted = (f"{BUILD}/tests/plugins/{name}.so" for name in ("echo", "scripted"))
        models = [{"name": name, "path": echo, "options": {"dtype": n}} for name, (n, _) in TYPES.items()]
        models += [{"name": name, "path": echo} for name in ODD_NAMES]
        models += [{"path": scripted}, {"name": "single", "path": scripted, "instances": 1}]
        if has_onnx:
            models += [{"path": f"{BUILD}/tests/models/affine.onnx", "max_batch": 8}]
        small = {"name": "small", "window": 5, "host_arena": {"input": "1MiB", "output": "24MiB"}}
        config = {"device": "cpu", "workers": 4, "models": models, "classes": [{"name": "default"}, small]}
        (folder / "config.yaml").write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8")
        super().__init__(folder, "infermuxd", "--config", "config.yaml", *arguments, start=BrokerProcess)
        assert self.process.wait_until_ready(WAIT_LIMIT), self.log.read_text()

    def control(self, *arguments):
        command = [BUILD / "bin/infermuxctl", "--socket", self.socket, "--json", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, check=False)

    def gate(self):
        return Gate(self.folder, next(self.gates))


class Gate:
    """Holds the scripted plugin until it is opened; see tests/fixtures/plugins/gate.h."""

    def __init__(self, folder, number):
        self.number = number
        self.file = folder / f"gate-{number}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.open()

    def open(self):
        self.file.with_suffix(".open").touch()

    def wait(self, state="reached"):
        eventually(self.file.with_suffix(f".{state}").exists)


class Answer:
    def __init__(self, connection, method="POST"):
        response = http.client.HTTPResponse(connection, method=method)
        response.begin()
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.body[: int(self.headers.get(JSON_SIZE, len(self.body)))])

    @property
    def binary(self):
        return self.body[int(self.headers[JSON_SIZE]) :]

    @property
    def data(self):
        assert self.status == 200, self.body
        return self.json["outputs"][0]["data"]

    def is_error(self, status, words):
        assert (self.status, words in self.json["error"]) == (status, True), self.body
        return True


def message(path, body=None, headers=None, method=None):
    fields = {"Host": "test", **({} if body is None else {"Content-Length": len(body)}), **(headers or {})}
    lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in fields.items() if value is not None]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def inference(model, document, binary=None, headers=None):
    text = document if isinstance(document, bytes) else json.dumps(document).encode()
    split = {} if binary is None else {JSON_SIZE: len(text)}
    return message(f"/v2/models/{model}/infer", text + (binary or b""), {**split, **(headers or {})})


def tensor(datatype, shape, data=None, size=None, name="x"):
    source = {"data": data} if size is None else {"parameters": {"binary_data_size": size}}
    return {"name": name, "datatype": datatype, "shape": shape, **source}


def echo(datatype, data, **parameters):
    return inference(datatype, {"inputs": [tensor(datatype, [len(data)], data)], "parameters": parameters})


def echo_bytes(data):
    inputs = [tensor("UINT8", [len(data)], size=len(data))]
    return inference("UINT8", {"inputs": inputs, "parameters": {"binary_data_output": True}}, data)


def scripted(value=0, gate=None, filler=0, fault=0, model="scripted", **parameters):
    """See tests/fixtures/plugins/scripted.h."""
    directives = tensor(
        "INT64", [6], [value, 0, gate.number if gate else 0, 0, filler, fault], name="directives"
    )
    outputs = [{"name": "value"}, {"name": "filler", "parameters": {"binary_data": True}}]
    return inference(model, {"inputs": [directives], "outputs": outputs, "parameters": parameters})


class Gateway(Program):
    def __init__(self, folder, *arguments):
        super().__init__(folder, "infermux-gateway", "--listen", "0", *arguments)
        found = eventually(lambda: re.search(r"listening on http://(.*):(\d+)\n", self.log.read_text()))
        self.address = found[1], int(found[2])
        self.url = f"{found[1]}:{found[2]}"
        self.connections = []

    def __exit__(self, *exception):
        for connection in self.connections:
            connection.close()
        super().__exit__(*exception)

    def send(self, request):
        """Returns the connection, for Answer."""
        self.connections.append(connection := socket.create_connection(self.address, WAIT_LIMIT))
        connection.sendall(request)
        return connection

    def ask(self, request):
        with self.send(request) as connection:
            return Answer(connection)

    def get(self, path):
        return self.ask(message(path))

    def metric(self, name):
        lines = self.get("/metrics").body.decode().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(f"infermux_gateway_{name} "))

    def await_requests(self, in_flight, waiting=0):
        names = "requests_in_flight", "requests_waiting"
        eventually(lambda: tuple(map(self.metric, names)) == (in_flight, waiting))
