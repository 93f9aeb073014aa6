"""Loading, reloading and unloading, and what each result says about its making."""

import asyncio
import copy
import pickle
import time
from pathlib import Path

import infermux
import numpy as np
import pytest
from infermux import _dtypes
from support import Harness, X, Y, directives, working_in


@pytest.fixture(scope="module")
def harness(serve, build, tmp_path_factory):
    config = {"models": [{"path": f"{build}/tests/plugins/scripted.so", "instances": 1}]}
    with Harness(serve, build, tmp_path_factory.mktemp("reload"), config) as harness:
        yield harness


@pytest.fixture(autouse=True)
def default_socket(harness, monkeypatch):
    monkeypatch.setenv("INFERMUX_SOCKET", harness.broker.socket)


@pytest.fixture
def retype(build):
    """Reloads the model "echo" with another type."""
    infermux.load(build / "tests/plugins/echo.so")
    yield lambda dtype: infermux.reload("echo", options={"dtype": _dtypes.BY_NAME[dtype].number})
    infermux.unload("echo")


def test_a_model_comes_changes_and_goes(client, build):
    with working_in(build / "tests"):
        assert infermux.load(Path("plugins/scripted.so"), name='é "1"', instances=np.int64(1)) == 1
    first = client.infer('é "1"', directives(5))
    assert infermux.reload('é "1"', options={"factor": 3}) == 2
    second = client.infer('é "1"', directives(5))
    assert [(each.model_version, each["value"]) for each in (first, second)] == [(1, 5), (2, 15)]
    infermux.unload('é "1"')
    assert client.models() == ["scripted"]
    with pytest.raises(infermux.NotFoundError):
        client.infer('é "1"', directives())


def test_refusals_change_nothing(client, build, tmp_path):
    (corrupt := tmp_path / "corrupt.so").write_text("no library")
    with pytest.raises(infermux.Error, match="corrupt"):
        infermux.reload("scripted", corrupt)
    with pytest.raises(infermux.InvalidArgumentError, match="max_bacth"):
        infermux.reload("scripted", max_bacth=2)
    with pytest.raises(infermux.AlreadyExistsError):
        infermux.load(build / "tests/plugins/scripted.so")
    with pytest.raises(infermux.NotFoundError, match="absent"):
        infermux.unload("absent")
    assert client.infer("scripted", directives()).model_version == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_conversions_follow_a_reload(client, retype, is_async):
    def echo(x):
        inputs = {"x": x}
        return (
            asyncio.run(client.infer_async("echo", inputs)) if is_async else client.infer("echo", inputs)
        )["y"]

    assert echo([1]).dtype == "float32"
    retype("int64")
    assert echo([1]).dtype == "int64"
    with pytest.raises(infermux.ConversionError):
        echo([0.5])
    retype("float64")
    assert echo([0.1]).tolist() == [0.1]


def test_a_submit_that_is_refused_corrects_the_next(client, retype):
    client.describe("echo")
    retype("int64")
    refused = client.submit("echo", {"x": [1]})
    with pytest.raises(infermux.InvalidArgumentError, match="int64"):
        refused.result()
    assert client.submit("echo", {"x": [1]}).result()["y"].dtype == "int64"
    retype("float32")
    assert client.submit("echo", {"x": [0.5]}).result()["y"].tolist() == [0.5]


def test_a_reload_may_rename_the_inputs(client, build):
    infermux.load(build / "tests/models/no_inputs.onnx", name="changing")
    client.infer("changing", {})
    infermux.reload("changing", build / "tests/models/affine.onnx")
    assert client.infer("changing", {"x": X})["y"].tolist() == Y
    infermux.unload("changing")


def test_a_result_tells_its_times(client, gate):
    start = time.monotonic()
    held = client.submit("scripted", directives(gate=gate))
    gate.wait()
    behind = client.submit("scripted", directives())
    while not infermux.report("models")[0]["queued"]:
        pass
    time.sleep(0.02)
    gate.open()
    assert held.result().run_seconds >= 0.02 and behind.result().queued_seconds >= 0.02
    for outputs in held.result(), behind.result():
        assert outputs.queued_seconds + outputs.copy_seconds + outputs.run_seconds < time.monotonic() - start


def test_copies_keep_the_attributes(client):
    outputs = client.infer("scripted", directives())
    for same in copy.deepcopy(outputs), pickle.loads(pickle.dumps(outputs)):
        assert (same.model_version, same.weights_version, same.run_seconds) == (1, 0, outputs.run_seconds)
