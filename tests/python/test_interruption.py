"""Signals, and closing a client that is in use."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import infermux
import pytest
from support import WAIT_LIMIT, WINDOW, X, Y, directives, eventually, run_script


def in_infer(client, gate):
    client.infer("scripted", directives(gate=gate))


def in_result(client, gate):
    client.submit("scripted", directives(gate=gate)).result()


def in_submit(client, gate):
    for _ in range(WINDOW + 1):
        client.submit("single", directives(gate=gate))


WAITS = pytest.mark.parametrize("wait", [in_infer, in_result, in_submit])


@pytest.fixture
def small(harness):
    with harness.broker.connect(class_name="small") as client:
        yield client


@pytest.fixture
def signal_at_gate(gate):
    """Has a handler run in the main thread once the gate is reached."""
    before = signal.getsignal(signal.SIGINT)
    sender = threading.Thread(target=lambda: (gate.wait(), os.kill(os.getpid(), signal.SIGINT)))
    yield lambda handler: (signal.signal(signal.SIGINT, handler), sender.start())
    sender.join()
    signal.signal(signal.SIGINT, before)


@WAITS
def test_ctrl_c_interrupts_a_wait(small, gate, signal_at_gate, wait):
    signal_at_gate(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        wait(small, gate)
    gate.open()
    assert small.submit("affine", {"x": X}).result(WAIT_LIMIT)["y"].tolist() == Y


def test_ctrl_c_interrupts_connect(tmp_path, gate, signal_at_gate):
    signal_at_gate(signal.default_int_handler)
    threading.Timer(0.02, (gate.folder / f"gate-{gate.number}.reached").touch).start()
    with pytest.raises(KeyboardInterrupt):
        infermux.connect(tmp_path / "socket", timeout=None)


@pytest.mark.parametrize(
    "call",
    [
        lambda client, socket, file: infermux.report("status", socket, timeout=None),
        lambda client, socket, file: client.lend(file),
        lambda client, socket, file: client.update_weights("scripted", {"w": X}, timeout=None),
    ],
    ids=["report", "lend", "update_weights"],
)
def test_ctrl_c_interrupts_a_call_to_a_frozen_broker(harness, client, gate, signal_at_gate, memfd, call):
    pid = infermux.report("status", harness.broker.socket)["pid"]
    signal_at_gate(signal.default_int_handler)
    memfd.truncate(4096)
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text())
        threading.Timer(0.05, (gate.folder / f"gate-{gate.number}.reached").touch).start()
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            call(client, harness.broker.socket, memfd)
        assert time.monotonic() - start < 9, "it ended only at the library's own timeout"
    finally:
        os.kill(pid, signal.SIGCONT)


@WAITS
def test_a_handler_may_use_the_client_and_the_wait_goes_on(small, gate, signal_at_gate, wait):
    answers = []

    def handler(*_):
        gate.open()
        answers.append(small.submit("affine", {"x": X}).result(WAIT_LIMIT)["y"].tolist())

    signal_at_gate(handler)
    wait(small, gate)
    assert answers == [Y]


@WAITS
def test_a_handler_may_close_the_client(small, gate, signal_at_gate, wait):
    signal_at_gate(lambda *_: small.close())
    with pytest.raises(infermux.InvalidStateError, match="closed"):
        wait(small, gate)


@WAITS
def test_another_thread_may_close_the_client(small, gate, wait):
    with ThreadPoolExecutor(2) as pool:
        waiters = [pool.submit(wait, small, gate) for _ in range(2)]
        gate.wait()
        small.close()
        assert all(isinstance(waiter.exception(WAIT_LIMIT), infermux.InvalidStateError) for waiter in waiters)
    gate.wait("interrupted")


def test_the_interpreter_exits_under_busy_daemon_threads(harness):
    source = """
import sys, threading, infermux
client, running = infermux.connect(sys.argv[1]), threading.Barrier(3)
def work(call):
    running.wait()
    while True:
        call("affine", {"x": [[1, 2, 3, 4]]}, returns="views")
for call in (client.infer, lambda *arguments, **options: client.submit(*arguments, **options).result()):
    threading.Thread(target=work, args=[call], daemon=True).start()
running.wait()
print(client.infer("no_inputs", {}, returns="views")["y"])
"""
    assert run_script(source, harness.broker.socket) == "[3. 4.]\n"
