"""The protocol's corners, and requests that are wrong."""

import gzip
import http.client
import struct
from urllib.parse import quote

import numpy as np
import pytest
from gateway_support import (
    JSON_SIZE,
    MIB,
    ODD_NAMES,
    Answer,
    echo,
    echo_bytes,
    inference,
    message,
    scripted,
    tensor,
)

ROW = tensor("FP32", [1, 4], [0, 1, 2, 3])
BINARY_ROW = tensor("FP32", [1, 4], size=16)


def affine(*inputs, binary=None, headers=None, **more):
    return inference("affine", {"inputs": inputs, **more}, binary, headers)


def chunked(request, size):
    head, body = request.split(b"\r\n\r\n", 1)
    pieces = [body[at : at + size] for at in range(0, len(body), size)] + [b""]
    head = head.replace(b"Content-Length: %d" % len(body), b"Transfer-Encoding: chunked", 1)
    return head + b"\r\n\r\n" + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)


@pytest.mark.parametrize(
    ("shape", "data", "flat"),
    [
        ([2, 1, 2], [[[1, 2]], [[3, 4]]], [1, 2, 3, 4]),
        ([2, 1, 2], [[1, 2], [3, 4]], [1, 2, 3, 4]),
        ([], [7], [7]),
        ([2, 0], [[], []], []),
    ],
)
def test_nesting_scalars_and_empty_tensors(gateway, shape, data, flat):
    answer = gateway.ask(inference("INT32", {"inputs": [tensor("INT32", shape, data)]}))
    assert answer.json["outputs"] == [{"name": "y", "datatype": "INT32", "shape": shape, "data": flat}]


def test_any_spelling_of_the_json(gateway):
    text = b""" {"id":"\\"data\\":[","outputs":null,"inputs":[{"d\\u0061ta" :\n[ 1 ,\t2 ] ,"name":"x",
        "shape":[2],"datatype":"INT8","parameters":{"data":"x"}}]} """
    answer = gateway.ask(inference("INT8", text))
    assert (answer.data, answer.json["id"]) == ([1, 2], '"data":[')


@pytest.mark.parametrize("chunk", [None, 7, 5000])
@pytest.mark.parametrize("are_directives_binary", [True, False])
def test_several_inputs_and_outputs_keep_their_order(gateway, chunk, are_directives_binary):
    x, directives = np.arange(10000, dtype=np.float32), np.array([5, 0, 0, 0, 3, 0])
    first = tensor("INT64", [6], directives.tolist(), 48 if are_directives_binary else None, "directives")
    outputs = [{"name": "filler"}, {"name": "value", "parameters": {"binary_data": False}}, {"name": "y"}]
    document = {"inputs": [first, tensor("FP32", [x.size], size=x.nbytes)], "outputs": outputs}
    document["parameters"] = {"binary_data_output": True}
    request = inference("scripted", document, directives.tobytes() * are_directives_binary + x.tobytes())
    answer = gateway.ask(chunked(request, chunk) if chunk else request)
    assert [output.get("data") for output in answer.json["outputs"]] == [None, [5], None]
    assert answer.binary == b"\1\2\3" + x.tobytes()


def test_a_large_tensor(gateway):
    data = np.random.default_rng(0).bytes(8 * MIB + 1)
    assert gateway.ask(echo_bytes(data)).binary == data


def test_a_bare_body(gateway):
    def bare(model, body):
        return gateway.ask(message(f"/v2/models/{model}/infer", body, {JSON_SIZE: 0}))

    x = np.arange(8, dtype=np.float32)
    answer = bare("affine", x.tobytes())
    assert (answer.json["outputs"][0]["shape"], answer.binary) == ([2, 4], (2 * x + 1).tobytes())
    assert bare("BYTES", b"\xffjpeg").binary == struct.pack("<I", 5) + b"\xffjpeg"
    assert bare("affine", bytes(20)).is_error(400, "size is 20 bytes")
    assert bare("scripted", bytes(48)).is_error(400, "one input")


def test_what_has_no_json_form_travels_as_binary_data(gateway):
    for datatype, data in ("complex64", bytes(range(8))), ("BYTES", b"\1\0\0\0\xff"):
        document = {"inputs": [tensor(datatype, [1], size=len(data))]}
        assert gateway.ask(inference(datatype, document, data)).is_error(400, "binary data")
        document["parameters"] = {"binary_data_output": True}
        assert gateway.ask(inference(datatype, document, data)).binary == data


@pytest.mark.parametrize("name", ODD_NAMES)
def test_escaped_names(gateway, name):
    assert gateway.get(f"/v2/models/{quote(name, safe='')}?ignored=1").json["name"] == name


@pytest.mark.parametrize(
    ("accepted", "coding"),
    [("br, GZIP", "gzip"), ("gzip;q=0.2, deflate ;q=0.5", "deflate"), ("gzip;q=0", None), ("br", None)],
)
def test_the_choice_of_coding(gateway, accepted, coding):
    assert (
        gateway.ask(affine(ROW, headers={"Accept-Encoding": accepted})).headers["Content-Encoding"] == coding
    )


def test_a_connection_outlives_errors_and_takes_pipelined_requests(gateway):
    requests = [
        echo("INT8", [1]),
        inference("absent", {"inputs": []}),
        affine(ROW, binary=bytes(MIB)),
        echo("INT8", [2]),
    ]
    stream = gateway.send(b"".join(requests)).makefile("rb")
    for status in b"200", b"404", b"400", b"200":
        assert stream.readline().split()[1] == status
        stream.read(int(http.client.parse_headers(stream)["Content-Length"]))


def test_expect_continue_and_head(gateway):
    head, body = affine(ROW, headers={"Expect": "100-continue"}).split(b"\r\n\r\n")
    connection = gateway.send(head + b"\r\n\r\n")
    assert connection.recv(100).startswith(b"HTTP/1.1 100")
    connection.sendall(body)
    assert Answer(connection).data == [1, 3, 5, 7]
    assert Answer(gateway.send(message("/v2/health/ready", method="HEAD")), "HEAD").status == 200


WRONG = [
    (message("/nothing"), 404, "serves nothing"),
    (message("/v2/models/absent/stats"), 404, "absent"),
    (message("/v2/models/affine/versions/9/stats"), 404, "not 9"),
    (message("/v2/models/absent/config"), 404, "absent"),
    (message("/v2/models/affine/versions/latest"), 404, "latest"),
    (message("/v2/models/" + "n" * 256), 404, "255"),
    (message("/v2/models/%ff%0a"), 404, "\\xff\\x0a"),
    (message("/v2/models/affine/infer"), 405, "POST"),
    (message("/v2/health/live", b""), 405, "GET"),
    (message("/v2/repository/index", b"["), 400, "JSON object"),
    (message("/v2/repository/index", bytes(2000)), 413, "at most"),
    (inference("affine", b""), 400, "malformed JSON"),
    (inference("affine", b'{"inputs":[{"data":[1,2'), 400, "closing bracket"),
    (inference("affine", b'{"inputs":[],"inputs":[]}'), 400, "duplicate"),
    (inference("affine", b"[" * 100000), 400, "nested"),
    (inference("affine", b'{"inputs":[{"data":' + b"[" * 100000), 400, "nested"),
    (inference("affine", {"inputs": [], "id": "i" * MIB}), 413, "besides"),
    (inference("affine", []), 400, "'inputs'"),
    (affine(), 400, "'x'"),
    (affine(ROW, ROW), 400, "'x'"),
    (affine(*[ROW] * 4097), 400, "4096"),
    (affine(ROW, id=1), 400, "'id'"),
    (affine(ROW, parameters={"timeout": -1}), 400, "'timeout'"),
    (affine(ROW, outputs=[{"name": "z"}]), 400, "'z'"),
    (affine({**ROW, "name": "z"}), 400, "'z'"),
    (affine({**ROW, "name": 1}), 400, "'name'"),
    (affine({**ROW, "datatype": "float"}), 400, "'float'"),
    (affine({**ROW, "datatype": "INT32"}), 400, "expected float32"),
    (affine({**ROW, "shape": [4]}), 400, "rank"),
    (affine({**ROW, "shape": [-1, 4]}), 400, "negative"),
    (affine({**ROW, "shape": [1] * 17}), 400, "16"),
    (affine({**ROW, "shape": [2**40, 2**40]}), 400, "too large"),
    (affine({**ROW, "shape": [2**25, 4]}), 400, "fewer"),
    (affine({**ROW, "data": [1, 2, 3]}), 400, "fewer"),
    (affine({**ROW, "data": [1] * 5}), 400, "more"),
    (affine({**ROW, "data": 0}), 400, "array"),
    (affine(tensor("FP32", [2, 4], [[1, 2]] * 4)), 400, "inner array"),
    (affine({**ROW, **BINARY_ROW}, binary=bytes(16)), 400, "either"),
    (affine({**ROW, "parameters": {"shared_memory_region": "r"}}), 400, "not supported"),
    (affine(BINARY_ROW), 400, "0 bytes follow"),
    (affine(BINARY_ROW, binary=bytes(15)), 400, "15 bytes follow"),
    (chunked(affine(BINARY_ROW, binary=bytes(17)), 9), 400, "17 bytes follow"),
    (affine(tensor("FP32", [1, 4], size=12), binary=bytes(12)), 400, "expected 16"),
    (inference("BYTES", {"inputs": [tensor("BYTES", [1], size=5)]}, b"\xff" * 5), 400, "strings"),
    (affine(ROW, headers={JSON_SIZE: "x"}), 400, JSON_SIZE),
    (affine(ROW, headers={JSON_SIZE: 9999}), 400, JSON_SIZE),
    (affine(ROW, headers={"Content-Encoding": "br"}), 415, "'br'"),
    (affine(ROW, headers={"Content-Encoding": "gzip"}), 400, "decompress"),
    (inference("affine", gzip.compress(b"{}")[:-3], headers={"Content-Encoding": "gzip"}), 400, "cut short"),
    (message("/v2/models/affine/infer", b"", {"Content-Length": 1 << 40}), 413, "--max-body"),
    (scripted(9, fault=1), 500, "refused 9"),
]


@pytest.mark.parametrize(("sent", "status", "words"), WRONG, ids=[f"{row[1]} {row[2]}" for row in WRONG])
def test_a_wrong_request_is_told_why(gateway, sent, status, words):
    assert gateway.ask(sent).is_error(status, words)


def test_broken_http(gateway):
    assert gateway.ask(affine(ROW, headers={"Long": "x" * 15000})).status == 200
    assert gateway.ask(message("/v2", headers={"Long": "x" * 17000})).status == 431
    assert gateway.ask(message("/v2", headers={"Content-Length": "-1"})).status == 400
    assert gateway.get("/v2/models/affine%00/ready").status in (400, 404)


def test_the_limit_on_bodies_holds_however_they_come(start):
    gateway = start("--max-body", "1MiB")
    assert gateway.ask(echo_bytes(bytes(MIB - 200))).status == 200
    assert gateway.ask(echo_bytes(bytes(8 * MIB))).is_error(413, "--max-body")
    assert gateway.ask(chunked(echo_bytes(bytes(2 * MIB)), 65536)).is_error(413, "--max-body")
    bomb = gzip.compress(bytes(MIB)) * 512
    assert gateway.ask(inference("affine", bomb, headers={"Content-Encoding": "gzip"})).is_error(
        413, "expands"
    )


def test_data_that_is_null_counts_as_absent(gateway):
    inputs = [{**tensor("UINT8", [2], size=2), "data": None}]
    assert gateway.ask(inference("UINT8", {"inputs": inputs}, b"\1\2")).data == [1, 2]
    assert gateway.ask(inference("UINT8", {"inputs": [tensor("UINT8", [2])]})).is_error(400, "either 'data'")


def test_metrics_have_the_brokers_series_and_the_gateways(gateway):
    before = gateway.metric('responses_total{code="404"}')
    gateway.get("/nothing")
    assert gateway.metric('responses_total{code="404"}') == before + 1
    answer = gateway.get("/metrics")
    assert answer.headers["Content-Type"].startswith("text/plain") and b"\ninfermux_ready 1\n" in answer.body
