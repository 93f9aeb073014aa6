"""infermuxctl infer, with NumPy as the judge of .npy files."""

import io
import json
import subprocess

import numpy as np
import pytest
from ctl_support import PROGRAM, complaint, ctl, ctl_json
from infermux import _dtypes
from support import X, Y

NUMPYS = [name for name, element in _dtypes.BY_NAME.items() if element.is_in_numpy]
OTHERS = [name for name in _dtypes.BY_NAME if name not in [*NUMPYS, "string"]]


@pytest.fixture
def broker(harness, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return harness.broker


def echo(broker, model, array):
    """The output as it is saved, and as it is printed."""
    np.save("x.npy", array)
    assert ctl(broker, "infer", model, "x=x.npy", "--output", "y=y.npy").endswith("saved as y.npy\n")
    (output,) = ctl_json(broker, "infer", model, "x.npy")["outputs"]
    assert (output["dtype"], output["shape"]) == (model, list(array.shape))
    return np.load("y.npy"), output["data"]


def random_array(dtype, shape):
    raw = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (*shape, 16), np.uint8)
    return raw.view(dtype)[..., 0].copy()


@pytest.mark.parametrize("dtype", NUMPYS)
@pytest.mark.parametrize("layout", ["<C", ">F"])
def test_any_bits_of_any_type_in_any_order_come_back(broker, dtype, layout):
    array = random_array(dtype, (2, 3, 1, 5))
    given = array.byteswap().view(array.dtype.newbyteorder()) if layout[0] == ">" else array
    saved, printed = echo(broker, dtype, given.copy(layout[1]))
    assert (saved.dtype, saved.shape, saved.tobytes()) == (array.dtype, array.shape, array.tobytes())
    if array.dtype.kind == "c":
        np.testing.assert_array_equal(np.array(printed, array.real.dtype).view(dtype)[..., 0], array)
    else:
        np.testing.assert_array_equal(np.array(printed, dtype), array)


@pytest.mark.parametrize("dtype", OTHERS)
def test_every_value_of_a_type_that_numpy_lacks(broker, dtype):
    element = _dtypes.BY_NAME[dtype]
    codes = np.arange(2**element.bits + 1) % 2**element.bits
    array = codes.astype(f"u{element.dtype.itemsize}").view(element.dtype)
    saved, printed = echo(broker, dtype, array)
    assert saved.tobytes() == array.tobytes()
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.array(printed, np.float32), array.astype(np.float32))


@pytest.mark.parametrize("shape", [(), (0,), (10**12, 0), (1,) * 16])
def test_unusual_shapes(broker, shape):
    saved, _ = echo(broker, "int64", np.full(shape, 7))
    assert saved.shape == shape
    assert (saved.reshape(-1) == 7).all()


def test_strings(broker):
    words = np.array([["", 'a"\\\0\n'], ["é\x9b", "模型😀Ā"]])
    for given in [words, np.asfortranarray(words.astype(">U9")), np.char.encode(words)]:
        saved, printed = echo(broker, "string", given)
        assert saved.tolist() == printed == words.tolist()
    saved, printed = echo(broker, "string", np.array([b"\xff\x1b", b"ok"]))
    assert (saved.tolist(), printed) == ([b"\xff\x1b", b"ok"], ["\\xff\\x1b", "ok"])
    assert ctl(broker, "infer", "string", "x.npy") == 'y: string [2]\n["\\xff\\x1b", "ok"]\n'


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_versions_of_the_format_through_a_pipe(broker, version):
    data = io.BytesIO()
    np.lib.format.write_array(data, X, version)
    command = [PROGRAM, "--socket", broker.socket, "infer", "affine", "-", "--json"]
    answer = json.loads(subprocess.check_output(command, input=data.getvalue()))
    assert (answer["model_version"], answer["outputs"][0]["data"]) == (1, Y)
    assert answer["run_ns"] > 0


def test_people_get_short_numbers_and_the_edges_of_a_large_tensor(broker):
    np.save("x.npy", np.float32([[0.1, 2], [np.inf, 1e-7]]))
    assert (
        ctl(broker, "infer", "float32", "x.npy") == "y: float32 [2, 2]\n[[0.1, 2.0],\n [Infinity, 1e-07]]\n"
    )
    np.save("x.npy", np.arange(2000))
    assert ctl(broker, "infer", "int64", "x.npy").endswith("[0, 1, 2, ..., 1997, 1998, 1999]\n")


def test_all_outputs_are_saved_in_a_folder(broker):
    np.save("a=b.npy", np.array([7, 0, 0, 0, 0, 0]))
    np.save("x.npy", X[0])
    ctl(broker, "infer", "scripted", "x=x.npy", "directives=a=b.npy", "--save", "out")
    assert [np.load(f"out/{name}.npy").tolist() for name in ["value", "y", "filler"]] == [7, [0, 1, 2, 3], []]
    assert "No space" in complaint(broker, "infer", "scripted", "a=b.npy", "--output", "y=/dev/full")
    assert "'value', 'y', 'filler'" in complaint(broker, "infer", "scripted", "a=b.npy", "--output", "z")
    assert "'directives', 'x'" in complaint(broker, "infer", "scripted", "z=x.npy")
    assert "directives" in complaint(broker, "infer", "scripted", "x=x.npy")


@pytest.mark.parametrize(
    ("model", "array", "words"),
    [
        ("float32", np.zeros(1), "takes float32, not float64"),
        ("float32", np.zeros(1, np.longdouble), "takes float32, not NumPy's type 'f16'"),
        ("bfloat16", np.zeros(1, np.float16), "takes bfloat16, not float16"),
        ("int64", np.zeros(1, "M8[ns]"), "'<M8[ns]'"),
        ("int64", np.zeros(1, "i8,i8"), "structured"),
        ("int64", np.zeros((1,) * 17, np.int64), "at most 16 dimensions"),
        ("string", np.array(["a"], object), "pickled"),
        ("string", np.array(["\ud800"]), "UTF-8"),
    ],
)
def test_arrays_that_do_not_fit_are_explained(broker, model, array, words):
    np.save("x.npy", array)
    assert words in complaint(broker, "infer", model, "x.npy")


def test_damaged_files_are_explained(broker, tmp_path):
    path = tmp_path / "x.npy"
    np.savez("x.npz", X)
    assert "archive" in complaint(broker, "infer", "float32", "x.npz")
    assert "No such file" in complaint(broker, "infer", "float32", path)
    np.save(path, X)
    whole = path.read_bytes()
    for data, words in [
        (b"", "not a .npy file"),
        (whole[:40], "cut short"),
        (whole[:-1], "31 of the array's 32 bytes"),
        (whole.replace(b"\x01", b"\x04", 1), "version 4"),
        (whole.replace(b"(2, 4)", b"(2,-4)"), "shape is malformed"),
        (whole.replace(b"}", b" ", 1), "header is malformed"),
        (whole.replace(b"'shape': (2, 4),", b" " * 16), "lacks"),
        (whole.replace(b"(2, 4), }" + b" " * 19, b"(9223372036854775807, 4,), }"), "input 'x'"),
    ]:
        path.write_bytes(data)
        assert words in complaint(broker, "infer", "float32", path)
