"""Memory is given back after a burst, reserved only as needed, and kept within one budget."""

import os
import resource
import subprocess
import time
from pathlib import Path

import infermux
import numpy as np
import pytest
from onnx_files import MIB, factor_of, memory_of, save, save_scaling, write_config
from support import WAIT_LIMIT, directives, eventually

# Its table takes 4 * n * n bytes, and its integers are staged.
PAIRS = """(float[n, 8] x, int64[m] i) => (float[n, 8] y, int64[m] j) {
    t = Transpose(x) table = MatMul(x, t) weights = Softmax(table) y = MatMul(weights, x) j = Neg(i) }"""
GROW = "(float[1] x, int64[1] n) => (float[m] y, float[1] z) { y = Expand(x, n) z = Neg(x) }"


def pairs(rows, integers=1):
    return {"x": np.ones((rows, 8), "f"), "i": np.ones(integers, "int64")}


def grow(mib, value=1):
    return {"x": np.float32([value]), "n": np.int64([max(mib * MIB // 4, 1)])}


def pid_of(broker):
    return infermux.report("status", broker.socket)["pid"]


def held_by(pid):
    """Its private memory and all of its arenas, whoever has touched them, in MiB."""
    arenas = [
        file for file in Path(f"/proc/{pid}/fd").iterdir() if "memfd:infermux" in os.path.realpath(file)
    ]
    return memory_of(pid, "RssAnon") + sum(file.stat().st_blocks for file in arenas) * 512 / MIB


def page_faults(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7])


@pytest.fixture
def models(tmp_path):
    return save(tmp_path / "pairs.onnx", PAIRS), save(tmp_path / "grow.onnx", GROW)


def test_a_burst_is_given_back_around_what_is_still_in_use(serve, models):
    with serve(*models) as broker, broker.connect() as busy, broker.connect() as silent:
        pid = pid_of(broker)
        busy.infer("pairs", pairs(4))
        before = held_by(pid)
        below = silent.empty(64 * MIB, "uint8")
        below[:] = 1
        (kept_input := silent.empty(MIB, "uint8"))[:] = 7
        for client in busy, silent:
            assert (client.infer("pairs", pairs(4000, 8 * MIB))["j"] == -1).all()
        silent.infer("grow", grow(1, 4))  # The next output takes over its buffer.
        kept_output = silent.infer("grow", grow(1, 5), returns="views")["y"]
        assert held_by(pid) > before + 256
        del below
        eventually(lambda: busy.infer("pairs", pairs(4)) and held_by(pid) < before + 12)
        assert (kept_input == 7).all() and (kept_output == 5).all()
        assert (silent.infer("pairs", pairs(4, 8 * MIB))["j"] == -1).all()


def test_many_small_outputs_are_given_back_after_the_sweeps_have_stopped(serve, models):
    with serve(*models) as broker, broker.connect() as client:
        pid = pid_of(broker)
        views = [client.infer("grow", grow(1), returns="views") for _ in range(64)]
        before = held_by(pid)
        time.sleep(4.5)  # Nothing shows that they have stopped. A shorter wait would only let it pass.
        del views
        eventually(lambda: held_by(pid) < before - 56)


def test_strings_are_given_back_and_those_past_the_budget_are_refused(serve, tmp_path):
    graph = "(string[n] x, int64[1] i) => (string[1] y) { all = Concat<axis=0>(x, x) y = Gather(all, i) }"
    with (
        serve(save(tmp_path / "m.onnx", graph), memory_budget="200MiB") as broker,
        broker.connect() as client,
    ):
        before = memory_of(pid := pid_of(broker), "RssAnon")
        assert client.infer("m", {"x": ["a" * 1000] * 40_000, "i": [0]})["y"].size == 1
        eventually(lambda: memory_of(pid, "RssAnon") < before + 16)
        with pytest.raises(infermux.OutOfMemoryError, match="--memory-budget"):
            client.infer("m", {"x": ["a" * 100_000] * 1800, "i": [0]})


def test_steady_traffic_keeps_its_pages_through_sweeps(serve, models):
    with serve(*models) as broker, broker.connect() as client, broker.connect() as other:
        pid, inputs = pid_of(broker), pairs(1000, MIB)
        other.infer("grow", grow(128))
        for _ in range(8):
            client.infer("pairs", inputs)
        faults, held = page_faults(pid), held_by(pid)
        eventually(lambda: client.infer("pairs", inputs) and held_by(pid) < held - 100)
        assert page_faults(pid) - faults < 1000  # One request touches 10,000 pages.


def test_a_request_past_the_budget_fails_alone(serve, models):
    with serve(*models, memory_budget="200MiB") as broker, broker.connect() as client:
        for model, inputs in ("pairs", pairs(8000)), ("pairs", pairs(4, 16 * MIB)), ("grow", grow(100)):
            requests = [
                client.submit("pairs", pairs(4)),
                client.submit(model, inputs),
                client.submit("pairs", pairs(4)),
            ]
            with pytest.raises(
                infermux.OutOfMemoryError, match=r"needs \d+ MiB more.* of 200 MiB.*--memory-budget"
            ):
                requests.pop(1).result(WAIT_LIMIT)
            assert all((request.result(WAIT_LIMIT)["j"] == -1).all() for request in requests)
        assert (client.infer("grow", grow(60))["y"] == 1).all()
        status = infermux.report("status", broker.socket)
        assert status["memory_used_bytes"] <= status["memory_budget_bytes"] == 200 * MIB
        assert status["restarts"] == 0


def test_an_idle_model_makes_room_for_a_request(serve, models, tmp_path):
    width = save_scaling(tmp_path / "idle.onnx", 2, 48)
    with serve(tmp_path, memory_budget="220MiB") as broker, broker.connect() as client:
        client.infer("grow", grow(0))
        assert factor_of(client, "idle", width) == 2
        assert (client.infer("grow", grow(76))["y"] == 1).all()
        assert "unloaded model 'idle', to make room" in broker.log


def test_clients_and_models_reserve_address_space_only_as_they_need_it(build, models, tmp_path):
    config = write_config(
        tmp_path, [{"name": f"m{index}", "path": models[1]} for index in range(8)], threads=2
    )
    command = [
        build / "bin/infermuxd",
        "--device",
        "cpu",
        "--socket",
        socket := tmp_path / "socket",
        "--config",
        config,
    ]
    limit = (4 << 30, 4 << 30)
    with subprocess.Popen(
        command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit)
    ) as broker:
        try:
            clients = [infermux.connect(socket) for _ in range(24)]
            for index, client in enumerate(clients):
                assert client.infer(f"m{index % 8}", grow(0, index))["y"] == index
            held = [clients[0].infer("m0", grow(mib, mib), returns="views")["y"] for mib in (1, 8, 100)]
            assert [set(y[:: MIB // 8]) for y in held] == [{1}, {8}, {100}]
            for client in clients:
                client.close()
        finally:
            broker.terminate()


def test_models_share_one_pool_of_threads(serve, models, tmp_path):
    def threads(count, **settings):
        config = write_config(
            tmp_path,
            [{"name": f"m{index}", "path": models[0]} for index in range(count)],
            workers=2,
            **settings,
        )
        with serve(config=config) as broker:
            return len(list(Path(f"/proc/{pid_of(broker)}/task").iterdir()))

    alone = threads(1, threads=1)
    assert threads(10, threads=2) == alone + min(len(os.sched_getaffinity(0)), 2) - 1


# The Python client's own memory


@pytest.fixture
def cramped(serve, models, build, tmp_path):
    """A client whose arena holds three outputs of 2 MiB."""
    paths = [*models, build / "tests/plugins/scripted.so"]
    config = write_config(
        tmp_path, [{"path": path} for path in paths], classes=[{"host_arena": {"output": "7MiB"}}]
    )
    with serve(config=config) as broker, broker.connect() as client:
        yield client


@pytest.mark.parametrize("returns", ["copies", "views"])
def test_map_sends_no_more_than_its_outputs_have_room_for(cramped, returns):
    results = cramped.map("grow", (grow(2, value) for value in range(40)), returns=returns)
    assert [outputs["y"][-1] for outputs in results] == list(range(40))


def test_map_sends_again_what_found_no_room_for_unforeseen_outputs(cramped):
    inputs = grow(0)

    def stream():
        for value in range(40):
            inputs["x"][0], inputs["n"][0] = value, 1 if value < 5 else MIB // 2
            yield inputs

    assert [outputs["y"][-1] for outputs in cramped.map("grow", stream())] == list(range(40))
    with pytest.raises(infermux.OutOfMemoryError):
        list(cramped.map("grow", [grow(0), grow(8)]))


def test_map_expects_larger_outputs_of_larger_inputs(cramped):
    sizes = [1] * 20 + [MIB // 4] * 20
    results = cramped.map("pairs", (pairs(1, size) for size in sizes), returns="views")
    assert [len(outputs["j"]) for outputs in results] == sizes


def test_infer_frees_results_that_nobody_refers_to(cramped):
    for _ in range(5):
        for _ in range(3):
            cramped.submit("grow", grow(2), returns="views")
        eventually(
            lambda: not any(each["in_flight"] for each in infermux.report("clients", cramped._settings[0]))
        )
        assert (cramped.infer("grow", grow(6))["y"] == 1).all()


@pytest.mark.parametrize("returns", ["views", "resident"])
def test_a_link_keeps_only_the_output_that_it_names(cramped, returns):
    links = []
    for value in range(8):
        links.append((request := cramped.submit("grow", grow(2, value), returns=returns)).output("z"))
        request.result(WAIT_LIMIT)
    del request
    assert [cramped.infer("grow", {**grow(0), "x": link})["z"] for link in links] == list(range(8))


def test_a_request_that_waits_keeps_only_the_output_that_it_links_to(harness, gate):
    with harness.broker.connect(class_name="small") as client, gate:
        client.submit("single", directives(gate=gate), unordered=True)
        gate.wait()
        waiting = []
        for value in range(3):
            source = client.submit(
                "scripted", directives(filler=6 * MIB, x=np.float32([value])), unordered=True
            )
            waiting.append(client.submit("single", directives(x=source.output("y")), unordered=True))
            assert source.result(WAIT_LIMIT)["y"] == value
        gate.open()
        assert [request.result(WAIT_LIMIT)["y"] for request in waiting] == [0, 1, 2]
