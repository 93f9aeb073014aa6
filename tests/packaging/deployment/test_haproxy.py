"""docs/examples/haproxy.cfg in front of two nodes, each a broker and a gateway, which fail under load."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import infermux
import pytest

CONFIG = Path(__file__).parents[3] / "docs/examples/haproxy.cfg"
BUILD = Path(infermux.__file__).parents[2]
WAIT_LIMIT = 30
CALLERS = 8
SOME = 500  # requests


def eventually(condition):
    deadline = time.monotonic() + WAIT_LIMIT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def is_ready(address):
    with contextlib.closing(http.client.HTTPConnection(address)) as connection, contextlib.suppress(OSError):
        connection.request("GET", "/v2/health/ready")
        return connection.getresponse().status == 200


def launch(stack, *command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


class Node:
    def __init__(self, stack, socket):
        self.stack, self.socket, self.address = stack, socket, free_address()
        self.start_broker()
        self.start_gateway()

    def start_broker(self):
        model = BUILD / "tests/models/affine.onnx"
        self.broker = self.stack.enter_context(infermux.serve(model, socket=self.socket, device="cpu"))

    def start_gateway(self):
        options = ["--socket", self.socket, "--listen", self.address]
        self.gateway = launch(self.stack, BUILD / "bin/infermux-gateway", *options)
        eventually(lambda: is_ready(self.address))

    def served(self):
        return infermux.report("status", self.socket)["requests"]["succeeded"]

    def takes_traffic(self):
        before = self.served()
        eventually(lambda: self.served() > before + SOME)


class Balancer:
    def __init__(self, stack, nodes, log):
        program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            pytest.fail("HAProxy is not installed: it is the package haproxy of most distributions", False)
        self.address, self.log = free_address(), log
        addresses = {"LISTEN": self.address, "NODE_1": nodes[0].address, "NODE_2": nodes[1].address}
        launch(stack, program, "-db", "-f", CONFIG, env=addresses, stderr=stack.enter_context(log.open("w")))
        eventually(lambda: is_ready(self.address))

    def notices(self, words):
        eventually(lambda: words in self.log.read_text())


def call_until(address, stop, caller):
    """Checks each answer, never tries again, and returns how many it got."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=WAIT_LIMIT)) as connection:
        for count in itertools.count():
            if stop.is_set():
                return count
            x = [caller, count, -count, 0.5]
            body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": x}]}
            connection.request("POST", "/v2/models/affine/infer", json.dumps(body).encode())
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer
            assert json.loads(answer)["outputs"][0]["data"] == [2 * value + 1 for value in x]


def fail_in_turn(first, second, balancer):
    first.takes_traffic()
    second.takes_traffic()

    first.gateway.kill()
    balancer.notices("node1 is DOWN")
    second.takes_traffic()
    first.start_gateway()
    balancer.notices("node1 is UP")
    first.takes_traffic()

    # This gateway lives on, so only its readiness can tell.
    second.broker.stop()
    balancer.notices("node2 is DOWN, reason: Layer7 wrong status")
    first.takes_traffic()
    second.start_broker()
    balancer.notices("node2 is UP")
    second.takes_traffic()


def test_no_request_fails_while_a_gateway_is_killed_and_a_broker_is_stopped(tmp_path):
    with contextlib.ExitStack() as stack:
        nodes = [Node(stack, tmp_path / name) for name in ("1", "2")]
        balancer = Balancer(stack, nodes, tmp_path / "haproxy.log")
        pool, stop = stack.enter_context(ThreadPoolExecutor(CALLERS)), threading.Event()
        callers = [pool.submit(call_until, balancer.address, stop, caller) for caller in range(CALLERS)]
        try:
            fail_in_turn(*nodes, balancer)
        finally:
            stop.set()
            count = sum(caller.result() for caller in callers)
    print(f"{balancer.log.read_text()}{count} requests, all answered rightly")
