"""What may be passed as an input."""

import array
from collections import UserList, deque

import infermux
import ml_dtypes
import numpy as np
import pytest
import torch
from infermux import _dtypes
from support import X, echo, run_script

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
NUMBERS = [name for name in _dtypes.BY_NAME if name != "string"]


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class UnversionedDlpack(OnlyDlpack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("returns", ["copies", "views"])
def test_every_type_comes_back_unchanged(client, name, returns):
    element = _dtypes.BY_NAME[name]
    limit = 2 if name == "bool" else 1 << min(element.bits, 8)
    data = np.random.default_rng(0).integers(0, limit, 15 * element.dtype.itemsize, np.uint8)
    x = data.view(element.dtype).reshape(5, 3).T
    y = echo(client, name, x, returns=returns)
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_narrow_types_are_packed_low_bits_first():
    packed = _dtypes.encode(np.array([1, -2, 3], ml_dtypes.int4), _dtypes.BY_NAME["int4"])
    assert packed.view_bytes().tolist() == [0xE1, 0x03]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(CUBE),
        CUBE.transpose(1, 2, 0),
        CUBE[::-1, ::2, 1:],
        np.broadcast_to(CUBE[0, 0], (5, 4)),
        CUBE.astype(">f4"),
        CUBE.astype(">f8").T,
        np.frombuffer(b"\0" + CUBE.tobytes(), np.float32, offset=1),
        CUBE.view(type("Subclass", (np.ndarray,), {})),
        np.ma.masked_array(CUBE),
    ],
)
def test_any_layout(client, x):
    assert echo(client, "float32", x).tolist() == x.tolist()


def test_a_strided_array_that_fills_the_arena_waits_for_room(harness):
    x = np.arange(400 << 10, dtype=np.float32)[::2]
    with harness.broker.connect(class_name="small") as client:
        assert all(np.array_equal(outputs["y"], x) for outputs in client.map("float32", [{"x": x}] * 6))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("float32", [[1, 2.5]], [[1, 2.5]]),
        ("float32", (X[0], X[1]), X),
        ("float32", 3, 3),
        ("float32", np.float64(0.1), np.float32(0.1)),
        ("float32", [np.inf, -np.inf, np.nan, 1e-60], [np.inf, -np.inf, np.nan, 0]),
        ("float32", [1 << 24, -(1 << 62)], [1 << 24, -(1 << 62)]),
        ("float32", np.array([255], np.uint8), [255]),
        ("float32", [True], [1]),
        ("float32", np.array([1, 2.5], object), [1, 2.5]),
        ("float32", np.array([1.5], ml_dtypes.bfloat16), [1.5]),
        ("float32", array.array("f", [1, 2]), [1, 2]),
        ("float32", memoryview(CUBE[:, ::2]), CUBE[:, ::2]),
        ("float32", OnlyDlpack(CUBE[::-1, :, ::2]), CUBE[::-1, :, ::2]),
        ("float32", UnversionedDlpack(CUBE.T), CUBE.T),
        ("float32", OnlyDlpack(CUBE[:0]), CUBE[:0]),
        ("float32", torch.tensor(CUBE).permute(2, 0, 1), CUBE.transpose(2, 0, 1)),
        ("float32", torch.tensor([1.0], requires_grad=True) * 2, [2]),
        ("float32", torch.tensor([1.5, 0, 2.5], dtype=torch.bfloat16)[::2], [1.5, 2.5]),
        ("bfloat16", torch.tensor(1.5, dtype=torch.bfloat16, requires_grad=True), 1.5),
        ("float8_e5m2", torch.tensor([1.5]).to(torch.float8_e5m2), [1.5]),
        ("bfloat16", [1.5, 256], [1.5, 256]),
        ("complex64", torch.tensor([1 + 2j]).conj(), [1 - 2j]),
        ("complex64", [1, 2], [1, 2]),
        ("int64", np.array([-5], np.int8), [-5]),
        ("int64", np.array([5], np.longlong), [5]),
        ("int64", range(3), [0, 1, 2]),
        ("int64", torch.tensor([True, False]), [1, 0]),
        ("int64", [], []),
        ("int8", [-128, 127], [-128, 127]),
        ("int4", [-8, 7], [-8, 7]),
        ("uint64", [0, (1 << 64) - 1], [0, (1 << 64) - 1]),
        ("uint64", deque([0, 1 << 63]), [0, 1 << 63]),
        ("uint8", b"\0\xff", [0, 255]),
        ("uint8", bytearray(b"ab"), [97, 98]),
        ("bool", True, True),
    ],
)
def test_what_keeps_its_meaning_is_converted(client, name, value, expected):
    expected = np.array(expected, _dtypes.BY_NAME[name].dtype)
    np.testing.assert_array_equal(echo(client, name, value), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("int64", np.ones(2, np.float32), "float32 to int64"),
        ("int64", [1.0], "float64 to int64"),
        ("int64", torch.ones(1, dtype=torch.bfloat16), "bfloat16 to int64"),
        ("int64", np.array([1 << 63], np.uint64), "uint64 to int64: 9223372036854775808 is out of range"),
        ("int64", [1 << 70], f"int to int64: {1 << 70} is out of range"),
        ("uint64", [-1, 1 << 63], "int to uint64"),
        ("int32", [1 << 31], "int64 to int32: 2147483648 is out of range"),
        ("uint8", [3, -1], "int64 to uint8: -1 is out of range"),
        ("int4", [8], "int64 to int4: 8 is out of range"),
        ("bool", [0, 1], "int64 to bool"),
        ("bool", 1.0, "float64 to bool"),
        ("float32", [1j], "complex128 to float32"),
        ("float32", [1, 1e39], "float64 to float32: 1e\\+39 is out of range"),
        ("float16", np.float32(70000), "float32 to float16: 70000.0 is out of range"),
        ("float8_e4m3fn", [np.inf], "float64 to float8_e4m3fn: inf is out of range"),
        ("float4_e2m1fn", [100.0], "float64 to float4_e2m1fn: 100.0 is out of range"),
        ("float32", [(1 << 24) + 1], "int64 to float32: 16777217 would be rounded"),
        ("float64", [(1 << 53) + 1], "int64 to float64: 9007199254740993 would be rounded"),
        ("float64", [(1 << 63) - 1], "int64 to float64"),
        ("float16", np.array([-(1 << 31)], np.int32), "int32 to float16"),
        ("bfloat16", [257], "int64 to bfloat16: 257 would be rounded"),
        ("float32", ["1.5"], "string to float32"),
        ("float32", [1, None], "NoneType to float32"),
        ("float32", [[1], [1, 2]], "list to float32"),
        ("float32", {"a": 1}, "dict to float32"),
        ("int64", np.array(["2020"], "datetime64[Y]"), "datetime64.* to int64"),
        ("float32", np.ma.masked_array([1.0], [True]), "masked"),
        ("float32", [[np.ma.masked_array([1.0, 2.0], [False, True])]], "masked"),
        ("float32", deque([1.0, np.ma.masked]), "masked"),
        ("float32", [torch.ones(1, requires_grad=True)], "list to float32.*detach"),
        ("string", UserList(["a", 1]), "int to string"),
        ("float32", torch.eye(2).to_sparse(), "Tensor to float32"),
        ("float32", torch.empty(1, device="meta"), "Tensor to float32"),
        ("string", np.ones(1), "float64 to string"),
        ("string", ["a", 1], "int to string"),
        ("string", ["\ud800"], "UTF-8"),
    ],
)
def test_what_would_change_its_meaning_is_refused(client, name, value, words):
    with pytest.raises(infermux.ConversionError, match=f"model '{name}': input 'x': .*{words}"):
        echo(client, name, value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("één", "één"),
        (b"bytes", "bytes"),
        (deque(["a\0"]), ["a\0"]),
        ([["", "a\0"], [b"b", "😀"]], [["", "a\0"], ["b", "😀"]]),
        (np.array([["a", "bc"], ["d", "e"]]).T, [["a", "d"], ["bc", "e"]]),
        (np.array([b"a", b"bc"]), ["a", "bc"]),
        (np.array(["a"], np.dtypes.StringDType()), ["a"]),
        ([b"\xff", "\udcff"], ["\udcff", "\udcff"]),
        ([], []),
    ],
)
def test_strings(client, value, expected):
    y = echo(client, "string", value)
    assert (y.dtype, y.tolist()) == (object, expected)


def test_without_ml_dtypes(harness):
    source = """
import sys
sys.modules["ml_dtypes"] = None
import infermux
try:
    infermux.connect(sys.argv[1]).infer("bfloat16", {"x": [1.5]})
except infermux.UnsupportedError as error:
    print(error)
"""
    assert "no bfloat16; install" in run_script(source, harness.broker.socket)
