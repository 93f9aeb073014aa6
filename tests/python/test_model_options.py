"""The options of an ONNX model that change how the runtime loads it."""

import json
import shutil
import subprocess

import infermux
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from in_process import contents, run_session

LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "Extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def save(folder, graph):
    header = '<ir_version: 8, opset_import: ["": 14, "ours": 1]>'
    onnx.save(onnx.parser.parse_model(f"{header} test {graph}"), folder / "model.onnx")


def configure(folder, **options):
    config = folder / "broker.yaml"
    config.write_text(json.dumps({"models": [{"path": "model.onnx", "options": options}]}))
    return config


def in_process(folder, level, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = level
    options.log_severity_level = 4
    return contents(run_session(onnxruntime.InferenceSession(str(folder / "model.onnx"), options), inputs))


# Optimization


def test_each_level_gives_the_bytes_of_that_level_in_process(serve, tmp_path):
    """The basic level folds the scale into the weights, which rounds differently."""
    random = np.random.default_rng(0)
    weights = ", ".join(f"{each:f}" for each in random.normal(size=16))
    save(
        tmp_path,
        f"""(float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y)
        <float[4, 4, 1, 1] w = {{{weights}}}, float scale = {{0.37}}>
        {{ c = Conv(x, w) y = Mul(c, scale) }}""",
    )
    inputs = {"x": random.normal(size=(1, 4, 8, 8)).astype("float32")}
    expected = {name: in_process(tmp_path, level, inputs) for name, level in LEVELS.items()}
    assert expected["none"] != expected["basic"]
    for name in LEVELS:
        with (
            serve(config=configure(tmp_path, optimization=name, threads=1)) as broker,
            broker.connect() as client,
        ):
            assert contents(client.infer("model", inputs)) == expected[name], name


def test_an_unknown_level_is_refused(serve, tmp_path):
    save(tmp_path, "(float[n] x) => (float[n] y) { y = Neg(x) }")
    with pytest.raises(infermux.UnavailableError, match=r"option 'optimization': .*extended.*got 'most'"):
        serve(config=configure(tmp_path, optimization="most")).stop()


# Custom operators

TRIPLE = "(float[n] x) => (float[n] y) { y = ours.Triple(x) }"


@pytest.mark.parametrize("path", ["{folder}/our ops.so", "our ops.so", ":our ops.so:"])
def test_a_custom_operator_runs_also_after_a_reload(serve, build, tmp_path, path):
    shutil.copy(f"{build}/tests/plugins/custom_operator.so", tmp_path / "our ops.so")
    save(tmp_path, TRIPLE)
    config = configure(tmp_path, custom_operators=path.format(folder=tmp_path))
    with serve(config=config) as broker, broker.connect() as client:
        assert client.infer("model", {"x": [1, 2]})["y"].tolist() == [3, 6]
        subprocess.run([f"{build}/bin/infermuxctl", "--socket", broker.socket, "reload", "model"], check=True)
        outputs = client.infer("model", {"x": [4]})
        assert (outputs["y"].tolist(), outputs.model_version) == ([12], 2)


@pytest.mark.parametrize(
    ("name", "pattern"), [("absent.so", r"absent\.so.*No such file"), ("echo.so", "RegisterCustomOps")]
)
def test_a_library_that_gives_no_operators_is_refused(serve, build, tmp_path, name, pattern):
    save(tmp_path, TRIPLE)
    paths = ":".join(f"{build}/tests/plugins/{each}" for each in ("custom_operator.so", name))
    with pytest.raises(infermux.UnavailableError, match=f"option 'custom_operators': .*{pattern}"):
        serve(config=configure(tmp_path, custom_operators=paths)).stop()
