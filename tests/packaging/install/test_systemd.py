"""The units are valid, and their commands do what systemd expects of them."""

import contextlib
import grp
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from installation import attempt, environment, run


def units(installation):
    return installation.prefix / "lib/systemd/system"


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_systemd_has_no_complaint(made, tmp_path):
    (tmp_path / "bin").symlink_to(made.programs)
    copies = shutil.copytree(units(made), tmp_path / "units")
    for unit in (names := list(copies.iterdir())):
        text = unit.read_text().replace("ExecStart=", f"ExecStart={tmp_path}/bin/")
        unit.write_text(text)
    assert {unit.name for unit in names} == {"infermuxd.service", "infermux-gateway.service"}
    result = attempt("systemd-analyze", "verify", *names, MANPATH=made.prefix / "share/man")
    assert result.returncode == 0 and "infermux" not in result.stderr, result.stderr


@contextlib.contextmanager
def start(installation, unit, folder, **variables):
    """Runs a unit's command, with `folder` for the system's folders and our own group for its."""
    command = re.search(r"^ExecStart=(.*)", (units(installation) / unit).read_text(), re.MULTILINE)[1]
    command = re.sub("/(etc|run)/infermux", str(folder), command).replace("${LISTEN}", "127.0.0.1:0")
    program, *arguments = command.replace(
        "group infermux", f"group {grp.getgrgid(os.getgid()).gr_name}"
    ).split()
    options = {"env": environment(**variables), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([installation.programs / program, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def service_folder(made):
    with tempfile.TemporaryDirectory() as folder:
        config = {"device": "cpu", "models": [{"path": str(made.model)}]}
        Path(folder, "infermux.yaml").write_text(json.dumps(config, ensure_ascii=False))
        yield Path(folder)


def next_state(manager):
    """Passes over the lines that are only for display."""
    while True:
        for line in manager.recv(4096).decode().splitlines():
            if not line.startswith("STATUS="):
                return line


def test_the_broker_says_when_it_is_ready_and_when_it_stops_for_good(made, service_folder):
    def status():
        return json.loads(
            run(made.programs / "infermuxctl", "status", "--json", "--socket", service_folder / "socket")
        )

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := str(service_folder / "notify"))
        manager.settimeout(30)
        with start(made, "infermuxd.service", service_folder, NOTIFY_SOCKET=address) as service:
            assert next_state(manager) == "READY=1"
            os.kill(status()["pid"], signal.SIGKILL)
            assert next_state(manager) == "READY=1"
            assert status()["restarts"] == 1
            service.terminate()
            assert next_state(manager) == "STOPPING=1"
            assert service.wait() == 0


def test_a_bad_config_gives_the_status_that_prevents_a_restart(made, service_folder):
    (service_folder / "infermux.yaml").write_text("modles: []")
    with start(made, "infermuxd.service", service_folder) as service:
        assert (
            f"RestartPreventExitStatus={service.wait()}\n" in (units(made) / "infermuxd.service").read_text()
        )


def test_the_gateway_listens_and_stops_cleanly(made, service_folder):
    with start(made, "infermux-gateway.service", service_folder) as service:
        assert any("listening on" in line for line in service.stderr)
        service.terminate()
        assert service.wait() == 0
