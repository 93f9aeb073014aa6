"""The programs of docs/examples.md, run as it says, with small counts."""

import http.client
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import gymnasium
import infermux
import numpy as np
import pytest
import sklearn.datasets
import torch
from in_process import open_session, run_session
from onnx_files import memory_of
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torchvision.models import ResNet18_Weights, resnet18

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
PICTURES = Path(sklearn.datasets.__file__).with_name("images")
WORKERS = 3


def downloaded(build, name):
    path = build / "tests/models" / name
    if not path.exists():
        pytest.skip(f"{name} needs a download from Hugging Face")
    return path


def run(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


@contextmanager
def gunicorn(folder, app="embeddings:app", **environment):
    """Gives the port and the process id of a server on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "--workers", str(WORKERS), "--bind", f"fd://{listener.fileno()}"]
        server = subprocess.Popen(
            [sys.executable, "-B", "-m", "gunicorn", *options, "--pythonpath", EXAMPLES, app],
            cwd=folder,
            env=os.environ | environment,
            pass_fds=[listener.fileno()],
        )
        port = listener.getsockname()[1]
    try:
        yield port, server.pid
    finally:
        server.terminate()
        server.wait()


def begin_post(port, body):
    """A worker that takes this request is held until `finish_post`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/", body[:-1], {"Content-Length": len(body)})
    return connection


def finish_post(connection, body):
    with closing(connection):
        connection.send(body[-1:])
        response = connection.getresponse()
        return response.status, json.load(response)


def post(port, body):
    return finish_post(begin_post(port, body), body)


def embed_alone(session, tokenizer, sentence):
    ids = np.array([tokenizer.encode(sentence).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    vector = run_session(session, inputs)["last_hidden_state"][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


def test_embeddings_behind_gunicorn_workers(serve, build):
    model, vocabulary = downloaded(build, "minilm.onnx"), downloaded(build, "tokenizer.json")
    sentences = ["A cat sleeps on the sofa.", "The kitten is napping on a couch", "Übermorgen steigen Zinsen"]
    session, tokenizer = open_session(model), Tokenizer.from_file(str(vocabulary))
    tokenizer.no_padding()
    expected = np.array([embed_alone(session, tokenizer, sentence) for sentence in sentences])
    assert expected[0] @ expected[1] > 0.5 > 0.2 > expected[0] @ expected[2]
    body = json.dumps(sentences).encode()
    with serve(model) as broker, gunicorn(vocabulary.parent, INFERMUX_SOCKET=broker.socket) as (port, _):
        # Connections are accepted in order, so once the last is answered each worker has taken one.
        for connection in reversed([begin_post(port, body) for _ in range(WORKERS)]):
            status, vectors = finish_post(connection, body)
            assert status == 200
            np.testing.assert_allclose(vectors, expected, atol=1e-5)
        clients = infermux.report("clients", broker.socket)
        assert len({client["pid"] for client in clients if client["succeeded"]}) == WORKERS
        for mistake in b"{", b"[]", b"[1]", b'"text"', b"\xff":
            assert post(port, mistake) == (400, {"error": "expected a JSON list of sentences"})
        infermux.unload("minilm", socket=broker.socket)
        assert post(port, body)[0] == 503


# The example with the model in its own process. One thread, because a pool does not survive the fork.
PRELOADED = """
import types, infermux, numpy
from in_process import open_session, run_session
session = open_session("minilm.onnx")
infermux.connect = lambda timeout: types.SimpleNamespace(infer=lambda _, x, timeout: run_session(session, x))
from embeddings import app
"""


def proportional_set_size(pid):
    """In MiB, with the process's descendants."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return memory_of(pid, "Pss", "smaps_rollup") + sum(map(proportional_set_size, children))


def test_embeddings_take_less_memory_than_with_the_model_preloaded(serve, build, tmp_path):
    model, folder = downloaded(build, "minilm.onnx"), downloaded(build, "tokenizer.json").parent
    body = json.dumps(["A cat sleeps on the sofa.", "The kitten is napping on a couch"]).encode()
    (tmp_path / "preloaded.py").write_text(PRELOADED)

    def memory_after_requests(port, *pids):
        for connection in reversed([begin_post(port, body) for _ in range(WORKERS)]):
            assert finish_post(connection, body)[0] == 200
        return sum(map(proportional_set_size, pids))

    path = os.pathsep.join([str(tmp_path), *sys.path])
    with gunicorn(folder, "preloaded:app", PYTHONPATH=path) as (port, pid):
        preloaded = memory_after_requests(port, pid)
    with serve(model) as broker, gunicorn(folder, INFERMUX_SOCKET=broker.socket) as (port, pid):
        status = Path(f"/proc/{infermux.report('status', broker.socket)['pid']}/status").read_text()
        supervisor = re.search(r"PPid:\s+(\d+)", status)[1]

        shared = memory_after_requests(port, pid, supervisor)
    print(f"{shared:.0f} MiB with the broker, {preloaded:.0f} MiB preloaded")
    assert shared < preloaded


def classify_in_pytorch(weights, frames):
    """With torchvision's own normalisation, which the export has built in."""
    network = resnet18().eval()
    network.load_state_dict(load_file(weights))
    normalize = ResNet18_Weights.DEFAULT.transforms(resize_size=224)
    with torch.no_grad():
        return network(normalize(torch.from_numpy(frames).permute(0, 3, 1, 2))).softmax(dim=1).numpy()


def test_cameras_that_share_a_resnet(build):
    model, pictures = downloaded(build, "resnet18.onnx"), [PICTURES / "china.jpg", PICTURES / "flower.jpg"]
    film, session = runpy.run_path(EXAMPLES / "cameras.py")["film"], open_session(model)
    lines = run("cameras.py", model, *pictures, "--frames", "5").splitlines()
    for picture, line in zip(pictures, lines, strict=True):
        frames = np.stack(list(film(picture, 5)))
        expected = classify_in_pytorch(model.resolve().with_suffix(".safetensors"), frames)
        np.testing.assert_allclose(
            run_session(session, {"frames": frames})["probabilities"], expected, atol=1e-4
        )
        [(best, count)] = Counter(expected.argmax(axis=1)).most_common(1)
        label = ResNet18_Weights.DEFAULT.meta["categories"][best]
        assert line.startswith(f"{picture.name}: {label} in {count} of 5 frames")


def test_actors_solve_cartpole_with_one_policy(tmp_path):
    training = run("train_policy.py", policy := tmp_path / "policy.onnx")
    acting = run("actors.py", policy, "--actors", "4", "--episodes", "3")
    untrained, *_ = map(int, re.findall(r"mean return (\d+)", training))
    returns = [int(found) for found in re.findall(r"actor \d: mean return (\d+)", acting)]
    assert len(returns) == 4
    assert untrained < 100 < gymnasium.spec("CartPole-v1").reward_threshold <= min(returns)
