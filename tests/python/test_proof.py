"""Graphs that must not be batched or padded, what the broker says of them, and what a proof assumes."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from crowds import Crowds, agree
from onnx import TensorProto, helper, numpy_helper, parser


@pytest.fixture
def broker(serve, build, tmp_path):
    with Crowds(serve, build, tmp_path) as broker:
        yield broker


def parse(inputs, body, outputs="float[] y", opset=18):
    """From ONNX's text format. Constants are named after what they hold."""
    constants = {
        "zero": [0],
        "one": [1],
        "two": [2],
        "i0": 0,
        "i1": 1,
        "f1": np.float32(1),
        "hidden": np.float32(-1e9),
    }
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 2]> '
        f"graph ({inputs}) => ({outputs}) {{ {body} }}"
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(v), name) for name, v in constants.items()
    )
    return model


def load(broker, model, **settings):
    onnx.save(model, path := broker.folder / "m.onnx")
    broker.load(path, "m", **settings)
    return broker.models()["m"]


def run(broker, *crowd):
    """Returns the results, which are those of running alone, and the runs that they took."""
    requests = [("m", inputs) for inputs in crowd]
    together = broker.together(requests)
    runs = broker.models()["m"]["batches"]
    assert all(map(agree, together, broker.alone(requests)))
    return together, runs


def ones(*shape):
    return np.ones(shape, np.float32)


X, IMAGE = "float[n, 2] x", "float[n, 1, 4, 4] x"
COUNT = "shape = Shape(x) rows = Gather(shape, i0)"
UNPROVEN = [
    (
        IMAGE,
        "v, i = MaxPool<kernel_shape = [2, 2]>(x) y = Cast<to = 1>(i)",
        "MaxPool node that makes 'v' has no rule for its output 1",
    ),
    (
        X,
        "p = Constant<value_ints = [1, -1]>() y = Pad(x, p, , zero)",
        "Pad node that makes 'y' works across rows",
    ),
    (
        IMAGE,
        "s = Constant<value_floats = [1.0, 2.0]>() y = Resize<axes = [1, 0]>(x, , s)",
        "Resize node that makes 'y' works across rows",
    ),
    (
        X,
        "s = Constant<value_ints = [-1, 4]>() y = Reshape(x, s)",
        "has a shape that a single row may not fill",
    ),
    (
        X,
        "s = Constant<value_ints = [1, 2]>() y = Reshape(x, s)",
        "has a shape that does not follow the batch size",
    ),
    (X, "s = Shape(x) t = Transpose(x) y = Reshape(t, s)", "interleaves the rows"),
    (X, "w = Constant<value = float[2, 1] {1, 2}>() y = Add(x, w)", "pairs the rows with another dimension"),
    (X, f"{COUNT} count = Cast<to = 1>(rows) y = Div(x, count)", "uses the batch size as a number"),
    (
        X,
        f"{COUNT} r = Range(i0, rows, i1) y = Cast<to = 1>(r)",
        "uses the rows' places in the batch as numbers",
    ),
    (X, "t = Transpose(x) y = MatMul(x, t)", "pairs every row with every other"),
    (X, "y = Transpose<perm = [0, 1]>(x)", "transposes nothing"),
    ("float[n, 8, 2] x", "y = STFT<onesided = 0>(x, i1, , i1)", "pairs dimensions of different sizes"),
    (
        "float[n, 3] x, int64[n] k",
        "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, k)",
        "lengths from the request",
    ),
    (
        X,
        'p = Constant<value_ints = [0, 2, 0, 0]>() y = Pad<mode = "reflect">(x, p)',
        "more than it has to copy from",
    ),
    (
        X,
        f"{COUNT} small = Cast<to = 6>(rows) large = Constant<value = int32 {{1073741824}}>() "
        "wrapped = Mul(small, large) ratio = Div(wrapped, small) y = Cast<to = 1>(ratio)",
        "uses the batch size as a number",
    ),
    (
        X,
        "label, y = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 2.0], intercepts = [0.0], "
        'classlabels_ints = [0, 1], post_transform = "PROBIT">(x)',
        "PROBIT",
    ),
    ("float[n, 2, 2] x, int64[n, 3, 1] k", "y = GatherND<batch_dims = 2>(x, k)", "of different sizes"),
    (X, "y = Squeeze(x)", "drops whichever dimensions happen to be 1"),
    (
        X,
        "noise = RandomNormal<shape = [2]>() y = Add(x, noise)",
        "draws numbers that all members of a batch would share",
    ),
    (X, "y = RandomNormalLike<seed = 1.0>(x)", "has a seed"),
    (X, "i = NonZero(x) y = Cast<to = 1>(i)", "NonZero node that makes 'i' has no rule"),
    ("float[1, 2] x", "y = Relu(x)", "no input has a dynamic dimension: 'x' is [1, 2]"),
]


@pytest.mark.parametrize(("inputs", "body", "words"), UNPROVEN)
def test_a_graph_that_may_mix_rows_is_not_batched_whatever_max_batch_says(broker, inputs, body, words):
    model = load(broker, parse(inputs, body))
    assert (model["max_batch"], model["batching"]) == (1, "off") and words in model["batching_refusal"]


def test_the_outputs_of_an_old_batch_normalization_turn_training_on(broker):
    body = "w = Constant<value_floats = [1.0, 1.0]>() y, a, b, c, d = BatchNormalization(x, w, w, w, w)"
    assert "training mode" in load(broker, parse(X, body, opset=13))["batching_refusal"]


@pytest.mark.parametrize(("opset", "is_batched"), [(12, False), (13, True)])
def test_softmax_has_the_meaning_of_its_opset(broker, opset, is_batched):
    model = load(broker, parse("float[2, n] x", "y = Softmax<axis = 0>(x)", opset=opset))
    assert (model["max_batch"] > 1) == is_batched


def test_a_declared_size_that_the_runtime_would_believe_ends_the_proof(broker):
    model = parse(X, "t = Relu(x) s = Shape(t) y = Reshape(x, s)")
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [1, 2]))
    assert "'t', whose dimension 0 is declared to be 1" in load(broker, model)["batching_refusal"]


def test_the_remedy_of_trust_works_and_the_tools_give_it(broker, build):
    model = parse(X, "o = Optional(x) y = OptionalGetElement(o)", "float[n, 2] y")
    model.graph.node[0].name = "wrap\x1b[2J"
    load(broker, model)
    for command in ("models", "doctor"):
        words = [build / "bin/infermuxctl", "--socket", broker.broker.socket, command]
        text = subprocess.run(words, capture_output=True, text=True).stdout
        assert r"node 'wrap\x1b[2J' (Optional) has no rule" in text and "give it 'batching: trust'" in text
    subprocess.run([*words[:-1], "reload", "m", "--set", "batching=trust"], check=True)
    assert broker.models()["m"]["batching"] == "trusted"
    assert run(broker, {"x": ones(1, 2)}, {"x": 2 * ones(2, 2)})[1] == 1


@pytest.mark.parametrize(("setting", "rows"), [("", 256), (", batching: OFF", 1), (", max_batch: 1", 1)])
def test_batching_is_on_by_default_and_can_be_turned_off(serve, build, tmp_path, setting, rows):
    path = json.dumps(f"{build}/tests/models/affine.onnx")
    (tmp_path / "config.yaml").write_text(f"models: [{{path: {path}{setting}}}]")
    with serve(config=tmp_path / "config.yaml") as broker:
        words = [build / "bin/infermuxctl", "--socket", broker.socket, "--json", "models"]
        [model] = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    assert (model["max_batch"], model["batching_refusal"]) == (rows, None)


# Assumptions


def test_a_request_that_breaks_an_assumption_runs_alone(broker):
    """Two rows of width 2 would fill a row of 4 together."""
    body = "s = Constant<value_ints = [-1, 4]>() t = Reshape(x, s) shape = Shape(x) y = Reshape(t, shape)"
    load(broker, parse("float[n, width] x", body))
    results, runs = run(broker, *({"x": ones(1, width)} for width in (2, 2, 8, 8)))
    assert [result is not None for result in results] == [False, False, True, True] and runs == 3


def test_a_count_that_the_optimizer_stops_checking_is_assumed(broker):
    """The runtime turns this shape into [-1, 4]."""
    body = (
        "shape = Shape(z) rows = Gather(shape, i0) first = Unsqueeze(rows, zero) "
        "four = Constant<value_ints = [4]>() s = Concat<axis = 0>(first, four) "
        "r = Reshape(x, s) y = Add(r, z)"
    )
    load(broker, parse("float[n, width] x, float[n, 4] z", body))
    results, runs = run(broker, *({"x": ones(1, width), "z": ones(1, 4)} for width in (2, 2, 4, 4)))
    assert [result is not None for result in results] == [False, False, True, True] and runs == 3


def test_a_width_that_an_svm_does_not_check_is_assumed(broker):
    body = (
        "label, y = ai.onnx.ml.SVMClassifier<classlabels_ints = [0, 1], coefficients = [1.0, -0.5], "
        "rho = [0.0], kernel_params = [1.0, 0.0, 3.0], support_vectors = [1.0, 0.0, 0.0, 1.0], "
        "vectors_per_class = [1, 1]>(x)"
    )
    load(broker, parse("float[n, width] x", body))
    assert run(broker, *({"x": size * ones(1, width)} for width in (4, 2) for size in (1, 77)))[1] == 3


def test_a_classifier_with_a_zipmap_can_be_trusted(broker):
    body = (
        'o = Optional(x) p = OptionalGetElement(o) y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(p)'
    )
    load(broker, parse(X, body, "seq(map(string, float)) y"), batching="trust")
    results, runs = run(broker, {"x": ones(1, 2)}, {"x": 2 * ones(2, 2)})
    assert runs == 1 and results[1]["y.keys"].tolist() == ["a", "b"]


@pytest.mark.parametrize(("scalar", "runs"), [(np.array(2, np.float32), 1), (np.float32([[1], [2]]), 2)])
def test_a_scalar_given_with_dimensions_runs_alone(broker, scalar, runs):
    """In a batch, two requests of one row would each take one of its two rows."""
    load(broker, parse("float[n, 2] x, float s", "y = Add(x, s)"))
    results, taken = run(broker, *[{"x": ones(1, 2), "s": scalar}] * 2)
    assert taken == runs and [each["y"].tolist() for each in results] == [(ones(1, 2) + scalar).tolist()] * 2


def test_rows_that_differ_between_inputs_are_not_mended_by_a_batch(broker):
    load(broker, parse("float[n, 2] x, float[n, 2] z", "y = Add(x, z)"))
    assert run(broker, {"x": ones(2, 2), "z": ones(3, 2)}, {"x": ones(3, 2), "z": ones(2, 2)})[0] == [
        None,
        None,
    ]


def test_an_input_without_rows_is_equal_across_a_batch(broker):
    load(
        broker,
        parse(
            "float[n, 2] x, float[2] gain",
            "y = Mul(x, gain) twice = Add(gain, gain)",
            "float[] y, float[] twice",
        ),
    )
    results, runs = run(broker, *({"x": ones(1, 2), "gain": gain * ones(2)} for gain in (1, 2, 1, 2)))
    assert [result["twice"].tolist() for result in results] == [[2, 2], [4, 4]] * 2 and runs == 2


def test_an_overridden_initializer_runs_alone(broker):
    load(broker, parse("float[n, 2] x, int64 i1", "y = CumSum(x, i1)"))
    assert run(broker, *[{"x": ones(1, 2), "i1": 0}] * 2, *[{"x": ones(1, 2)}] * 2)[1] == 3


def test_strings_are_batched(broker):
    load(
        broker,
        parse("string[n, 2] x", "y = Identity(x) z = StringConcat(x, x)", "string[] y, string[] z", 20),
    )
    with broker.held():
        first = broker.client.submit("m", {"x": [["a", ""], ["é", "bc"]]}, ["y"])
        second = broker.client.submit("m", {"x": [["", "d"]]}, ["z"])
        broker.client.describe("m")
    assert first.result()["y"].tolist() == [["a", ""], ["é", "bc"]] and second.result()["z"].tolist() == [
        ["", "dd"]
    ]
    assert broker.models()["m"]["batches"] == 1


def test_each_member_samples_for_itself(broker):
    load(broker, parse("float[n, 64] x", "y = RandomNormalLike(x)"))
    first, second = broker.together([("m", {"x": ones(1, 64)})] * 2)
    assert broker.models()["m"]["batches"] == 1 and not agree(first, second)


# Padding

TOKENS = "float[n, length] x, int64[n, length] attention_mask"
MASK = "mask = Cast<to = 1>(attention_mask) kept = Mul(x, mask)"
UNPADDED = [
    (f"{MASK} y = ReduceMean(kept, one)", "works across the padded length"),
    (f"{MASK} y = ReduceSum(x, one)", "sums over the padded length where the mask does not reach"),
    (f"{MASK} y = Softmax(kept)", "where the mask does not reach"),
    (
        f"{MASK} last = Constant<value_int = -1>() y = Gather<axis = 1>(x, last)",
        "works across the padded length",
    ),
    (f"{MASK} y = CumSum<reverse = 1>(x, i1)", "works across the padded length"),
    (
        f"{MASK} shape = Shape(x) length = Gather(shape, i1) limit = Constant<value_int = 300>() "
        "is_long = Greater(length, limit) extra = Cast<to = 1>(is_long) y = Add(kept, extra)",
        "uses the padded length as a number",
    ),
    (
        "i = Cast<to = 7>(x) q = Div(i, attention_mask) y = Cast<to = 1>(q)",
        "may divide integers by the padding",
    ),
    (
        "ones = Cast<to = 9>(attention_mask) large = Less(x, f1) both = And(ones, large) "
        "scores = Where(both, x, hidden) y = Softmax(scores)",
        "where the mask does not reach",
    ),
    (f"{MASK} y = Sub(kept, kept)", "output 'y' never varies"),
]


@pytest.mark.parametrize(("body", "words"), UNPADDED)
def test_a_graph_that_padding_may_change_is_batched_only_at_equal_lengths(broker, body, words):
    model = load(broker, parse(TOKENS, body))
    assert model["max_batch"] > 1 and not model["pads"] and words in model["batching_refusal"]


def test_padding_does_not_supply_a_position_that_a_request_lacks(broker):
    assert load(broker, parse(TOKENS, f"{MASK} y = Gather<axis = 1>(kept, two)"))["pads"]
    results, runs = run(
        broker, *({"x": ones(1, n), "attention_mask": np.ones((1, n), np.int64)} for n in (2, 3, 4))
    )
    assert [result is not None for result in results] == [False, True, True] and runs == 2


def test_a_failed_proof_of_padding_leaves_the_rows_where_they_are(broker):
    body = "t = Transpose(x) twice = Concat<axis = 0>(two, one) y = Tile(t, twice)"
    assert "a multiple of the padded length" in load(broker, parse(TOKENS, body))["batching_refusal"]
    crowd = [{"x": n * ones(n, 3), "attention_mask": np.ones((n, 3), np.int64)} for n in (1, 2)]
    assert run(broker, *crowd)[1] == 1


def test_a_plain_rnn_is_not_given_the_lengths_of_its_sequences(broker):
    """For a length of 0, the runtime returns another row's state."""
    body = "w = Constant<value = float[1, 1, 1] {1}>() all, y = RNN<hidden_size = 1>(x, w, w, , lengths)"
    assert (
        "lengths from the request"
        in load(broker, parse("float[3, n, 1] x, int32[n] lengths", body))["batching_refusal"]
    )
