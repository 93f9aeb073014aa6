"""Models that run in-process, however odd their signatures, run in a broker too."""

import subprocess

import infermux
import numpy as np
import pytest
from in_process import contents, open_session, pack_sequences, run_session
from onnx_files import save, write_config


@pytest.fixture
def check(serve, tmp_path):
    """Serves a graph, and compares each of the requests with ONNX Runtime in this process."""

    def check(graph, *requests, **options):
        session = open_session(path := save(tmp_path / "m.onnx", graph, **options))
        with serve(path) as broker, broker.connect() as client:
            for inputs in requests:
                expected = contents(pack_sequences(run_session(session, inputs)))
                assert contents(client.infer("m", pack_sequences(inputs))) == expected

    return check


def ones(*shape):
    return np.ones(shape, "f")


FALSE_SHAPES = {
    "scalar_in": ("(float x) => (float y) { y = Neg(x) }", ones(), ones(1), ones(), ones(2, 3)),
    "reused_name": (
        "(float[n, m] x) => (float[n, m] y) { y = Transpose(x) }",
        ones(2, 2),
        ones(2, 3),
        ones(1, 6),
    ),
    "one_name_twice": ("(float[n, n] x) => (float[n, n] y) { y = Neg(x) }", ones(2, 2), ones(2, 3)),
    "fixed_size": ("(float[n] x) => (float[1] y) { y = Neg(x) }", ones(1), ones(3), ones(0)),
    "huge_size": ("(float[n] x) => (float[4000000000] y) { y = Neg(x) }", ones(3)),
}


@pytest.mark.parametrize("case", FALSE_SHAPES.values(), ids=FALSE_SHAPES)
def test_a_false_declared_shape_is_not_believed(check, case):
    check(case[0], *({"x": x} for x in case[1:]))


def test_spelled_out_layer_norms_in_float16(check):
    layer = """m{0} = ReduceMean<axes = [-1]>({1}) c{0} = Sub({1}, m{0}) s{0} = Pow(c{0}, two)
        v{0} = ReduceMean<axes = [-1]>(s{0}) e{0} = Add(v{0}, tiny) r{0} = Sqrt(e{0}) u{0} = Div(c{0}, r{0})
        g{0} = Mul(u{0}, gain{0}) y{0} = Add(g{0}, bias{0}) """
    weights = {"two": np.float16(2), "tiny": np.float16(1e-3)}
    weights |= {
        f"{name}{index}": np.full(4, index + 0.5, "float16") for name in ("gain", "bias") for index in (1, 2)
    }
    graph = f"(float16[n, 4] x) => (float16[n, 4] y2) {{ {layer.format(1, 'x')} {layer.format(2, 'y1')} }}"
    check(graph, {"x": np.float16([[1, 1, 3, 3]])}, weights=weights, opset=14)


def wide(names):
    inputs = ", ".join(f"float[n, 1] {name}" for name in names)
    return f"({inputs}) => (float[n, m] y) {{ y = Concat<axis = 1>({', '.join(names)}) }}"


def test_thousands_of_inputs_in_any_order(check):
    names = [f"c{index}" for index in range(4096)]
    inputs = {name: np.float32([[index]]) for index, name in enumerate(names)}
    check(wide(names), inputs, dict(reversed(inputs.items())))


def test_the_benchmark_refuses_more_inputs_than_it_has_room_for(build, tmp_path):
    path = save(tmp_path / "m.onnx", wide([f"c{index}" for index in range(300)]))
    done = subprocess.run([build / "bin/infermux-bench", path], capture_output=True, text=True, check=False)
    assert done.returncode > 0 and "300 inputs, and the benchmark takes at most 256" in done.stderr


def test_inputs_whose_names_fill_a_request_are_refused_with_the_reason(serve, tmp_path):
    names = [f"{'long' * 50}{index}" for index in range(1000)]
    with serve(save(tmp_path / "m.onnx", wide(names))) as broker, broker.connect() as client:
        with pytest.raises(infermux.InvalidArgumentError, match="shorten the names"):
            client.infer("m", dict.fromkeys(names, ones(1, 1)))
        assert client.models() == ["m"]


APPEND = "(seq({0}[]) s, {0}[] x) => (seq({0}[]) t) {{ t = SequenceInsert(s, x) }}"


def test_sequences_of_tensors_of_any_shapes(check):
    check(
        APPEND.format("float"),
        {"s": [ones(2, 3), ones(0), 2 * ones(1)], "x": ones(1, 2, 1)},
        {"s": [ones(1)], "x": ones()},
    )


def test_sequences_of_strings(serve, tmp_path):
    words = np.array([["a", "é"], ["", "three"]], object)
    with serve(save(tmp_path / "m.onnx", APPEND.format("string"))) as broker, broker.connect() as client:
        outputs = client.infer("m", pack_sequences({"s": [words, words[0]], "x": words[1]}))
    assert contents(outputs) == contents(pack_sequences({"t": [words, words[0], words[1]]}))


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([[2], [2]], "need more"),
        ([[2]], "more elements"),
        ([[-3]], "-3"),
        (np.zeros((0, 1), int), "1 to"),
        ([[1] * 17], "rank"),
    ],
)
def test_shapes_that_do_not_fit_a_sequence_are_refused(serve, tmp_path, shapes, words):
    path = save(tmp_path / "m.onnx", "(seq(float[]) s) => (int64 n) { n = SequenceLength(s) }")
    with serve(path) as broker, broker.connect() as client:
        with pytest.raises(infermux.InvalidArgumentError, match=f"input 's': .*{words}"):
            client.infer("m", {"s": ones(3), "s.shapes": shapes})
        assert client.infer("m", {"s": ones(3), "s.shapes": [[1], [2]]})["n"] == 2


NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"


def test_metadata_arrives_whole(serve, tmp_path):
    metadata = {"labels": 'héron\n"otter"', "": "", "alphabet": "字" * 200_000}
    paths = save(tmp_path / "m.onnx", NEGATE, metadata=metadata), save(tmp_path / "bare.onnx", NEGATE)
    with serve(*paths) as broker, broker.connect() as client:
        assert (client.describe("m").metadata, client.describe("bare").metadata) == (metadata, {})


@pytest.mark.parametrize("provider", ["cpu", "Azure", "AzureExecutionProvider"])
def test_any_provider_of_the_runtimes_can_be_named(serve, tmp_path, provider):
    """This one takes only operators of its own, so the model runs on the CPU."""
    config = write_config(
        tmp_path, [{"path": save(tmp_path / "m.onnx", NEGATE), "options": {"provider": provider}}]
    )
    with serve(config=config) as broker, broker.connect() as client:
        assert client.infer("m", {"x": [1]})["y"] == -1
        assert infermux.report("models", broker.socket)[0]["provider"] == provider


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"provider": "openvino"}, "has no 'openvino', expected .*CPU; see --onnxruntime"),
        ({"provider/x": 1}, "needs a provider"),
    ],
)
def test_a_provider_that_the_runtime_lacks_is_refused(serve, tmp_path, options, words):
    config = write_config(tmp_path, [{"path": save(tmp_path / "m.onnx", NEGATE), "options": options}])
    with pytest.raises(infermux.UnavailableError, match=words):
        serve(config=config).stop()
