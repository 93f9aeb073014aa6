"""Fixtures for all Python tests. $INFERMUX_TEST_BUILD names the build folder; `make test-python` sets it."""

import ctypes
import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import infermux
from support import Gate, Stage

BUILD = Path(os.environ["INFERMUX_TEST_BUILD"]).resolve()
LANES = {"default": {}, "nng": {"lane": "nng"}, "spin": {"spin": 600_000_000}}


@pytest.fixture(scope="session", autouse=True)
def private_default_socket(tmp_path_factory):
    """No test can reach a broker of the user's."""
    os.environ["INFERMUX_SOCKET"] = str(tmp_path_factory.mktemp("default") / "socket")


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def serve():
    """infermux.serve, on the CPU unless told otherwise, and in the lane that $INFERMUX_TEST_LANE names."""
    lane = LANES[os.environ.get("INFERMUX_TEST_LANE", "default")]
    return lambda *models, **options: infermux.serve(*models, **{"device": "cpu", **lane, **options})


@pytest.fixture(scope="session")
def stage(serve, tmp_path_factory):
    """A broker with the test models, for the tests that leave it as they found it."""
    with Stage(serve, BUILD, tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture
def client(stage):
    with stage.broker.connect() as client:
        yield client


@pytest.fixture
def gate(stage):
    with Gate(stage.folder) as gate:
        yield gate


@pytest.fixture
def memfd():
    """Some builds of Python lack os.memfd_create."""
    with os.fdopen(ctypes.CDLL(None).memfd_create(b"frames", 0), "r+b") as file:
        yield file


def pytest_unconfigure(config):
    """Ends with the line that tests/run reads."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter:
        return
    for report in reporter.stats.get("skipped", []):
        reporter.write_line(f"skipped {report.nodeid}: {report.longrepr[2].removeprefix('Skipped: ')}")
    passed, failed, errors, skipped = (
        len(reporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
    )
    reporter.write_line(f"python_test: {passed} passed, {failed + errors} failed, {skipped} skipped")
