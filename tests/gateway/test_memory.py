"""The gateway holds no memory after a burst, and wakes a model only for a request."""

import json
import os
import shutil
from pathlib import Path

from gateway_support import BUILD, MIB, Answer, Broker, Gateway, echo_bytes, eventually, inference, tensor


def arena_bytes(pid):
    files = [file for file in Path(f"/proc/{pid}/fd").iterdir() if "memfd:infermux" in os.path.realpath(file)]
    return sum(file.stat().st_blocks for file in files) * 512


def test_a_burst_is_given_back(tmp_path):
    with Broker(tmp_path) as broker, Gateway(tmp_path) as gateway:
        pid, data = json.loads(broker.control("status").stdout)["pid"], bytes(range(256)) * (MIB // 32)
        for connection in [gateway.send(echo_bytes(data)) for _ in range(4)]:
            assert Answer(connection).binary == data
        assert arena_bytes(pid) >= 16 * MIB
        eventually(lambda: arena_bytes(pid) < 4 * MIB)
        assert gateway.ask(echo_bytes(data)).binary == data


def test_health_checks_wake_no_model(tmp_path):
    (folder := tmp_path / "models").mkdir()
    shutil.copy(BUILD / "tests/models/affine.onnx", folder / "lazy.onnx")
    with Broker(tmp_path, folder) as broker, Gateway(tmp_path) as gateway:

        def is_loaded():
            return {m["name"]: m["loaded"] for m in json.loads(broker.control("models").stdout)}["lazy"]

        for path in "/v2/health/ready", "/v2/models/lazy/ready", "/metrics":
            assert gateway.get(path).status == 200
        assert not is_loaded()
        assert gateway.get("/v2/models/lazy").json["inputs"][0]["name"] == "x"
        assert gateway.ask(inference("lazy", {"inputs": [tensor("FP32", [1, 4], [0] * 4)]})).status == 200
        assert is_loaded()
