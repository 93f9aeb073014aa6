"""JSON numbers are exact in both directions."""

import json
from decimal import Decimal

import numpy as np
import pytest
from gateway_support import inference, tensor

RANDOM = np.random.default_rng(0)


def written(gateway, datatype, values):
    return gateway.ask(
        inference(
            datatype, {"inputs": [tensor(datatype, [values.size], size=values.nbytes)]}, values.tobytes()
        )
    )


def read(gateway, datatype, texts):
    document = {
        "inputs": [tensor(datatype, [len(texts)], "DATA")],
        "parameters": {"binary_data_output": True},
    }
    return gateway.ask(
        inference(datatype, json.dumps(document).replace('"DATA"', f"[{','.join(texts)}]").encode())
    )


def bits_of(datatype):
    if datatype in ("FP16", "BF16"):
        bits = np.arange(1 << 16, dtype=np.uint16)
        wide = (
            bits.view(np.float16) if datatype == "FP16" else (bits.astype(np.uint32) << 16).view(np.float32)
        )
        return bits[np.isfinite(wide)], wide[np.isfinite(wide)].astype(np.float32)
    kind, word, fraction = (np.float32, np.uint32, 23) if datatype == "FP32" else (np.float64, np.uint64, 52)
    edges = np.arange(2 * np.finfo(kind).maxexp, dtype=word) << word(fraction)
    drawn = RANDOM.integers(0, np.iinfo(word).max, 20000, word)
    ordinary = RANDOM.normal(size=20000).round(3).astype(kind).view(word)
    bits = np.concatenate([edges, edges + word(1), edges - word(1), drawn, ordinary])
    bits = bits[np.isfinite(bits.view(kind))]
    return bits, bits.view(kind)


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_floats_come_back_bit_for_bit(gateway, datatype):
    bits, values = bits_of(datatype)
    answer = written(gateway, datatype, bits)
    assert np.array(answer.data, values.dtype).tobytes() == values.tobytes()
    own_texts = json.loads(answer.body, parse_float=str)["outputs"][0]["data"]
    assert read(gateway, datatype, own_texts).binary == bits.tobytes()
    assert read(gateway, datatype, list(map(repr, values.tolist()))).binary == bits.tobytes()


def test_floats_are_written_briefly(gateway):
    values = np.array([0.1, -0.0, 1, 1e-5, 1234.5, 3.4028235e38, 1e-45, 16777216], np.float32)
    assert (
        b"[0.1,-0.0,1.0,1.0e-5,1234.5,3.4028235e38,1.0e-45,16777216.0]"
        in written(gateway, "FP32", values).body
    )


def test_what_lies_beside_a_tie_is_rounded_once(gateway):
    low = RANDOM.integers(0x30000000, 0x50000000, 1000, np.uint32)
    ties = (low.view(np.float32).astype(np.float64) + (low + 1).view(np.float32)) / 2
    for nudge, expected in ("1.00000000000000000000001", low + 1), ("0.99999999999999999999999", low):
        assert (
            read(gateway, "FP32", [str(Decimal(tie) * Decimal(nudge)) for tie in ties]).binary
            == expected.tobytes()
        )
    assert read(gateway, "FP32", [str(Decimal(tie)) for tie in ties]).binary == (low + low % 2).tobytes()


def test_halves_are_rounded_as_by_numpy(gateway):
    values = np.concatenate(
        [RANDOM.normal(size=2000) * 10.0 ** RANDOM.integers(-9, 4, 2000), [2049, 2051, 65519]]
    )
    assert (
        read(gateway, "FP16", list(map(repr, values.tolist()))).binary == values.astype(np.float16).tobytes()
    )


@pytest.mark.parametrize("datatype", ["FP16", "BF16", "FP32", "FP64"])
def test_what_is_not_finite_is_taken_in_both_spellings_and_quoted(gateway, datatype):
    words = ["NaN", "Infinity", "-Infinity"]
    binary = read(gateway, datatype, words + [f'"{word}"' for word in words]).binary
    assert written(gateway, datatype, np.frombuffer(binary, f"V{len(binary) // 6}")).data == words * 2


@pytest.mark.parametrize(
    ("datatype", "texts"),
    [
        ("UINT8", ["256", "-1", "1.5", "1e1", "true", '"1"', "01", "null"]),
        ("INT8", ["128", "-129"]),
        ("INT64", ["9223372036854775808", "-9223372036854775809"]),
        ("UINT64", ["18446744073709551616", "184467440737095516150"]),
        ("FP32", ["3.5e38", "1e999", "1.", ".5", "+1", "1e", "nan", '"1.0"', "0x10", "1 2", "1,", "{}"]),
        ("FP16", ["65520"]),
        ("FP64", ["1e309"]),
        ("BOOL", ["2", "10", "tru"]),
        ("BYTES", ["1", '"\\x"', '"\\ud800"']),
    ],
)
def test_what_the_type_cannot_hold_is_refused(gateway, datatype, texts):
    for text in texts:
        assert read(gateway, datatype, [text]).is_error(400, "input 'x'"), text
