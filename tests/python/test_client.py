"""Connecting, metadata, infer and its errors."""

import gc
import os
import sys
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import infermux
import numpy as np
import pytest
from support import WAIT_LIMIT, X, Y, client_names, directives, echo, eventually, working_in


def test_outputs_are_ordinary_arrays(client):
    y = client.infer("affine", {"x": X})["y"]
    assert (type(y), y.dtype, y.tolist()) == (np.ndarray, np.float32, Y)
    assert y.flags.owndata and y.flags.c_contiguous and y.flags.writeable


def test_outputs_come_in_the_order_asked_for(client):
    inputs = types.MappingProxyType({"b": [1], "a": [3]})
    assert list(client.infer("arithmetic", inputs)) == ["sum", "difference", "product"]
    chosen = client.infer("arithmetic", inputs, ["product", "sum"])
    assert [(name, array.tolist()) for name, array in chosen.items()] == [("product", [3]), ("sum", [4])]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 16, (3, 1 << 18)])
def test_shapes(client, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(echo(client, "float32", x), x, strict=True)


def test_inputs_may_be_missing_or_none_where_optional(client):
    assert client.infer("no_inputs", {})["y"].tolist() == [3, 4]
    assert client.infer("scripted", directives(5, x=None))["y"].size == 0
    assert client.infer("scripted", {"directives": directives(5)["directives"]})["value"] == 5


def test_metadata(client):
    assert {"affine", "scripted"} < set(client.models())
    spec = infermux.TensorSpec
    x, y = (spec(name, "float32", ("batch", 4)) for name in "xy")
    assert client.describe("affine") == infermux.Signature("affine", {"x": x}, {"y": y}, on_device=False)
    assert client.describe("string").inputs == {"x": spec("x", "string", None)}
    scripted = client.describe("scripted")
    assert scripted.inputs["x"].optional
    assert (scripted.outputs["value"].shape, scripted.outputs["filler"].shape) == ((), (None,))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        (("absent", {}), {}, infermux.NotFoundError, "absent"),
        (("affine", {"z": X}), {}, infermux.NotFoundError, "'z'"),
        (("affine", {}), {}, infermux.InvalidArgumentError, "'x'"),
        (("affine", {"x": X.T}), {}, infermux.InvalidArgumentError, r"\[4, 2\]"),
        (("affine", {"x": X}, ["z"]), {}, infermux.NotFoundError, "'z'"),
        (("lookup", {"index": [9]}), {}, infermux.ExecutionFailedError, "lookup"),
        (("float32", {"x": np.zeros((1,) * 17, "f")}), {}, infermux.InvalidArgumentError, "'x'.*rank 17"),
        (("affine\0", {}), {}, infermux.InvalidArgumentError, "null character"),
        (
            ("affine", dict.fromkeys(map(str, range(5000)), X)),
            {},
            infermux.InvalidArgumentError,
            "4096 inputs",
        ),
        (("affine", {"x": X}, ["y"] * 300), {}, infermux.InvalidArgumentError, "256 outputs"),
        (("affine", {"x": X}), {"timeout": -1}, infermux.InvalidArgumentError, "is -1"),
        (("affine", {"x": X}), {"deadline": np.nan}, infermux.InvalidArgumentError, "is nan"),
        (("affine", {"x": X}), {"latest_only": -1}, infermux.InvalidArgumentError, "latest_only is -1"),
        (("affine", {"x": X}), {"returns": "view"}, infermux.InvalidArgumentError, "'views'"),
        (("affine", X), {}, TypeError, "mapping"),
        (("affine", {0: X}), {}, TypeError, "name of an input"),
        (("affine", {"x": X}, "y"), {}, TypeError, r"\['y'\]"),
        ((None, {}), {}, TypeError, "name of a model"),
    ],
)
def test_a_bad_request_is_explained_and_harms_no_other(client, arguments, options, error, words):
    with pytest.raises(error, match=words):
        client.infer(*arguments, **options)
    assert client.infer("affine", {"x": X})["y"].tolist() == Y


def test_timeout(client, gate):
    with pytest.raises(TimeoutError, match="20 ms"):
        client.infer("scripted", directives(gate=gate), timeout=0.02)
    gate.wait("interrupted")


def test_an_absent_broker(tmp_path):
    with pytest.raises(infermux.UnavailableError, match=str(tmp_path)):
        infermux.connect(tmp_path / "socket", timeout=0.01)


def test_the_socket_may_be_relative_or_come_from_the_environment(harness, monkeypatch):
    folder, name = os.path.split(harness.broker.socket)
    with working_in(folder), infermux.connect(name) as client:
        assert harness.broker.socket in repr(client)
    monkeypatch.setenv("INFERMUX_SOCKET", harness.broker.socket)
    with infermux.connect() as client:
        assert "affine" in client.models()


def test_a_package_that_is_run_gives_its_own_name(harness, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/srv/tracker/__main__.py"])
    with harness.broker.connect():
        assert "tracker" in client_names(harness.broker)


def test_a_client_is_named_after_its_script_and_ends_when_dropped(harness, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/srv/caméra.py"])
    clients = [harness.broker.connect(), harness.broker.connect(name="chosen")]
    assert {"caméra.py", "chosen"} <= set(client_names(harness.broker))
    clients.clear()
    eventually(lambda: not {"caméra.py", "chosen"} & set(client_names(harness.broker)))


def test_a_closed_client_says_so(client):
    client.infer("affine", {"x": X})
    client.close()
    for use in (client.models, lambda: client.empty(1), lambda: client.infer("affine", {"x": X})):
        with pytest.raises(infermux.InvalidStateError, match="closed"):
            use()


def test_a_waiting_thread_holds_up_no_other(client, gate):
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.infer, "scripted", directives(7, gate))
        gate.wait()
        assert client.infer("affine", {"x": X})["y"].tolist() == Y
        gate.open()
        assert slow.result(WAIT_LIMIT)["value"] == 7


def test_threads_share_a_client(harness):
    def work(client, first):
        for value in range(first, first + 300):
            inputs = directives(value)
            outputs = (
                client.submit("scripted", inputs).result() if value % 3 else client.infer("scripted", inputs)
            )
            assert outputs["value"] == value
        return threading.get_ident()

    with harness.broker.connect(class_name="small") as client, ThreadPoolExecutor(12) as pool:
        assert len(set(pool.map(work, [client] * 12, range(0, 12000, 1000), timeout=WAIT_LIMIT))) > 1


def test_requests_leak_nothing(client):
    def exercise():
        for returns in ("copies", "views"):
            first = client.submit("affine", {"x": X[::-1]}, ["y"], returns=returns)
            client.infer("affine", {"x": first.output("y")}, returns=returns)
            client.infer("affine", {"x": first.result()["y"]})
            echo(client, "string", ["text"], returns=returns)
        client.describe("affine")
        for inputs in ({"x": "text"}, {"x": X.T}):
            with pytest.raises(ValueError):
                client.submit("affine", inputs).result()

    def measure():
        for _ in range(50):
            exercise()
        gc.collect()
        sys._clear_type_cache()  # It keeps the names that C code has looked up.
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X)

    gc.freeze()  # Spares the collector the libraries that other tests have imported.
    tracemalloc.start()
    try:
        sizes, references = zip(*(measure() for _ in range(8)), strict=True)
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    # The interpreter's caches grow now and then; a leak grows every time, by at least 24 bytes a round.
    assert min(np.diff(sizes)) < 50 * 24
    assert len(set(references)) == 1
