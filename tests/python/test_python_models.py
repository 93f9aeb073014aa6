"""Functions and classes that are served from a Python file, each instance in a process of its own."""

import http.client
import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import infermux
import numpy as np
import pytest
from onnx_files import MIB, memory_of, write_config
from support import WAIT_LIMIT, eventually, kill_broker

HEADER = "import os, time, pathlib, numpy as np, infermux\n"

MODELS = """
@infermux.model(example={"x": np.ones((1, 2), "f"), "scale": 1.0})
def scale(x, scale=2.0):
    return x * scale

@infermux.model(example=dict(text="a", data=b"b", words=["c"], n=1, flag=True, half=np.float16(1)))
def kinds(**values):
    names = " ".join(type(value).__name__ for value in values.values())
    return dict(kinds=names, text=values["text"] + "!", data=values["data"], words=values["words"] * 2)

def fail(how):
    if how == "raise":
        raise ValueError("no good")
    if how == "exit":
        raise SystemExit(3)
    if how == "crash":
        os.kill(os.getpid(), 9)
    if how == "mute":
        raise type("Mute", (Exception,), {"__str__": None})()
    if how == "hang":
        time.sleep(600)

@infermux.model(example={"how": "well"})
def moody(how):
    fail(how)
    if how == "fork":
        if not (child := os.fork()):
            return -1
        os.waitpid(child, 0)
    if how.startswith("print"):
        print(how)
    wrong = {"none": None, "tuple": (1, 2), "rank": [1], "type": "text", "names": {"other": 1}}
    return wrong.get(how, os.getpid())

@infermux.model(example={"texts": ["a"]}, batched=True)
def lengths(texts):
    while "hold" in texts and not pathlib.Path(__file__).with_name("open").exists():
        time.sleep(0.005)
    for text in texts:
        fail(text)
    kept = [text for text in texts if text != "drop"]
    return {"length": [len(text) for text in kept], "rows": np.full(len(kept), len(texts))}

@infermux.model(example={"x": np.zeros(1, "f")})
class Affine:
    def __init__(self, offset="0"):
        self.weights, self.last = {"factor": 1, "offset": float(offset)}, np.zeros(1, "f")

    def __call__(self, x):
        before, self.last = self.last, x
        return dict(y=x * self.weights["factor"] + self.weights["offset"], before=before, pid=os.getpid())

    def update_weights(self, weights):
        for name, value in weights.items():
            self.weights[name]
            self.weights[name] = value
"""


def write(path, body):
    path.write_text(HEADER + textwrap.dedent(body), encoding="utf-8")
    return path


def line_of(text):
    return (HEADER + MODELS).partition(text)[0].count("\n") + 1


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("python") / "models.py", MODELS)


@pytest.fixture(scope="module")
def broker(serve, file):
    models = [{"name": name, "path": f"{file}:{name}"} for name in ("moody", "scale", "kinds", "lengths")]
    models[0]["hang_seconds"] = 2
    with serve(config=write_config(file.parent, models), max_batch=16) as broker:
        yield broker


@pytest.fixture
def client(broker):
    with broker.connect() as client:
        yield client


def ask(client, how):
    return client.infer("moody", {"how": how})["output"].item()


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def has_ended(pid):
    return state_of(pid) in "ZX"


def test_the_example_gives_names_types_and_ranks(broker, client):
    assert {
        model["name"] for model in infermux.report("models", broker.socket) if model["max_batch"] > 1
    } == {"lengths"}
    signature = client.describe("scale")
    assert list(signature.inputs.values()) == [
        infermux.TensorSpec("x", "float32", (None, None)),
        infermux.TensorSpec("scale", "float64", (), optional=True),
    ]
    assert list(signature.outputs.values()) == [infermux.TensorSpec("output", "float32", (None, None))]
    assert client.infer("scale", {"x": [[1, 2, 3]]})["output"].tolist() == [[2, 4, 6]]
    assert client.infer("scale", {"x": np.ones((0, 5)), "scale": 3})["output"].shape == (0, 5)
    first = client.submit("scale", {"x": [[1]], "scale": 3})
    assert client.infer("scale", {"x": first.output("output")})["output"] == 6


def test_each_input_is_the_same_kind_of_value_as_its_example(client):
    inputs = {"text": "é\0", "data": b"\xff\0", "words": ["a", ""], "n": 1, "flag": False, "half": 2}
    outputs = client.infer("kinds", inputs)
    assert outputs["kinds"].item() == "str bytes list int bool float16"
    assert (outputs["text"].item(), outputs["words"].tolist()) == ("é\0!", ["a", "", "a", ""])
    assert outputs["data"].item().encode(errors="surrogateescape") == b"\xff\0"


def test_pytorch_tensors(serve, tmp_path):
    path = write(
        tmp_path / "net.py",
        """
        import torch
        @infermux.model(example={"x": torch.ones(1, 2), "b": torch.ones(1).bfloat16()}, batched=True)
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.tensor([[1.0, 2], [3, 4]]))
            def forward(self, x, b):
                return {"y": (self.weight @ x.T).T, "b": b * 2}
        """,
    )
    with serve(path) as broker, broker.connect() as client:
        outputs = client.infer("net", {"x": [[1, 0], [0, 1]], "b": [1.5, 2]})
        assert (outputs["y"].tolist(), outputs["b"].astype("f").tolist()) == ([[1, 3], [2, 4]], [3, 4])


def test_an_exception_fails_one_request_with_its_traceback(broker, client):
    pid = ask(client, "well")
    inner, outer = line_of("raise ValueError"), line_of("    fail(how)")
    places = f"models.py:{inner} in fail, from models.py:{outer} in moody"
    with pytest.raises(infermux.ExecutionFailedError, match=rf"ValueError: no good \(at {places}\)$"):
        ask(client, "raise")
    with pytest.raises(infermux.ExecutionFailedError, match="SystemExit: 3"):
        ask(client, "exit")
    with pytest.raises(infermux.ExecutionFailedError, match="Mute"):
        ask(client, "mute")
    assert ask(client, "fork") == pid
    assert ask(client, "print\x1b[31m") == pid
    eventually(lambda: "model 'moody': print\\x1b[31m\n" in broker.log)
    assert "model 'moody':     raise ValueError(\"no good\")" in broker.log


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("none", "it returned None, expected one array"),
        ("tuple", "it returned a tuple"),
        ("rank", r"output 'output': it has the shape \(1,\), but had rank 0"),
        ("type", "output 'output': cannot convert string to int64"),
        ("names", r"it returned \['other'\], but \['output'\] for the example"),
    ],
)
def test_a_wrong_result_names_the_place_and_the_cause(client, how, cause):
    line = line_of('@infermux.model(example={"how"')
    with pytest.raises(infermux.ExecutionFailedError, match=f"models.py:{line}: {cause}"):
        ask(client, how)


def test_a_crash_or_a_hang_costs_one_request(broker, client):
    first = ask(client, "well")
    with pytest.raises(infermux.BrokerLostError, match="its process was ended by signal 9"):
        ask(client, "crash")
    second = ask(client, "well")
    hanging, behind = (client.submit("moody", {"how": how}, unordered=True) for how in ("hang", "well"))
    assert client.infer("scale", {"x": [[1]]})["output"] == 2
    with pytest.raises(infermux.DeadlineExceededError, match="limit of 2 s"):
        hanging.result(WAIT_LIMIT)
    third = behind.result(WAIT_LIMIT)["output"].item()
    os.kill(third, signal.SIGSTOP)
    eventually(lambda: state_of(third) == "T")
    unread = client.submit("moody", {"how": "well"})
    client.describe("moody")
    os.kill(third, signal.SIGKILL)
    assert len({first, second, third, unread.result(WAIT_LIMIT)["output"].item()}) == 4
    assert infermux.report("status", broker.socket)["restarts"] == 0


def test_a_crash_behind_the_gateway_is_not_taken_for_the_brokers(broker, build):
    command = [build / "bin/infermux-gateway", "--socket", broker.socket, "--listen", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            address = next(line for line in gateway.stderr if "listening" in line).split("//")[1].strip()
            statuses = []
            for how in "well", "crash", "well":
                inputs = [{"name": "how", "datatype": "BYTES", "shape": [], "data": [how]}]
                with closing(http.client.HTTPConnection(address, timeout=WAIT_LIMIT)) as connection:
                    connection.request("POST", "/v2/models/moody/infer", json.dumps({"inputs": inputs}))
                    statuses.append(connection.getresponse().status)
        finally:
            gateway.terminate()
        assert statuses == [200, 502, 200] and "cannot use the broker" not in gateway.stderr.read()


def test_batches_are_joined_and_split_and_a_bad_member_fails_alone(broker, client, file):
    def crowd(*requests):
        file.with_name("open").unlink(missing_ok=True)
        client.submit("lengths", {"texts": ["hold"]})
        eventually(lambda: any(model["running"] for model in infermux.report("models", broker.socket)))
        submitted = [client.submit("lengths", {"texts": texts}) for texts in requests]
        client.describe("lengths")  # Its answer comes after the broker has taken them all.
        file.with_name("open").touch()
        return submitted

    results = [request.result(WAIT_LIMIT) for request in crowd(["a", "bb"], ["ccc"])]
    assert [(each["length"].tolist(), each["rows"][0]) for each in results] == [([1, 2], 3), ([3], 3)]
    for bad, cause in ("raise", "no good"), ("crash", "signal 9"), ("drop", "1 rows for 2 of input"):
        failing, good = crowd(["a", bad], ["good"])
        with pytest.raises(infermux.Error, match=cause):
            failing.result(WAIT_LIMIT)
        assert good.result(WAIT_LIMIT)["length"] == 4


def test_large_tensors_are_given_back(broker, client):
    def used():
        return infermux.report("status", broker.socket)["memory_used_bytes"]

    before = used()
    outputs = client.infer("scale", {"x": np.ones((16, MIB), "f")}, returns="views")
    assert used() > before + 48 * MIB and (outputs["output"] == 2).all()
    del outputs
    eventually(lambda: used() < before + 8 * MIB)
    assert (client.infer("scale", {"x": np.ones((1, MIB), "f")})["output"] == 2).all()


def test_a_class_keeps_its_state_and_its_weights_outlast_every_process(serve, file, tmp_path):
    settings = {"name": "m", "path": f"{file}:Affine", "options": {"offset": 10}}
    with serve(config=write_config(tmp_path, [settings])) as broker, broker.connect() as client:

        def run(x):
            outputs = client.infer("m", {"x": [x]}, timeout=WAIT_LIMIT)
            return outputs["y"].item(), outputs["before"].item(), outputs["pid"].item()

        assert run(1)[:2] == (11, 0) and run(2)[:2] == (12, 1)
        assert client.update_weights("m", {"factor": np.float32(3)}) == 1
        assert client.update_weights("m", {"offset": np.float32(20)}) == 2
        assert run(1)[:2] == (23, 2)
        with pytest.raises(infermux.ExecutionFailedError, match="KeyError: 'unknown'"):
            client.update_weights("m", {"factor": np.float32(9), "unknown": np.float32(0)})
        y, _, pid = run(1)
        (record,) = infermux.report("models", broker.socket)
        assert (y, record["instances"], record["weights_version"]) == (23, 1, 2)
        assert record["memory_bytes"] > memory_of(pid, "RssAnon") * MIB / 2
        kill_broker(broker)
        eventually(lambda: has_ended(pid))
        y, _, pid = run(1)
        assert y == 23
    assert has_ended(pid)


def test_weights_stay_with_their_model_and_children_die_with_the_broker(serve, tmp_path):
    body = """
        import pickle, subprocess
        class Base:
            weight = 0
            def __call__(self):
                pickle.dumps(self)
                return {"weight": self.weight, "child": subprocess.Popen(["sleep", "600"]).pid}
            def update_weights(self, weights):
                self.weight = weights["w"]
        @infermux.model(example={})
        class First(Base): pass
        @infermux.model(example={})
        class Second(Base): pass
        """
    path = write(tmp_path / "select.py", body)
    with serve({"m": f"{path}:First"}) as broker, broker.connect() as client:
        with pytest.raises(infermux.InvalidArgumentError):
            client.update_weights("m", {"": np.int64(1)})
        client.update_weights("m", {"w": np.int64(5)})
        assert client.infer("m", {})["weight"] == 5
        infermux.reload("m", f"{path}:Second", socket=broker.socket)
        outputs = client.infer("m", {})
        assert outputs["weight"] == 0
        kill_broker(broker)
        eventually(lambda: has_ended(outputs["child"]))


VERSIONED = """
if pathlib.Path(__file__).with_name("broken").exists():
    raise OSError("broken")
@infermux.model(example={})
def version():
    return {"version": %d, "pid": os.getpid()}
"""


def test_a_version_comes_back_as_it_was_loaded_and_backs_off_while_it_cannot(serve, tmp_path):
    path = write(tmp_path / "m.py", VERSIONED % 1)
    with serve(path) as broker, broker.connect() as client:
        write(path, VERSIONED % 2)
        (tmp_path / "broken").touch()
        os.kill(pid := client.infer("m", {})["pid"].item(), signal.SIGKILL)
        eventually(lambda: has_ended(pid))

        def attempt():
            try:
                return client.infer("m", {})["version"].item()
            except infermux.Error as error:
                return str(error)

        eventually(lambda: "cannot be started again: OSError: broken" in attempt())
        assert all("OSError: broken" in attempt() for _ in range(50))
        assert broker.log.count("cannot be started again") < 10
        (tmp_path / "broken").unlink()
        eventually(lambda: attempt() == 1)
        infermux.reload("m", socket=broker.socket)
        assert attempt() == 2


def test_instances_run_at_once_and_a_model_on_demand_ends_its_processes(serve, tmp_path):
    body = """
        @infermux.model(example={"count": 0})
        def meet(count):
            folder = pathlib.Path(__file__).parent
            if count:
                (folder / f"{os.getpid()}.here").touch()
            while len(list(folder.glob("*.here"))) < count:
                time.sleep(0.005)
            return os.getpid()
        """
    settings = {"path": write(tmp_path / "m.py", body), "instances": 2, "on_demand": True, "idle_seconds": 1}
    with serve(config=write_config(tmp_path, [settings])) as broker, broker.connect() as client:
        requests = [client.submit("m", {"count": 2}) for _ in range(2)]
        pids = {request.result(WAIT_LIMIT)["output"].item() for request in requests}
        assert len(pids) == 2
        eventually(lambda: all(map(has_ended, pids)))


ONE = '@infermux.model(example={"x": np.ones(1)}%s)\ndef f(x):\n    return %s\n'


@pytest.mark.parametrize(
    ("body", "settings", "cause"),
    [
        ("import absent", {}, r"No module named 'absent' \(at m.py:2 in <module>\)"),
        ("def (", {}, r"SyntaxError: .*m.py, line 2"),
        ("", {}, "m.py has no function or class with @infermux.model"),
        (
            ONE % ("", "x") + ONE.replace("f(", "g(") % ("", "x"),
            {},
            "has the models f, g; name one, as in m.py:f",
        ),
        ("@infermux.model\ndef f(x): pass", {}, r"expected @infermux.model\(example="),
        (ONE % ("", "[]"), {}, "output 'output': it is an empty list"),
        (ONE % ("", "object()"), {}, "m.py:2: output 'output': it is a object"),
        (ONE % (", batched=True", "np.ones(3)"), {}, "m.py:2: output 'output': it has 3 rows for 1"),
        (ONE % (", batched=True", "x.sum()"), {}, "output 'output' has no rows"),
        (ONE % ("", "x"), {"options": {"a": 1}}, "only a class takes options"),
        ("os._exit(7)", {}, "its process exited with status 7"),
        ("time.sleep(600)", {"load_seconds": 1}, "longer than its limit of 1 s"),
        ("", {"python": "no-such-python"}, "key 'python'.*cannot start 'no-such-python': No such file"),
    ],
)
def test_a_file_that_cannot_be_served_is_refused_with_the_cause(broker, tmp_path, body, settings, cause):
    with pytest.raises(infermux.Error, match=cause):
        infermux.load(write(tmp_path / "m.py", body), socket=broker.socket, **settings)


def test_each_model_has_its_own_interpreter_and_imports_from_its_own_folder(broker, client, build, tmp_path):
    (wrapper := tmp_path / "python").write_text(f'#!/bin/sh\nWHERE=there exec {sys.executable} "$@"\n')
    wrapper.chmod(0o700)
    (tmp_path / "helper.py").write_text("import os\nwhere = os.environ['WHERE']\n")
    source = HEADER + "import helper\n@infermux.model(example={})\ndef f():\n    return helper.where + 'é'\n"
    (tmp_path / "Own.PY").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    command = [
        build / "bin/infermuxctl",
        "--socket",
        broker.socket,
        "load",
        "Own.PY:f",
        "--set",
        "python=./python",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert client.infer("Own", {})["output"].item() == "thereé"
    wrapper.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    with pytest.raises(infermux.Error, match=r"status 1, and last printed: .*No module named 'infermux'"):
        infermux.reload("Own", socket=broker.socket)
    infermux.unload("Own", socket=broker.socket)
