"""$INFERMUX_TEST_BUILD names the build folder; `make test-gateway` sets it."""

import contextlib

import pytest

pytest.register_assert_rewrite("gateway_support")

from gateway_support import Broker, Gateway  # noqa: E402


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("shared"), has_onnx=True) as broker:
        yield broker


@pytest.fixture(scope="session")
def gateway(broker):
    with Gateway(broker.folder) as gateway:
        yield gateway


@pytest.fixture
def start(broker):
    """Starts a gateway with the given options, which has connected when it is returned."""

    def start(*options):
        gateway = stack.enter_context(Gateway(broker.folder, *options))
        assert gateway.get("/v2/health/ready").status == 200
        return gateway

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def gate(broker):
    with broker.gate() as gate:
        yield gate
