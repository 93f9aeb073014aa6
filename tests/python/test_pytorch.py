"""PyTorch packages, on the CPU: the results of eager PyTorch, refusals, and updates of the weights."""

import json
import shutil
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import infermux
import numpy as np
import pytest
import torch
from support import WAIT_LIMIT, X, Y

sys.path.append(str(Path(__file__).parents[1] / "fixtures/models"))
from torch_models import OUTPUTS, Policy, resnet18

ACTORS, UPDATES = 64, 3


def draw(rows):
    random = np.random.default_rng(rows)
    return {
        "observation": random.standard_normal((rows, 4), "f"),
        "bonus": random.standard_normal((rows, 3), "f"),
        "level": random.integers(5, size=rows),
    }


def eager(module, inputs):
    with torch.no_grad():
        outputs = module(**{name: torch.tensor(value) for name, value in inputs.items()})
    return {name: output.numpy() for name, output in zip(OUTPUTS, outputs, strict=True)}


def assert_runs_like(client, module, version, rows=5):
    outputs = client.infer("policy", draw(rows))
    assert (list(outputs), outputs.weights_version) == (OUTPUTS, version)
    for name, expected in eager(module, draw(rows)).items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-4, err_msg=name, strict=True)


@pytest.fixture(scope="module")
def policy(build):
    return build / "tests/models/policy.pt2"


@pytest.fixture(scope="module")
def client(serve, build, policy):
    with serve(build / "tests/models/affine.onnx", policy) as broker, broker.connect() as client:
        yield client


@pytest.mark.parametrize("rows", [1, 2, 37, 100])
def test_awkward_outputs_match_eager_pytorch(client, rows):
    assert_runs_like(client, Policy(), 0, rows)


def test_onnx_runs_in_the_same_broker(client):
    assert client.infer("affine", {"x": X})["y"].tolist() == Y


def test_an_empty_output_may_be_the_only_one_wanted(client):
    outputs = client.infer("policy", draw(2) | {"observation": -np.ones((2, 4), "f")}, ["positive"])
    assert {name: output.shape for name, output in outputs.items()} == {"positive": (0, 2)}


def test_a_module_that_writes_to_its_input_leaves_the_clients_alone(client):
    bonus = client.empty((2, 3))
    bonus[:] = 1
    client.infer("policy", draw(2) | {"bonus": bonus})
    assert (bonus == 1).all()


def test_an_index_beyond_an_embedding_spoils_only_its_row(client):
    logits = client.infer("policy", draw(4) | {"level": [5, 4, -1, 0]})["logits"]
    assert np.isnan(logits).tolist() == [[spoilt] * 3 for spoilt in (True, False, True, False)]


def test_the_signature_is_the_exported_one(client):
    signature = client.describe("policy")
    specs = {
        name: (spec.dtype, spec.shape) for name, spec in {**signature.inputs, **signature.outputs}.items()
    }
    assert specs["observation"] == ("float32", ("batch", 4))
    assert specs["transposed"] == ("float32", (3, "batch"))
    assert specs["positive"] == ("int64", (None, 2))
    assert specs["value"] == ("float32", ())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (draw(101), "batch = 101, expected 1 to 100"),
        (draw(0), "batch = 0, expected 1 to 100"),
        (draw(3) | {"bonus": draw(2)["bonus"]}, "'observation' has batch = 3, expected 2 as in 'bonus'"),
        (draw(3) | {"observation": draw(3)["bonus"]}, r"expected \[batch, 4\]"),
    ],
)
def test_a_shape_that_was_not_exported_is_refused(client, inputs, message):
    with pytest.raises(infermux.InvalidArgumentError, match=message):
        client.infer("policy", inputs)
    assert_runs_like(client, Policy(), 0)


@pytest.mark.parametrize(
    ("weight", "error", "message"),
    [
        ({"head.gain": torch.ones(3)}, infermux.NotFoundError, "unknown weight 'head.gain'"),
        ({"head.bias": torch.ones(4)}, infermux.InvalidArgumentError, r"'head.bias'.*\[4\].*\[3\]"),
        ({"head.bias": torch.ones(3).bfloat16()}, infermux.InvalidArgumentError, "bfloat16.*float32"),
        ({"head.bias": None}, infermux.ConversionError, "'head.bias': cannot convert NoneType"),
    ],
)
def test_a_bad_update_changes_nothing(client, weight, error, message):
    with pytest.raises(error, match=message):
        client.update_weights("policy", Policy(1).state_dict() | weight)
    assert_runs_like(client, Policy(), 0)


def test_each_weight_takes_effect_alone_and_outlasts_a_restart(serve, policy, tmp_path):
    module, version = Policy(), 0
    with serve(policy, socket=tmp_path / "socket") as broker, broker.connect() as client:
        # Backwards, so that a tied weight's last value comes under its first name.
        for name, weight in reversed(module.state_dict().items()):
            weight += torch.rand(weight.shape) / 4 + 0.1 if weight.is_floating_point() else 1
            version += 1
            assert client.update_weights("policy", {name: weight.numpy()}) == version
            assert_runs_like(client, module, version)
    with (
        serve(shutil.copy(policy, tmp_path), socket=tmp_path / "socket") as broker,
        broker.connect() as client,
    ):
        assert f"version {version} of its weights" in broker.log
        assert_runs_like(client, module, version)


def act(broker, rows, modules):
    inputs, versions = draw(rows), [0]
    expected = [eager(module, inputs)["logits"] for module in modules]
    deadline = time.monotonic() + WAIT_LIMIT
    with broker.connect() as client:
        while versions[-1] < UPDATES and time.monotonic() < deadline:
            outputs = client.submit("policy", inputs, ["logits"]).result()
            assert np.allclose(outputs["logits"], expected[outputs.weights_version], atol=1e-4)
            versions.append(outputs.weights_version)
    assert versions == sorted(versions)
    return set(versions)


def test_actors_see_whole_versions_while_a_trainer_updates_every_second(serve, policy):
    modules = [Policy(seed) for seed in range(UPDATES + 1)]
    with serve(policy) as broker, broker.connect() as trainer, ThreadPoolExecutor(ACTORS) as pool:
        actors = [pool.submit(act, broker, rows, modules) for rows in range(1, ACTORS + 1)]
        for module in modules[1:]:
            time.sleep(1)
            trainer.update_weights("policy", module.state_dict())
        seen = [actor.result() for actor in actors]
        assert infermux.report("models", broker.socket)[0]["weights_version"] == UPDATES
    assert all(UPDATES in versions for versions in seen)
    assert set().union(*seen) == set(range(UPDATES + 1))


def test_resnet18_matches_eager_pytorch_before_and_after_an_update(serve, build):
    package = build / "tests/models/resnet18.pt2"
    if not package.exists():
        pytest.skip("resnet18.pt2 needs a download from Hugging Face")
    module = resnet18(package.resolve().with_suffix(".safetensors"))
    images = torch.randn(3, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with serve(package) as broker, broker.connect() as client, torch.no_grad():
        for batch in images[:1], images:
            np.testing.assert_allclose(
                client.infer("resnet18", {"image": batch})["output"], module(batch), atol=1e-3
            )
        for parameter in module.parameters():
            parameter *= 1.05
        client.update_weights("resnet18", module.state_dict())
        np.testing.assert_allclose(
            client.infer("resnet18", {"image": images})["output"], module(images), atol=1e-3
        )


def test_a_package_is_batched_only_if_it_was_exported_so(serve, build, policy):
    if not (batched := build / "tests/models/resnet18.pt2").exists():
        pytest.skip("the model has not been downloaded")
    with serve(policy, batched) as broker:
        models = infermux.report("models", broker.socket)
    assert [(model["batching"], model["max_batch"]) for model in models] == [("off", 1), ("trusted", 6)]


def repack(source, target, changes, added):
    """A copy with `changes` to its description, or with None no description, and with `added` files."""
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w") as copy:
        for name in original.namelist():
            content = original.read(name)
            if name.endswith(".wrapper_metadata.json"):
                metadata = json.loads(content)
                description = json.loads(metadata.pop("infermux"))
                if changes is not None:
                    metadata["infermux"] = json.dumps(description | changes)
                content = json.dumps(metadata)
                for suffix, text in added.items():
                    copy.writestr(name.removesuffix("_metadata.json") + suffix, text)
            copy.writestr(name, content)
    return target


@pytest.mark.parametrize(
    ("changes", "added", "message"),
    [
        (None, {}, "export the module with infermux.export"),
        ({"format": 99}, {}, "export the module again"),
        ({"device": "cuda"}, {}, "compiled for CUDA.*export the module from the CPU"),
        ({"torch": "2.1.0"}, {}, r"needs PyTorch 2\.1\.0.*--libtorch.*release 2\.\d\d"),
        ({"inputs": []}, {}, "has 3 inputs and 7 outputs, but its description 0 and 7"),
        (
            {},
            {".json": '{"nodes": [{"node": {"target": "aten::linalg_matrix_exp"}}]}'},
            "calls aten::linalg_",
        ),
    ],
)
def test_a_package_that_cannot_run_is_refused_with_the_way_round(
    serve, policy, tmp_path, changes, added, message
):
    with pytest.raises(infermux.UnavailableError, match=message):
        serve(repack(policy, tmp_path / "model.pt2", changes, added))


def test_a_file_that_is_no_package_is_refused(serve, policy, tmp_path):
    (path := tmp_path / "model.pt2").write_bytes(policy.read_bytes()[:5000])
    with pytest.raises(infermux.UnavailableError, match="cannot open the package"):
        serve(path)


def test_a_missing_libtorch_is_named_with_the_version_needed(serve, policy, tmp_path):
    with pytest.raises(
        infermux.UnavailableError, match=f"needs PyTorch {torch.__version__}.*{tmp_path}/libtorch"
    ):
        serve(policy, libtorch=tmp_path)


LINEAR, ROWS = torch.nn.Linear(4, 2), {"x": torch.zeros(2, 4)}


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x + self.calls


class AssigningCounter(Counter):
    def forward(self, x):
        self.calls = self.calls + 1
        return x + self.calls


@pytest.mark.parametrize(
    ("module", "inputs", "options", "message"),
    [
        (LINEAR, {"x": X}, {}, "expected a torch.Tensor"),
        (LINEAR, {"x": torch.zeros(2, 4, device="meta")}, {}, "all on the CPU or all on CUDA"),
        (LINEAR, ROWS | {"y": torch.zeros(3)}, {}, "'y' has batch = 3, but an earlier one has 2"),
        (LINEAR, ROWS, {"dynamic": {"x": {2: "length"}}}, "no input 'x' with a dimension 2"),
        (LINEAR, ROWS, {"ranges": {"batch": (4, 8)}}, "the example's 2"),
        (LINEAR, ROWS, {"ranges": {"length": (1, 8)}}, "no dynamic dimension is named length"),
        (LINEAR, ROWS, {"outputs": ["a", "b"]}, "expected 1 different names"),
        (LINEAR, ROWS, {"batched": True, "dynamic": {"x": {1: "width"}}}, "first dimension to be dynamic"),
        (Counter(), ROWS, {}, "changes its buffer 'calls'"),
        (AssigningCounter(), ROWS, {}, "changes its buffer 'calls'"),
    ],
)
def test_export_refuses_what_the_broker_could_not_serve(tmp_path, module, inputs, options, message):
    with pytest.raises(infermux.Error, match=message):
        infermux.export(module, inputs, tmp_path / "model.pt2", **options)
    assert module.training
    assert not any(buffer.any() for buffer in module.buffers())
    assert not list(tmp_path.iterdir())
