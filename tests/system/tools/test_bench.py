"""What infermux-bench runs and compares. Its timings are not judged here."""

import json
import mmap
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

sys.path.append(str(Path(__file__).parents[3] / "tools/bench"))
from matrix import goals, page

sys.path.pop()  # Its other folders, such as models, must not pass for packages.


@pytest.fixture
def bench(build):
    def run(*arguments):
        command = [build / "bin/infermux-bench", "--json", "--seconds", "0.02", "--repeats", "1", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def affine(build):
    return build / "tests/models/affine.onnx"


def rows_of(finished):
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)["rows"]


@pytest.mark.parametrize("passing", [[], ["--copy"]], ids=["in_place", "copied"])
def test_python_is_measured_beside_c_and_beside_a_copy_in_each_process(bench, affine, passing):
    options = ["--python", sys.executable, "--lanes", "auto", "--clients", "3", "--per-process"]
    rows = rows_of(bench(*options, *passing, "--lengths", "1,2,6", affine))
    assert [(row["language"], row["lane"], row["clients"]) for row in rows] == [
        (language, *rest)
        for language in ("C", "Python")
        for rest in (("in-process", 1), ("per-process", 3), ("auto", 3))
    ]
    assert {(row["outputs"], row["input_bytes"]) for row in rows} == {("equal", 3 * 16)}
    for _, copies, served in rows[:3], rows[3:]:
        ratio = served["requests_per_second"]["median"] / copies["requests_per_second"]["median"]
        assert served["gain"]["median"] == pytest.approx(ratio)


def test_each_set_of_options_gets_a_broker_and_a_flood(bench, affine, tmp_path):
    config = tmp_path / "broker.yaml"
    config.write_text(json.dumps({"models": [{"name": "first", "path": str(affine)}]}))
    options = ["--lanes", "auto", "--options", "--max-batch 1", "--options", "", "--flood", "--broker-only"]
    rows = rows_of(bench(*options, "--seconds", "0.2", config))
    assert [
        (row["options"], bool(row["flood_requests_per_second"]), row["batch_size"]["median"] > 1)
        for row in rows
    ] == [
        ("--max-batch 1", False, False),
        ("--max-batch 1", True, False),
        (None, False, False),
        (None, True, True),
    ]


@pytest.mark.parametrize(("change", "verdict"), [(1e-6, "close"), (1e-2, None)])
def test_outputs_may_differ_only_by_rounding(bench, serve, affine, tmp_path, change, verdict):
    model, path = onnx.load(affine), tmp_path / "affine.onnx"
    onnx.save(model, path)
    with serve(path) as broker:
        # The in-process call reads the file anew.
        model.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.float32(1 + change), "one"))
        onnx.save(model, path)
        finished = bench("--python", sys.executable, "--socket", broker.socket, "affine")
    if verdict:
        assert [row["outputs"] for row in rows_of(finished)] == ["equal", verdict] * 2
    else:
        assert finished.returncode == 1
        assert "output 'y' differs" in finished.stderr


def test_an_interpreter_without_the_package_is_named(bench, affine):
    finished = bench("--python", "false", affine)
    assert finished.returncode == 1
    assert "--python needs an interpreter that can import infermux" in finished.stderr


def test_idle_clients_are_connected_and_counted(bench, affine):
    alone, crowded = rows_of(bench("--lanes=auto", "--broker-only", "--idle=0,100", affine))
    assert (alone["idle_clients"], crowded["idle_clients"]) == (None, 100)
    assert crowded["memory_bytes"]["median"] > alone["memory_bytes"]["median"] + 100 * 4096


class Affine(BaseHTTPRequestHandler):
    """Serves y = 2x + offset, in the body or in shared memory, as Triton does."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        split = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        request, (*_, name, action) = json.loads(body[:split]), self.path.split("/")
        if action == "register":
            with Path("/dev/shm" + request["key"]).open("r+b") as file:
                self.server.regions[name] = mmap.mmap(file.fileno(), request["byte_size"])
            self.reply(200, {})
        elif action == "unregister":
            del self.server.regions[name]
            self.reply(200, {})
        elif name not in self.server.models:
            self.reply(404, {"error": f"no model {name}"})
        elif body[split:]:
            self.server.seen.append((name, np.frombuffer(body[split:], "float32").tolist()))
            y = (2 * np.frombuffer(body[split:], "float32") + self.server.offset).tobytes()
            size = len(y) + self.server.excess
            self.reply(200, {"outputs": [{"name": "y", "parameters": {"binary_data_size": size}}]}, y)
        else:
            self.view(request["outputs"][0])[:] = 2 * self.view(request["inputs"][0]) + self.server.offset
            self.reply(200, {})

    def view(self, tensor):
        region, size, offset = (
            tensor["parameters"][f"shared_memory_{key}"] for key in ("region", "byte_size", "offset")
        )
        return np.frombuffer(self.server.regions[region], "float32", size // 4, offset)

    def reply(self, status, head, tensors=b""):
        text = json.dumps(head).encode()
        self.send_response_only(status)
        self.send_header("content-length", len(text) + len(tensors))
        self.send_header("Inference-Header-Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text + tensors)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Affine) as started:
        started.regions, started.offset, started.excess = {}, 1, 0
        started.models, started.seen = ["affine"], []
        started.option = f"--server=address=127.0.0.1:{started.server_port},model=affine"
        threading.Thread(target=started.serve_forever, args=[0.01]).start()
        yield started
        started.shutdown()


def test_a_server_is_called_in_the_body_and_in_shared_memory(bench, affine, server):
    servers = [f"{server.option},label=known,pid={os.getpid()}", f"{server.option},via=shm"]
    _, broker, body, shared = rows_of(
        bench("--lanes=auto", "--clients=2", "--lengths=1,9000", *servers, affine)
    )
    assert [(row["lane"], row["options"], row["outputs"]) for row in (body, shared)] == [
        ("known", "body", "equal"),
        ("server", "shm", "equal"),
    ]
    # This interpreter is far larger than a broker. Without its pid, a server's use is unknown.
    assert body["memory_bytes"]["median"] > broker["memory_bytes"]["median"] > 1 << 20
    assert body["cpu_us"]["median"] > 0
    assert shared["memory_bytes"] is shared["cpu_us"] is None
    assert not server.regions


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ({"offset": 2}, "", "output 'y' differs"),
        ({"offset": 2}, ",via=shm", "output 'y' differs"),
        ({"excess": 1}, "", "cut short"),
        ({}, ",model=other", 'answered 404: {"error": "no model other"}'),
        ({}, ",via=post", "expected body"),
        ({}, ",via=python-http", "need --python"),
        ({}, ",pad=8", "needs --inputs"),
    ],
)
def test_a_server_that_is_wrong_or_wrongly_named_fails_the_run(
    bench, affine, server, fault, settings, message
):
    vars(server).update(fault)
    finished = bench("--lanes=auto", server.option + settings, affine)
    assert finished.returncode != 0
    assert message in finished.stderr


@pytest.fixture
def inputs(tmp_path):
    def write(requests):
        (path := tmp_path / "inputs.json").write_text(json.dumps(requests))
        return f"--inputs={path}"

    return write


def test_every_caller_sends_the_requests_of_a_file(bench, affine, server, inputs):
    requests = inputs([{"x": [[1, 2, 3, 4.5]]}, {"x": [[5] * 4, [6] * 4, [7] * 4]}])
    servers = [server.option, f"{server.option},via=shm"]
    rows = rows_of(bench("--lanes=auto", "--python", sys.executable, requests, *servers, affine))
    assert [(row["outputs"], row["input_bytes"]) for row in rows] == [("equal", 32)] * 6
    assert [values for _, values in server.seen[:2]] == [[1, 2, 3, 4.5], [5] * 4 + [6] * 4 + [7] * 4]


def test_clients_start_far_apart_in_a_file(bench, affine, server, inputs):
    requests = inputs([{"x": [[index] * 4]} for index in range(100)])
    rows_of(bench("--lanes=auto", "--clients=2", "--rate=5", requests, server.option, affine))
    firsts = [values[0] for _, values in server.seen]
    assert sorted(firsts[:100]) == list(range(100))
    assert firsts[100:102] == [0, 50]


def test_a_server_gets_padded_requests_at_a_model_for_each_length(bench, affine, server, inputs, tmp_path):
    model = onnx.load(affine)
    for port in *model.graph.input, *model.graph.output:
        port.type.tensor_type.shape.dim[1].dim_param = "length"
    onnx.save(model, path := tmp_path / "affine.onnx")
    server.models = ["affine_2", "affine_4"]
    requests = inputs([{"x": [[1], [2]]}, {"x": [[3, 4]]}, {"x": [[5, 6, 7]]}])
    _, broker, padded = rows_of(bench("--lanes=auto", requests, f"{server.option},pad=2", path))
    assert server.seen[:3] == [("affine_2", [1, 0, 2, 0]), ("affine_2", [3, 4]), ("affine_4", [5, 6, 7, 0])]
    assert (broker["input_bytes"], padded["input_bytes"], padded["outputs"]) == (28 // 3, 40 // 3, "equal")


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ({"x": 1}, "expected a list of 1 to 256 requests"),
        ([{}] * 257, "expected a list of 1 to 256 requests"),
        ([{}, 1], "request 2: expected an object"),
        ([{"z": 1}], "the model has no input 'z'"),
        ([{"x": [[1, 2, 3]]}], "input 'x'"),
        ([{"x": [[1, 2, 3, 4], [1, 2, 3, 4, 5]]}], "its lists differ in length"),
        ([{"x": [[1, 2, 3, "4"]]}], "cannot make float32 of a value"),
    ],
)
def test_a_wrong_file_of_requests_is_explained(bench, affine, inputs, requests, message):
    finished = bench("--lanes=auto", inputs(requests), affine)
    assert finished.returncode == 1
    assert message in finished.stderr


def test_the_calls_from_c_can_be_left_out(bench, affine):
    rows = rows_of(bench("--lanes=auto", "--python", sys.executable, "--python-only", affine))
    assert [(row["language"], row["outputs"]) for row in rows] == [("Python", "equal")] * 2
    assert bench("--python-only", affine).returncode == 2


def row(case, contender, p50=1.0, throughput=1.0, language="C"):
    figures = {"p50_us": p50, "p99_us": p50, "requests_per_second": throughput}
    return {
        **dict.fromkeys(["idle_clients", "flood_requests_per_second"]),
        **{"case": case, "contender": contender, "language": language, "input_bytes": 64},
        **{name: {"median": value} for name, value in figures.items()},
    }


@pytest.mark.parametrize(("ours", "met"), [(2.9, True), (3.1, False)])
def test_overhead_is_counted_from_the_in_process_call_in_c(ours, met):
    rows = [row("call/relu", "in-process", 1), row("call/relu", "in-process", 5, language="Python")]
    for language in "C", "Python":
        rows += [
            row("call/relu", name, p50, language=language)
            for name, p50 in (("infermux", ours), ("Triton", 101))
        ]
    assert [verdict.met for verdict in goals.judge(rows)] == [met, met, True]


def test_the_rows_that_are_behind_triton_are_named():
    speeds = {
        "infermux": 30,
        "infermux --max-batch 1": 5,
        "Triton": 10,
        "gateway": 4,
        "Triton, binary body": 8,
    }
    rows = [row("policy/64", name, throughput=speed) for name, speed in speeds.items()]
    rows += [row("resnet/1", "infermux", p50=5, throughput=9), row("resnet/1", "Triton", p50=4)]
    thrice, never_behind = goals.judge(rows)
    assert (thrice.met, never_behind.met) == (True, False)
    assert (
        never_behind.measured
        == "behind in 2 of 3 rows: policy/64, gateway (0.500); resnet/1, infermux (0.800)"
    )


def test_targets_are_judged_on_default_settings_and_beside_padded_requests():
    speeds = {"infermux": 9, "infermux --max-batch 1": 99, "a copy each": 5}
    rows = [row("sentences/32", name, throughput=speed, language="Python") for name, speed in speeds.items()]
    rows.append(row("sentences/32", "Triton", throughput=10, language="Python") | {"input_bytes": 80})
    assert [(verdict.target, verdict.met) for verdict in goals.judge(rows)] == [
        ("1.6 times a copy each", True),
        ("1.3 times Triton", False),
        ("never behind Triton", False),
    ]


@pytest.mark.parametrize(
    ("p99", "busy", "rate", "met"),
    [(9000, 1, 5, True), (11000, 1, 5, False), (9000, 0.5, 5, False), (9000, 1, 0, False)],
)
def test_a_short_p99_counts_only_while_the_slow_models_fill_the_cores(p99, busy, rate, met):
    load = {"busy": busy, "requests_per_second": {"resnet18": 5, "minilm": rate}}
    (verdict,) = goals.judge([row("scheduling/beside-slow", "infermux", p99) | {"load": load}])
    assert verdict.met == met


def test_a_page_keeps_its_text_around_new_figures():
    old = "Before\n<!-- C -->\nold\n<!-- end -->\nBetween\n<!-- p99 -->\n<!-- end -->\n"
    new = "Before\n<!-- C -->\n\n\\1\n\n<!-- end -->\nBetween\n<!-- p99 -->\n\nnone\n\n<!-- end -->\n"
    assert page.fill(old, {"C": "\\1", "p99": "none"}) == new
