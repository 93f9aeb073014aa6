"""Real models are proven, and give in a batch what they give alone."""

import infermux
import numpy as np
import pytest
from crowds import Crowds, agree, outcome
from real_models import MODELS, floats, random


@pytest.fixture
def load(serve, build, tmp_path):
    def load(file):
        if not (path := build / "tests/models" / file).exists():
            pytest.skip("the model has not been downloaded")
        broker.load(path, "m")
        assert broker.models()["m"]["batching_refusal"] is None
        return broker

    with Crowds(serve, build, tmp_path) as broker:
        yield load


def assert_batches(broker, crowd, batches=1):
    requests = [("m", inputs) for inputs in crowd]
    together = broker.together(requests)
    model = broker.models()["m"]
    assert (model["batching"], model["batches"], model["failed"]) == ("proven", batches, 0)
    assert all(map(agree, together, broker.alone(requests)))


@pytest.mark.parametrize("file", MODELS)
def test_a_model_is_batched(load, file):
    assert_batches(load(file), [MODELS[file](rows) for rows in (1, 3, 2)])


def test_by_default_a_batch_on_the_cpu_has_no_tensor_far_beyond_the_cache(serve, build):
    paths = [build / "tests/models" / name for name in ("minilm.onnx", "resnet18.onnx")]
    if not all(path.exists() for path in paths):
        pytest.skip("the model has not been downloaded")
    with serve(*paths) as broker:
        minilm, resnet = (model["max_batch_bytes"] for model in infermux.report("models", broker.socket))
    token, image = 3 * 8, 224 * 224 * 3
    assert 500 * token < minilm < 2000 * token and image < resnet < 2 * image


def sentences(broker, *masks):
    names = [tensor["name"] for tensor in broker.models()["m"]["inputs"]]
    for mask in map(np.atleast_2d, masks):
        inputs = {
            "input_ids": random.integers(1, 200, mask.shape),
            "attention_mask": mask,
            "token_type_ids": 0 * mask,
        }
        yield {name: inputs[name] for name in names}


TRANSFORMERS = [
    f"exports/{name}_{way}.onnx" for name in ("distilbert", "bert") for way in ("traced", "dynamo")
]


@pytest.mark.parametrize("file", ["minilm.onnx", "exports/bert_fused.onnx", *TRANSFORMERS])
def test_a_transformer_is_padded(load, file):
    broker = load(file)
    assert_batches(broker, sentences(broker, [1] * 5, [1] * 8, [[1] * 6, [1, 1, 0, 0, 0, 0]]))


@pytest.mark.parametrize(
    "mask", [[0] * 5, [0, 1, 1, 1, 1], [1, 0, 1, 0, 0], [1, 1, 2, 0, 0], [[1] * 5, [0] * 5]]
)
def test_a_request_with_another_kind_of_mask_is_not_padded(load, mask):
    broker = load("exports/bert_traced.onnx")
    assert_batches(broker, sentences(broker, mask, [1] * 8, mask, [1] * 7), batches=2)


SILERO = "packaged/silero_vad/data/silero_vad.onnx"


def audio(rate, state):
    return {"input": floats(1, rate * 36 // 1000) / 4, "sr": np.array(rate), "state": state}


def test_silero_is_batched_for_each_sample_rate(load):
    assert_batches(load(SILERO), [audio(rate, floats(2, 1, 128)) for rate in (16000, 8000) * 3], batches=2)


def test_silero_is_batched_with_its_state_chained(load):
    broker, zeros = load(SILERO), np.zeros((2, 1, 128), np.float32)
    streams = [[audio(16000, zeros) for _ in range(3)] for _ in range(4)]

    def submit(chunks):
        request = broker.client.submit("m", chunks[0], returns="resident")
        for chunk in chunks[1:]:
            request = broker.client.submit("m", chunk | {"state": request.output("stateN")})
        return request

    with broker.held():
        requests = list(map(submit, streams))
        broker.client.describe("m")
    together = list(map(outcome, requests))
    assert broker.models()["m"]["batches"] == 3
    assert all(map(agree, together, (outcome(submit(chunks)) for chunks in streams)))
