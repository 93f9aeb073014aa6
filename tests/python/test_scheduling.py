"""Cancellation, deadlines, latest-only and chaining."""

import infermux
import pytest
from support import WAIT_LIMIT, X, Y, directives, eventually

TWICE = (4 * X + 3).tolist()


def test_cancel(client, gate):
    finished = client.submit("single", directives(1))
    running, waiting = (client.submit("single", directives(gate=gate)) for _ in range(2))
    gate.wait()
    for request in (waiting, running, finished):
        request.cancel()
    for request in (waiting, running):
        with pytest.raises(infermux.CancelledError):
            request.result(WAIT_LIMIT)
    assert finished.result()["value"] == 1
    finished.cancel()


@pytest.mark.parametrize("deadline", [0, 0.01])
def test_deadline(client, gate, deadline):
    with pytest.raises(infermux.DeadlineExceededError):
        client.infer("scripted", directives(gate=gate), timeout=WAIT_LIMIT, deadline=deadline)
    assert client.infer("scripted", directives(1), deadline=WAIT_LIMIT)["value"] == 1


def test_latest_only_replaces_within_its_stream(client, gate):
    client.submit("single", directives(gate=gate), unordered=True)
    gate.wait()
    old, other, new = (client.submit("single", directives(n), latest_only=n % 2 or 2) for n in (1, 2, 3))
    with pytest.raises(infermux.ReplacedError):
        old.result(WAIT_LIMIT)
    gate.open()
    assert [request.result(WAIT_LIMIT)["value"] for request in (other, new)] == [2, 3]


def test_a_link_waits_for_its_source(client, gate):
    link = client.submit("scripted", directives(gate=gate, x=[1, 2])).output("y")
    request = client.submit("arithmetic", {"a": link, "b": link})
    del link
    gate.open()
    assert request.result(WAIT_LIMIT)["product"].tolist() == [1, 4]


@pytest.mark.parametrize("returns", ["copies", "views", "resident"])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_link_means_the_same_whenever_it_is_used(client, returns, has_ended):
    def source(model="affine", x=X):
        request = client.submit(model, {"x": x}, returns=returns)
        eventually(lambda: not has_ended or request.done())
        return request

    assert client.infer("affine", {"x": source().output("y")})["y"].tolist() == TWICE
    assert client.infer("string", {"x": source("string", ["é"]).output("y")})["y"].tolist() == ["é"]
    with pytest.raises(infermux.InvalidArgumentError, match="float32"):
        client.infer("float64", {"x": source().output("y")})
    with pytest.raises(infermux.NotFoundError, match="'z'"):
        client.infer("affine", {"x": source().output("z")})
    with pytest.raises(infermux.Error, match=r"\[4, 2\]"):
        client.infer("affine", {"x": source(x=X.T).output("y")})


def test_a_long_chain_carries_state(harness):
    with harness.broker.connect(class_name="small") as client:
        state = [0]
        for _ in range(2000):
            request = client.submit("arithmetic", {"a": state, "b": [1]}, ["sum"], returns="resident")
            state = request.output("sum")
        assert request.result(WAIT_LIMIT)["sum"].tolist() == [2000]


def test_a_link_belongs_to_its_client(harness, client):
    request = client.submit("affine", {"x": X})
    with (
        harness.broker.connect() as other,
        pytest.raises(infermux.InvalidArgumentError, match="another client"),
    ):
        other.infer("affine", {"x": request.output("y")})
    assert request.result()["y"].tolist() == Y
