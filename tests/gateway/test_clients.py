"""Triton's own clients, unmodified."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from gateway_support import ODD_NAMES, TYPES, WAIT_LIMIT
from tritonclient.utils import InferenceServerException

X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture
def client(gateway):
    with triton.InferenceServerClient(gateway.url, concurrency=8) as client:
        yield client


def inputs(x, datatype="FP32", is_binary=True):
    given = triton.InferInput("x", list(x.shape), datatype)
    given.set_data_from_numpy(x, binary_data=is_binary)
    return [given]


def sample(datatype):
    dtype = TYPES[datatype][1]
    if datatype == "BYTES":
        return np.array([[b"", b"plain"], ['"é\\\n\0"'.encode(), b"]"]], dtype)
    if np.issubdtype(dtype, np.integer):
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max], [0, 1]], dtype)
    return np.array([[0, -1.5], [0.25, np.inf]]).astype(dtype)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("affine") and client.is_model_ready("affine", "1")
    assert not client.is_model_ready("affine", "2") and not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("affine")
    assert metadata["versions"] == ["1"]
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    config = client.get_model_config("affine", "1")
    assert config["max_batch_size"] == 8
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [4]}]
    assert client.get_model_config("BYTES")["input"][0]["data_type"] == "TYPE_STRING"
    assert {"name": "affine", "version": "1", "state": "READY"} in client.get_model_repository_index()


@pytest.mark.parametrize("datatype", [name for name in TYPES if name.isupper()])
def test_every_type_in_both_forms(client, datatype):
    x = sample(datatype)
    # This client has BF16 only as binary data.
    forms = (
        [(True, True)] if datatype == "BF16" else [(True, True), (True, False), (False, True), (False, False)]
    )
    for binary_in, binary_out in forms:
        outputs = [triton.InferRequestedOutput("y", binary_data=binary_out)]
        y = client.infer(datatype, inputs(x, datatype, binary_in), outputs=outputs).as_numpy("y")
        if datatype == "BYTES" and not binary_out:
            y = np.vectorize(str.encode, [object])(y)
        assert y.dtype == x.dtype and y.reshape(x.shape).tolist() == x.tolist()


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
@pytest.mark.parametrize("rows", [2, 20000])
@pytest.mark.parametrize("is_binary", [True, False])
def test_compression(client, coding, rows, is_binary):
    x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
    result = client.infer(
        "affine",
        inputs(x, is_binary=is_binary),
        outputs=[triton.InferRequestedOutput("y", binary_data=is_binary)],
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert np.array_equal(result.as_numpy("y"), 2 * x + 1)


def test_versions_ids_and_parameters(client):
    options = {"request_id": 'é"\n', "priority": 2, "timeout": 10**8, "parameters": {"mine": "ignored"}}
    response = client.infer("affine", inputs(X), model_version="1", **options).get_response()
    assert [response[key] for key in ("model_name", "model_version", "id")] == ["affine", "1", 'é"\n']
    with pytest.raises(InferenceServerException, match=r"404.*version"):
        client.infer("affine", inputs(X), model_version="2")


def test_statistics(client):
    def figures():
        (model,) = client.get_inference_statistics("affine", "1")["model_stats"]
        times = model["inference_stats"]
        return np.array(
            [model["inference_count"], model["execution_count"], *times["compute_infer"].values()]
        )

    before = figures()
    client.infer("affine", inputs(X))
    rows, runs, requests, time = figures() - before
    assert (rows, runs, requests) == (2, 1, 1) and time > 0
    assert {"affine", *ODD_NAMES} < {
        model["name"] for model in client.get_inference_statistics()["model_stats"]
    }


def test_concurrent_requests_get_their_own_answers(client):
    pending = [client.async_infer("affine", inputs(X + i)) for i in range(16)]
    assert [request.get_result().as_numpy("y")[0, 0] for request in pending] == list(range(1, 33, 2))


@pytest.mark.parametrize("name", ODD_NAMES[:3])
def test_odd_names(client, name):
    assert client.is_model_ready(name)
    assert client.infer(name, inputs(X), model_version="1").get_response()["model_name"] == name


def test_what_is_left_out_is_refused(client):
    for call in (
        lambda: client.unload_model("affine"),
        lambda: client.register_system_shared_memory("region", "/key", 64),
        lambda: client.infer("affine", inputs(X), sequence_id=7),
        lambda: client.infer("affine", inputs(X), outputs=[triton.InferRequestedOutput("y", class_count=2)]),
    ):
        with pytest.raises(InferenceServerException, match=r"serves nothing|not supported"):
            call()


@pytest.fixture(scope="session")
def perf_analyzer_environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    libraries = Path(triton.__file__).parents[2] / "nvidia_pytriton.libs"
    for name, version in ("libb64", "0d"), ("libcudart", "12"):
        (folder / f"{name}.so.{version}").symlink_to(next(libraries.glob(f"{name}-*")))
    return {**os.environ, "LD_LIBRARY_PATH": f"{folder}:{sys.prefix}/lib"}


@pytest.mark.parametrize(
    "options",
    ["-b 2 --async", "-x 1 --input-tensor-format json --output-tensor-format json"],
)
def test_perf_analyzer(gateway, perf_analyzer_environment, tmp_path, options):
    before = gateway.metric('responses_total{code="200"}')
    command = [
        f"{sys.prefix}/bin/perf_analyzer",
        "-u",
        gateway.url,
        "-m",
        "affine",
        "-f",
        tmp_path / "out.csv",
    ]
    command += ["--concurrency-range", "2", "--measurement-interval", "50", "--stability-percentage", "9999"]
    subprocess.run(
        [*command, *options.split()], env=perf_analyzer_environment, check=True, timeout=WAIT_LIMIT
    )
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0 and "Server Compute Infer" in row
    assert gateway.metric('responses_total{code="200"}') > before + 5
