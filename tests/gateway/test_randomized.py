"""Callers of every kind at once, at a gateway that is short of everything."""

import gzip
import json
import os
import random
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

from gateway_support import JSON_SIZE, Answer, echo_bytes, eventually, inference, message, tensor

SEED = int(os.environ.get("INFERMUX_TEST_SEED", 0))
CALLERS, ROUNDS = 12, 25


def draw_request(draw):
    """Returns it, and a check of its answer."""
    data = draw.randbytes(draw.choice([0, 10, 20000, 400000]))
    kind = draw.choice(["binary", "json", "compressed", "metadata"])
    if kind == "json":
        values = list(data[:20000])
        request = inference("UINT8", {"inputs": [tensor("UINT8", [len(values)], values)]})
        return request, lambda answer: answer.data == values
    if kind == "compressed":
        document = {"inputs": [tensor("UINT8", [len(data)], size=len(data))]}
        text = json.dumps({**document, "parameters": {"binary_data_output": True}}).encode()
        headers = {JSON_SIZE: len(text), "Content-Encoding": "gzip", "Accept-Encoding": "gzip"}
        request = message("/v2/models/UINT8/infer", gzip.compress(text + data, 0), headers)
        return request, lambda answer: gzip.decompress(answer.body)[int(answer.headers[JSON_SIZE]) :] == data
    if kind == "metadata":
        return message("/v2/models/UINT8"), lambda answer: answer.json["name"] == "UINT8"
    return echo_bytes(data), lambda answer: answer.binary == data


def call(gateway, number):
    draw = random.Random(SEED * CALLERS + number)
    for _ in range(ROUNDS):
        request, is_right = draw_request(draw)
        manner = draw.choice(["stays", "stays", "leaves", "resets", "breaks off"])
        with gateway.send(
            request[: draw.randrange(len(request))] if manner == "breaks off" else request
        ) as connection:
            if manner == "resets":
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if manner == "stays":
                answer = Answer(connection)
                assert answer.status == 200 and is_right(answer), answer.body[:200]


def test_those_who_stay_get_their_own_answers_and_nothing_is_left_held(start):
    gateway = start("--class", "small", "--queue-timeout", "30")
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(lambda number: call(gateway, number), range(CALLERS)))
    gateway.await_requests(in_flight=0)
    eventually(lambda: gateway.metric("connections") == 1)
    nearly_the_arena = bytes(1000000)
    assert gateway.ask(echo_bytes(nearly_the_arena)).binary == nearly_the_arena
