"""Models as exporters write them: each gives the in-process results, or is refused with advice."""

import json
import re
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

import infermux
import numpy as np
import onnx
import pytest
from in_process import contents, one_thread_config, open_session, run_session
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as tensor
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

FLOAT, STRING = TensorProto.FLOAT, TensorProto.STRING
X, Y = (tensor(name, FLOAT, ["n"]) for name in "xy")


def model_of(nodes, inputs, outputs, weights=None, ir=8, opset=17, domains=()):
    weights = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=ir, opset_imports=opsets)


def floats(*values):
    return np.array(values, np.float32)


def texts(values):
    return np.array(values, object)


class Served:
    """One model, in a broker and in this process."""

    def __init__(self, client, path):
        self.client, self.name, self.session = client, path.stem, open_session(path)
        self.signature = client.describe(self.name)

    def infer(self, inputs, outputs=None):
        return self.client.infer(self.name, inputs, outputs)

    def check(self, inputs):
        outputs = self.infer(inputs)
        assert contents(outputs) == contents(run_session(self.session, inputs))
        return outputs


@pytest.fixture
def served(serve, tmp_path):
    """Takes a model or its path."""
    with ExitStack() as stack:

        def start(model):
            if not isinstance(model, Path):
                onnx.save(model, model := tmp_path / "model.onnx")
            broker = stack.enter_context(serve(config=one_thread_config(tmp_path, [model])))
            return Served(stack.enter_context(broker.connect()), model)

        yield start


# Strings


def doubler():
    nodes = [node("StringConcat", ["x", "x"], ["twice"]), node("Identity", ["x"], ["same"])]
    x, twice, same = (tensor(name, STRING, None) for name in ("x", "twice", "same"))
    return model_of(nodes, [x], [twice, same, x], ir=9, opset=20)


STRINGS = {
    "empty_strings": texts(["", "a", ""]),
    "no_strings": np.empty((0, 3), object),
    "scalar": texts("alone"),
    "non_ascii": texts([["é", "日本語"], ["🙂", "e\u0301"]]),
    "embedded_nul": texts(["a\0b", "\0", "end\0"]),
    "one_large": texts(["ab€" * 2_000_000]),
    "many": texts([str(number) for number in range(50_000)]),
}


@pytest.mark.parametrize("strings", STRINGS.values(), ids=STRINGS)
def test_strings(served, strings):
    outputs = served(doubler()).check({"x": strings})
    assert outputs["twice"].ravel().tolist() == [text + text for text in strings.flat]


def test_strings_of_one_shape_and_size_are_read_anew_each_time(served):
    model = served(doubler())
    for strings in ["ab", "c"], ["d", "ef"], ["gh", "i"]:
        model.check({"x": texts(strings)})


def test_bytes_that_are_not_utf8_pass_through(served):
    (same,) = served(doubler()).infer({"x": texts([b"\xff\xfe\0"])})["same"]
    assert same.encode(errors="surrogateescape") == b"\xff\xfe\0"


def test_the_data_may_decide_how_many_strings_there_are(served):
    nodes = [node("StringSplit", ["x"], ["words", "counts"])]
    outputs = [tensor("words", STRING, ["n", None]), tensor("counts", TensorProto.INT64, ["n"])]
    model = served(model_of(nodes, [tensor("x", STRING, ["n"])], outputs, ir=9, opset=20))
    assert model.check({"x": texts(["one two", "três"])})["words"].tolist() == [["one", "two"], ["três", ""]]
    assert model.check({"x": texts([""])})["words"].shape == (1, 0)


# scikit-learn

FLOWERS, SPECIES = load_iris(return_X_y=True)
FLOWERS = FLOWERS.astype(np.float32)
LABELS = {
    "integers": np.array([30, -5, 7])[SPECIES],
    "strings": np.array(["zebra", "élan", "Ant"])[SPECIES],
    "two_classes": SPECIES == 1,
}
CLASSIFIERS = {
    "linear": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "forest": lambda: RandomForestClassifier(5, random_state=0),
}


def check_classifier(model, inputs):
    """Compares the table and its keys with the runtime's own list of dictionaries."""
    outputs, expected = model.infer(inputs), run_session(model.session, inputs)
    assert list(outputs) == ["output_label", "output_probability", "output_probability.keys"]
    labels, table, keys = outputs.values()
    assert contents({"": labels}) == contents({"": expected["output_label"]})
    assert table.dtype == np.float32
    assert [dict(zip(keys.tolist(), row, strict=True)) for row in table.tolist()] == expected[
        "output_probability"
    ]
    return outputs


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("classifier", CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_a_classifier_gives_a_table_like_predict_proba(served, classifier, labels):
    fitted = classifier().fit(FLOWERS, labels)
    model = served(to_onnx(fitted, FLOWERS[:1]))
    for rows in FLOWERS, FLOWERS[:1]:
        outputs = check_classifier(model, {"X": rows})
        assert outputs["output_label"].tolist() == fitted.predict(rows).tolist()
        assert outputs["output_probability.keys"].tolist() == fitted.classes_.tolist()
        np.testing.assert_allclose(outputs["output_probability"], fitted.predict_proba(rows), atol=1e-5)


@pytest.fixture(params=["integers", "strings"])
def classifier(served, request):
    return served(to_onnx(LogisticRegression(max_iter=500).fit(FLOWERS, LABELS[request.param]), FLOWERS[:1]))


def test_a_classifier_of_no_rows_has_no_keys(classifier):
    outputs = check_classifier(classifier, {"X": FLOWERS[:0]})
    assert [output.shape for output in outputs.values()] == [(0,), (0, 0), (0,)]


def test_a_classifier_gives_any_choice_of_its_outputs(classifier):
    everything = check_classifier(classifier, {"X": FLOWERS})
    for names in [*permutations(everything, 1), *permutations(everything, 2)]:
        outputs = classifier.infer({"X": FLOWERS}, names)
        assert contents(outputs) == contents({name: everything[name] for name in names})


def test_a_classifier_describes_its_table_and_keys(classifier):
    label, table, keys = classifier.signature.outputs.values()
    assert (table.dtype, table.shape) == ("float32", (None, None))
    assert (keys.dtype, keys.shape) == (label.dtype, (None,))


def test_a_classifier_without_zipmap_gives_plain_tensors(served):
    fitted = LogisticRegression(max_iter=500).fit(FLOWERS, LABELS["strings"])
    served(to_onnx(fitted, FLOWERS[:1], options={"zipmap": False})).check({"X": FLOWERS})


@pytest.mark.parametrize(
    "regressor", [LinearRegression(), RandomForestRegressor(5, random_state=0)], ids=["linear", "forest"]
)
@pytest.mark.parametrize("targets", [FLOWERS[:, 3], FLOWERS[:, 2:]], ids=["one_target", "two_targets"])
def test_a_regressor(served, regressor, targets):
    rows = FLOWERS[:, :2].copy()
    model = served(to_onnx(regressor.fit(rows, targets), rows[:1]))
    predictions = model.check({"X": rows})["variable"]
    np.testing.assert_allclose(predictions.reshape(targets.shape), regressor.predict(rows), atol=1e-4)


def text_pipeline(locale):
    reviews = ["good film", "great good acting", "bad film", "awful bad plot"]
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(reviews, ["yes", "yes", "no", "no"])
    types = [("text", StringTensorType([None, 1]))]
    return to_onnx(fitted, initial_types=types, options={TfidfVectorizer: {"locale": locale}})


def test_a_text_pipeline(served):
    model = served(text_pipeline("C.UTF-8"))
    outputs = check_classifier(model, {"text": texts([["Great film"], ["AWFUL café"], [""]])})
    assert outputs["output_label"].tolist()[:2] == ["yes", "no"]


def test_a_pipeline_of_mixed_columns(served):
    columns = ColumnTransformer([("town", OneHotEncoder(), [0]), ("age", StandardScaler(), [1])])
    rows = texts([["Zürich", 20.0], ["Oslo", 30.0], ["Zürich", 50.0], ["Lima", 60.0]])
    fitted = make_pipeline(columns, LogisticRegression()).fit(rows, [0, 0, 1, 1])
    types = [("town", StringTensorType([None, 1])), ("age", FloatTensorType([None, 1]))]
    inputs = {"town": rows[:, :1], "age": rows[:, 1:].astype(np.float32)}
    outputs = check_classifier(served(to_onnx(fitted, initial_types=types)), inputs)
    np.testing.assert_allclose(outputs["output_probability"], fitted.predict_proba(rows), atol=1e-5)


# Inputs that may be left out


def optional(value):
    return helper.make_value_info(value.name, helper.make_optional_type_proto(value.type))


def test_an_optional_input(served):
    add = [node("OptionalGetElement", ["bias"], ["given"]), node("Add", ["x", "given"], ["y1"])]
    branches = {
        "then_branch": helper.make_graph(add, "with", [], [tensor("y1", FLOAT, ["n"])]),
        "else_branch": helper.make_graph(
            [node("Neg", ["x"], ["y2"])], "without", [], [tensor("y2", FLOAT, ["n"])]
        ),
    }
    nodes = [node("OptionalHasElement", ["bias"], ["has"]), node("If", ["has"], ["y"], **branches)]
    model = served(model_of(nodes, [optional(tensor("bias", FLOAT, ["n"])), X], [Y]))
    assert model.signature.inputs["bias"] == infermux.TensorSpec("bias", "float32", ("n",), optional=True)
    for _ in range(2):
        assert model.check({"x": floats(1, 2), "bias": floats(10, 20)})["y"].tolist() == [11, 22]
        assert model.check({"x": floats(1, 2)})["y"].tolist() == [-1, -2]
    with pytest.raises(infermux.InvalidArgumentError, match="input 'x' is missing"):
        model.infer({"bias": floats(1)})


def test_an_input_with_a_default(served):
    inputs = [X, tensor("scale", FLOAT, [1])]
    model = served(model_of([node("Mul", ["x", "scale"], ["y"])], inputs, [Y], {"scale": floats(2)}))
    assert [spec.optional for spec in model.signature.inputs.values()] == [False, True]
    for _ in range(2):
        assert model.check({"x": floats(1, 2)})["y"].tolist() == [2, 4]
        assert model.check({"x": floats(1, 2), "scale": floats(5)})["y"].tolist() == [5, 10]


def test_a_default_may_be_replaced_by_another_shape(served):
    model = served(model_of([node("Neg", ["x"], ["y"])], [X], [Y], {"x": floats(1, 2)}))
    assert model.check({})["y"].tolist() == [-1, -2]
    assert model.check({"x": floats(1, 2, 3)})["y"].tolist() == [-1, -2, -3]


def sum_of_many_weights(ir):
    weights = {f"weight{index}": floats(index) for index in range(300)}
    inputs = [*(tensor(name, FLOAT, [1]) for name in weights), X]
    return model_of([node("Sum", ["x", *weights], ["y"])], inputs, [Y], weights, ir=ir, opset=8)


def test_more_weights_listed_as_inputs_than_a_model_may_have(served):
    model = served(sum_of_many_weights(ir=8))
    assert list(model.signature.inputs) == ["x", *(f"weight{index}" for index in range(255))]
    assert model.check({"x": floats(0)})["y"] == sum(range(300))
    assert model.check({"x": floats(0), "weight254": floats(0)})["y"] == sum(range(300)) - 254
    with pytest.raises(infermux.NotFoundError, match="unknown input 'weight255'"):
        model.infer({"x": floats(0), "weight255": floats(0)})


def test_weights_that_an_old_format_had_to_list_are_not_inputs(served):
    model = served(sum_of_many_weights(ir=3))
    assert list(model.signature.inputs) == ["x"]
    assert model.check({"x": floats(0)})["y"] == sum(range(300))


# Files

RAMP = np.arange(2000, dtype=np.float32)


def save_with_external_weights(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    nodes = [node("Mul", ["x", "slope"], ["scaled"]), node("Add", ["scaled", "offset"], ["y"])]
    model = model_of(nodes, [X], [tensor("y", FLOAT, [RAMP.size])], {"slope": RAMP, "offset": -RAMP})
    onnx.save(model, path, save_as_external_data=True, **{"location": "weights.data", **options})
    assert path.stat().st_size < RAMP.nbytes
    return path


def check_ramp(model):
    assert model.check({"x": floats(3)})["y"].tolist() == (2 * RAMP).tolist()


@pytest.mark.parametrize("one_file", [True, False], ids=["one_file", "a_file_each"])
def test_external_weights(served, tmp_path, one_file):
    check_ramp(
        served(save_with_external_weights(tmp_path / "export/model.onnx", all_tensors_to_one_file=one_file))
    )


def test_external_weights_through_links_as_in_hugging_faces_cache(served, tmp_path):
    path = save_with_external_weights(tmp_path / "snapshots/abc/onnx/model.onnx")
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        file.rename(tmp_path / f"blobs/{number}")
        file.symlink_to(f"../../../blobs/{number}")
    check_ramp(served(path))


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_paths_with_spaces_and_accents(serve, served, tmp_path, monkeypatch, locale):
    monkeypatch.setenv("LC_ALL", locale)
    monkeypatch.chdir(tmp_path)
    relative = "mes modèles/été 日本.onnx"
    path = save_with_external_weights(tmp_path / relative, location="poids é.data")
    check_ramp(served(path))
    with serve(relative) as broker, broker.connect() as client:
        assert client.models() == ["été 日本"]
        check_ramp(Served(client, path))


@pytest.mark.parametrize("shape", [(), (1,), (2,), (1, 1), (3, 1)])
def test_a_declared_scalar_takes_any_shape(served, shape):
    model = served(model_of([node("Div", ["x", "rate"], ["y"])], [X, tensor("rate", FLOAT, [])], [Y]))
    model.check({"x": floats(8, 32), "rate": np.full(shape, 16, np.float32)})
    with pytest.raises(infermux.InvalidArgumentError, match=r"input 'x': .*expected rank 1"):
        model.infer({"x": np.ones((1, 2), np.float32), "rate": np.float32(1)})


def test_a_plugins_scalar_takes_no_other_shape(serve, build, tmp_path):
    config = tmp_path / "broker.yaml"
    config.write_text(
        json.dumps({"models": [{"path": f"{build}/tests/plugins/echo.so", "options": {"rank": 0}}]})
    )
    with serve(config=config) as broker, broker.connect() as client:
        assert client.infer("echo", {"x": np.float32(3)})["y"] == 3
        with pytest.raises(infermux.InvalidArgumentError, match=r"input 'x': .*expected rank 0"):
            client.infer("echo", {"x": floats()})


# What is refused

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 90387606\n"


def unary(operator, x=X, y=Y, **options):
    domain = options.pop("domain", "")
    return model_of([node(operator, [x.name], [y.name], domain=domain)], [x], [y], **options)


def test_an_output_that_cannot_be_served_leaves_the_others(serve, tmp_path):
    names = [f"y{index}" for index in range(258)]
    nodes = [node("Optional", ["x"], ["z"]), *(node("Neg", ["x"], [name]) for name in names)]
    outputs = [optional(tensor("z", FLOAT, ["n"])), *(tensor(name, FLOAT, ["n"]) for name in names)]
    onnx.save(model_of(nodes, [X], outputs), path := tmp_path / "some.onnx")
    with serve(path) as broker, broker.connect() as client:
        expected = dict.fromkeys(names[:256], floats(-1, -2))
        assert contents(client.infer("some", {"x": floats(1, 2)})) == contents(expected)
        with pytest.raises(infermux.Error, match="'z'"):
            client.infer("some", {"x": floats(1)}, ["z"])
    assert re.search("without 3 of its outputs, starting with output 'z': .* an optional output", broker.log)


def dictionary_vectorizer():
    features = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    return to_onnx(DictVectorizer().fit([{"a": 1.0, "b": 2.0}]), initial_types=[("features", features)])


def sparse_product():
    nodes = [node("SparseToDenseMatMul", ["x", "dense"], ["y"], domain="com.microsoft")]
    inputs = [helper.make_sparse_tensor_value_info("x", FLOAT, [2, 2]), tensor("dense", FLOAT, [2, 2])]
    return model_of(nodes, inputs, [tensor("y", FLOAT, [2, 2])], domains=["com.microsoft"])


def bfloat16_sum():
    x, y = (tensor(name, TensorProto.BFLOAT16, [2]) for name in "xy")
    return model_of([node("Add", ["x", "x"], ["y"])], [x], [y])


REFUSED_MODELS = {
    "map_input": (dictionary_vectorizer(), "input 'features': .* a map; .* leaving out any DictVectorizer$"),
    "sparse_input": (sparse_product(), "input 'x': .* sparse .*; export a dense tensor in its place$"),
    "optional_output": (
        unary("Optional", y=optional(Y)),
        "output 'y': .* optional output; .*OptionalGetElement$",
    ),
    "newer_ir": (
        unary("Neg", ir=99),
        r"newer .* opset 17 .* --onnxruntime.* 99, max supported IR version: \d+$",
    ),
    "newer_opset": (
        unary("Neg", opset=99),
        r"newer .* opset 17 .* --onnxruntime.* Opset 99 .* till opset \d+\.$",
    ),
    "older_opset": (unary("Neg", ir=3, opset=5), r"no CPU kernel .* opset 17.* Neg\(1\) node with name ''$"),
    "no_kernel": (bfloat16_sum(), r"no CPU kernel .* float32 .* Add\(14\) node with name ''$"),
    "unknown_operator": (
        unary("Imaginary"),
        "unknown; .* standard ones.* Imaginary with domain_version of 17$",
    ),
    "custom_operator": (
        unary("Tokenize", domain="ai.onnx.contrib", domains=["ai.onnx.contrib"]),
        "custom operator; .* custom_operators.* ai.onnx.contrib:Tokenize.* is not a registered function/op$",
    ),
    "undeclared_domain": (
        unary("Tokenize", domain="ours"),
        "custom operator; .* custom_operators.* domain 'ours'$",
    ),
    "missing_locale": (text_pipeline("xx_XX.UTF-8"), "locale .* export it for C.UTF-8.* name:xx_XX.UTF-8$"),
    "malformed": (
        unary("Neg", y=tensor("y", STRING, ["n"])),
        r"cannot load it: Type Error: .*\(tensor\(float\)\)\.$",
    ),
    "too_many_dimensions": (
        unary("Neg", *(tensor(name, FLOAT, [1] * 17) for name in "xy")),
        "input 'x': rank 17 is above the limit of 16; .*Reshape",
    ),
}


@pytest.fixture
def deep_path(tmp_path):
    """So long that a message that quoted it would have no room for the reason."""
    folder = tmp_path.joinpath(*["a long folder name " * 10] * 3)
    folder.mkdir(parents=True)
    return folder / "refused.onnx"


def assert_refused(serve, path, pattern):
    with pytest.raises(
        infermux.UnavailableError, match=f"^infermuxd: model 'refused': .*{pattern}"
    ) as refusal:
        serve(path).stop()
    assert not re.search(r"\.(cc|h):\d|::|\\x|\n", str(refusal.value))


@pytest.mark.parametrize(("model", "pattern"), REFUSED_MODELS.values(), ids=REFUSED_MODELS)
def test_a_model_is_refused_with_the_reason_and_the_way_round(serve, deep_path, model, pattern):
    onnx.save(model, deep_path)
    assert_refused(serve, deep_path, pattern)


@pytest.mark.parametrize(
    "content",
    [LFS_POINTER.encode(), b"", unary("Neg").SerializeToString()[:30]],
    ids=["git_lfs_pointer", "empty", "truncated"],
)
def test_a_file_that_is_no_model_is_refused(serve, deep_path, content):
    deep_path.write_bytes(content)
    assert_refused(serve, deep_path, "not an ONNX file, or not a whole one; .*'git lfs pull'")


def test_missing_external_weights_are_refused(serve, deep_path):
    save_with_external_weights(deep_path).with_name("weights.data").unlink()
    assert_refused(serve, deep_path, r"weights is missing; put that in the folder .*\"weights.data\"$")


def test_external_weights_that_are_a_git_lfs_pointer_are_refused(serve, deep_path):
    save_with_external_weights(deep_path).with_name("weights.data").write_text(LFS_POINTER)
    assert_refused(serve, deep_path, r"weights is too short; .*'git lfs pull'.* can not be read in full\.$")


def test_external_weights_outside_the_models_folder_are_refused(serve, deep_path, tmp_path):
    weights = save_with_external_weights(deep_path).with_name("weights.data")
    weights.symlink_to(weights.rename(tmp_path / "elsewhere"))
    assert_refused(
        serve, deep_path, 'weights lies outside its folder; move or copy .*escapes .*"weights.data"$'
    )


# Failures while running


@pytest.mark.parametrize(
    ("operator", "weight", "pattern"),
    [
        ("Reshape", np.array([5]), r"Message: \S*size .* Input shape:\{3\}, requested shape:\{5\}$"),
        ("MatMul", np.ones((2, 2), np.float32), "Message: MatMul dimension mismatch$"),
        ("Add", floats(1, 2), r"Message: axis == 1 .* 2 by 3$"),
    ],
    ids=["Reshape", "MatMul", "Add"],
)
def test_a_failed_run_gives_its_reason_without_the_runtimes_source(served, operator, weight, pattern):
    nodes = [node(operator, ["x", "weight"], ["y"])]
    model = served(model_of(nodes, [X], [tensor("y", FLOAT, None)], {"weight": weight}))
    with pytest.raises(infermux.ExecutionFailedError, match=pattern):
        model.infer({"x": floats(1, 2, 3)})
