"""Starting, stopping, and a broker that comes and goes."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from gateway_support import BUILD, Answer, Broker, Gateway, echo, echo_bytes, eventually, message, scripted

READY = "/v2/health/ready"


def test_it_starts_first_and_outlives_brokers(tmp_path):
    with Gateway(tmp_path) as gateway:
        assert gateway.address[0] == "127.0.0.1"
        assert gateway.get("/v2/health/live").status == 200
        assert gateway.get(READY).status == gateway.ask(echo("INT8", [1])).status == 503
        assert gateway.metric("has_broker_metrics") == 0
        with Broker(tmp_path) as broker:
            assert gateway.ask(echo("INT8", [1])).data == [1]
            upload = echo_bytes(bytes(range(256)))
            half_sent = gateway.send(upload[:-100])
            lost = gateway.send(scripted(1, gate := broker.gate()))
            gate.wait()
            pid = json.loads(broker.control("status").stdout)["pid"]
            os.kill(pid, signal.SIGKILL)
            assert Answer(lost).status == 502
            eventually(lambda: gateway.get(READY).status == 200)
            half_sent.sendall(upload[-100:])
            assert Answer(half_sent).binary == bytes(range(256))
        assert gateway.get(READY).status == 503
        with Broker(tmp_path):
            assert gateway.ask(echo_bytes(b"again")).binary == b"again"


def test_what_is_quarantined_gets_a_status_that_balancers_do_not_retry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (plugin := tmp_path / "FP32.so").symlink_to(BUILD / "tests/plugins/echo.so")
    with Broker(tmp_path) as broker, Gateway(tmp_path) as gateway:
        assert broker.control("reload", "FP32", plugin).returncode == 0
        plugin.unlink()
        shutil.rmtree(tmp_path / "cache")
        os.kill(json.loads(broker.control("status").stdout)["pid"], signal.SIGKILL)
        eventually(lambda: gateway.get(READY).status == 200)
        assert gateway.ask(echo("FP32", [1])).is_error(422, "disabled")
        assert gateway.get("/v2/models/FP32/ready").status == 503


def test_the_log_tells_why_a_later_broker_refuses_it(tmp_path):
    with Gateway(tmp_path, "--class", "misspelt") as gateway:
        eventually(lambda: "no broker" in gateway.log.read_text())
        with Broker(tmp_path):
            assert all(gateway.get(READY).is_error(503, "misspelt") for _ in range(2))
            assert gateway.log.read_text().count("misspelt") == 1


def test_a_frozen_broker_hangs_nobody(tmp_path):
    with Broker(tmp_path, "--no-supervisor") as broker, Gateway(tmp_path, "--queue-timeout", "0") as gateway:
        assert gateway.get(READY).status == 200
        broker.process.send_signal(signal.SIGSTOP)
        os.waitpid(broker.process.pid, os.WUNTRACED)
        patient, hurried = gateway.send(echo("INT8", [1])), gateway.send(echo("INT8", [1], timeout=1000))
        probe = gateway.send(message(READY))
        assert Answer(hurried).status == 504
        assert gateway.get("/v2/health/live").status == 200
        assert Answer(probe).is_error(503, "does not answer") and Answer(patient).is_error(
            503, "does not answer"
        )
        broker.process.send_signal(signal.SIGCONT)
        assert gateway.ask(echo("INT8", [2])).data == [2]


def test_readiness_follows_a_draining_broker(tmp_path):
    with Broker(tmp_path) as broker, Gateway(tmp_path) as gateway, broker.gate() as gate:
        admitted = gateway.send(scripted(1, gate))
        gate.wait()
        broker.process.terminate()
        eventually(lambda: gateway.get(READY).status == 503)
        assert gateway.get("/v2/models/INT8/ready").status == gateway.ask(echo("INT8", [1])).status == 503
        gate.open()
        assert Answer(admitted).data == [1]
        broker.wait()


def test_sigterm_finishes_what_has_begun(start, gate):
    gateway = start()
    idle = gateway.send(b"")
    request = echo("INT8", [2])
    uploading, probing = gateway.send(request[:-1]), gateway.send(message(READY)[:-1])
    running = gateway.send(scripted(1, gate))
    gate.wait()
    gateway.process.terminate()
    assert idle.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        gateway.send(b"")
    uploading.sendall(request[-1:])
    probing.sendall(b"\n")
    gate.open()
    assert Answer(uploading).data == [2] and Answer(probing).is_error(503, "shutting down")
    answer = Answer(running)
    assert (answer.data, answer.headers["Connection"]) == ([1], "close")
    gateway.wait()


def test_draining_has_an_end(start, gate):
    gateway = start("--drain-seconds", "0.05")
    gateway.send(scripted(1, gate))
    gate.wait()
    gateway.process.terminate()
    gateway.status = 1
    gateway.wait()
    gate.wait("interrupted")


def test_bad_options_are_explained(gateway):
    for options, status, words in (
        (["--listen", gateway.url], 1, "already in use"),
        (["--listen", ":80"], 1, "HOST"),
        (["--max-body", "much"], 2, "--max-body"),
        (["model.onnx"], 2, "options only"),
    ):
        command = [BUILD / "bin/infermux-gateway", "--socket", gateway.socket, *options]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        assert run.returncode == status and words in run.stderr


def test_callers_that_it_has_not_accepted_yet_are_drained_too(start):
    gateway = start()
    gateway.process.send_signal(signal.SIGSTOP)
    os.waitpid(gateway.process.pid, os.WUNTRACED)
    callers = [gateway.send(echo("INT8", [i])) for i in range(40)]
    gateway.process.terminate()
    gateway.process.send_signal(signal.SIGCONT)
    assert [Answer(caller).data for caller in callers] == [[i] for i in range(40)]
    gateway.wait()


def test_versions_follow_reloads_and_eviction_ends_it(tmp_path):
    with Broker(tmp_path) as broker, Gateway(tmp_path) as gateway:
        assert gateway.ask(echo("INT8", [1])).json["model_version"] == "1"
        assert broker.control("reload", "INT8").returncode == 0
        assert gateway.ask(echo("INT8", [1])).json["model_version"] == "2"
        assert gateway.get("/v2/models/INT8").json["versions"] == ["2"]
        assert gateway.get("/v2/models/INT8/versions/1").is_error(404, "version 2")
        (client,) = json.loads(broker.control("clients").stdout)
        assert broker.control("evict", client["id"]).returncode == 0
        assert gateway.get(READY).status == 503
        gateway.status = 1
        gateway.wait()


def test_it_stops_cleanly_before_the_broker_has_ended_a_cancelled_request(tmp_path):
    with Broker(tmp_path, "--no-supervisor") as broker, Gateway(tmp_path) as gateway:
        assert gateway.get(READY).status == 200
        broker.process.send_signal(signal.SIGSTOP)
        os.waitpid(broker.process.pid, os.WUNTRACED)
        try:
            assert gateway.ask(echo("INT8", [1], timeout=1000)).status == 504
            gateway.process.terminate()
            gateway.wait()
        finally:
            broker.process.send_signal(signal.SIGCONT)
