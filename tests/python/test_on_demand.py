"""Models that are loaded when they are needed, and unloaded when they are idle or their memory is."""

import asyncio
import itertools
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import infermux
import numpy as np
import pytest
from onnx_files import MIB, factor_of, memory_of, save, save_scaling, write_config
from support import WAIT_LIMIT, Gate, directives, eventually, kill_broker, working_in


def models_of(broker):
    return {model["name"]: model for model in infermux.report("counters", broker.socket)["models"]}


def loaded(broker):
    return {name for name, model in models_of(broker).items() if model["loaded"]}


def save_many(folder, count, size):
    folder.mkdir(exist_ok=True)
    for index in range(count):
        width = save_scaling(folder / f"m{index}.onnx", index + 1, size)
    return width


def test_a_folder_is_served_and_only_requests_load_its_models(serve, build, tmp_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / "unrelated").mkdir()
    for name, factor in ("a.onnx", 2), ("B.ONNX", 3), ("nested/model.onnx", 4), (".hidden.onnx", 5):
        save_scaling(tmp_path / name, factor)
    (tmp_path / "notes.txt").write_text("no model")
    with serve(tmp_path) as broker, broker.connect() as client:
        assert client.models() == ["B", "a", "nested"]
        for command in ["wait", "a"], ["status"], ["models"], ["resources"], ["metrics"]:
            ctl = [build / "bin/infermuxctl", "--socket", broker.socket, *command]
            subprocess.run(ctl, check=True, stdout=subprocess.DEVNULL)
        assert not loaded(broker)
        assert (factor_of(client, "B"), factor_of(client, "nested")) == (3, 4)
        assert loaded(broker) == {"B", "nested"}


def test_as_many_models_as_a_broker_takes_start_without_being_read(serve, tmp_path):
    save_scaling(tmp_path / "m.onnx", 2)
    for index in range(1023):
        (tmp_path / f"{index}.onnx").write_text("no model")
    with serve(tmp_path) as broker, broker.connect() as client:
        assert (len(client.models()), factor_of(client, "m")) == (1024, 2)


def test_an_idle_model_is_unloaded_and_keeps_its_description_its_version_and_its_files(serve, tmp_path):
    save_scaling(path := tmp_path / "m.onnx", 2, metadata={"labels": "heron"})
    with serve(tmp_path, idle_seconds=1) as broker, broker.connect() as client:
        signature = client.describe("m")
        eventually(lambda: not loaded(broker))
        save_scaling(path, 3)
        assert (client.describe("m"), client.describe("m").metadata) == (signature, {"labels": "heron"})
        (record,) = infermux.report("models", broker.socket)
        assert (record["loaded"], record["batching"], record["memory_bytes"] > 0) == (False, "proven", True)
        assert models_of(broker)["m"]["loads"] == 1
        assert factor_of(client, "m") == 2
        kill_broker(broker)
        assert factor_of(client, "m", timeout=WAIT_LIMIT) == 2
        assert models_of(broker)["m"]["version"] == 1


def test_a_named_model_stays_unless_it_is_told_otherwise_and_keeps_its_updated_weights(
    serve, build, tmp_path
):
    linear = build / "tests/plugins/linear.so"
    models = [
        {"name": "stays", "path": linear},
        {"name": "goes", "path": linear, "idle_seconds": 1},
        {"name": "later", "path": linear, "on_demand": True, "idle_seconds": 1},
    ]
    with serve(config=write_config(tmp_path, models)) as broker, broker.connect() as client:
        assert "later" not in loaded(broker)
        before = client.infer("stays", {"x": [[1]]})["y"]
        for name in "goes", "later":
            assert client.update_weights(name, {"bias": np.int32([5])}) == 1
        eventually(lambda: loaded(broker) == {"stays"})
        Path(f"{broker.socket}.goes.weights").unlink()
        for name in "goes", "later":
            outputs = client.infer(name, {"x": [[1]]})
            assert (outputs["y"], outputs.weights_version, outputs.model_version) == (before + 5, 1, 1)


def test_a_model_that_cannot_be_loaded_fails_alone_until_it_is_mended(serve, tmp_path):
    save_scaling(tmp_path / "good.onnx", 2)
    (tmp_path / "bad.onnx").write_text("no model")
    with serve(tmp_path) as broker, broker.connect() as client:
        with pytest.raises(
            infermux.Error, match=r"^model 'bad': it cannot be loaded: bad\.onnx: it is not an ONNX"
        ):
            factor_of(client, "bad")
        assert factor_of(client, "good") == 2
        assert "not an ONNX file" in infermux.report("models", broker.socket)[0]["load_error"]
        save_scaling(tmp_path / "bad.onnx", 3)

        def is_mended():
            try:
                return factor_of(client, "bad") == 3
            except infermux.Error:
                return False

        eventually(is_mended)
        assert models_of(broker)["bad"]["version"] == 1


@pytest.fixture
def slow(serve, build, tmp_path):
    """A broker whose model "slow" loads only while the gate is open. The client knows its inputs."""
    scripted = build / "tests/plugins/scripted.so"
    with Gate(tmp_path) as gate:
        options = {"load_gate": gate.number, "poison": "poison"}
        models = [
            {"name": "quick", "path": scripted},
            {"name": "slow", "path": scripted, "on_demand": True, "options": options},
        ]
        with working_in(tmp_path):
            broker = serve(config=write_config(tmp_path, models))
        with broker, broker.connect() as client, gate:
            client.describe("quick")
            client._converters["slow"] = client._converters["quick"]
            yield broker, client, gate


def test_requests_wait_for_one_load_under_their_deadlines(slow):
    broker, client, gate = slow
    waiting = [client.submit("slow", directives(value), unordered=True) for value in range(5)]
    gate.wait()
    with pytest.raises(infermux.DeadlineExceededError):
        client.infer("slow", directives(), deadline=0.01)
    waiting[0].cancel()
    with pytest.raises(infermux.CancelledError):
        waiting[0].result(WAIT_LIMIT)
    with pytest.raises(infermux.TimeoutError, match="being loaded"):
        client.describe("slow", timeout=0.05)
    assert client.infer("quick", directives(7))["value"] == 7
    wrong = client.submit("slow", directives(), ["absent"], unordered=True)
    gate.open()
    assert [request.result(WAIT_LIMIT)["value"] for request in waiting[1:]] == [1, 2, 3, 4]
    with pytest.raises(infermux.NotFoundError, match="unknown output 'absent'"):
        wrong.result(WAIT_LIMIT)
    assert models_of(broker)["slow"]["loads"] == 1


def test_a_deadline_and_a_timeout_cover_a_clients_first_request_too(slow):
    broker, _, _ = slow
    with broker.connect() as client:
        with pytest.raises(infermux.DeadlineExceededError):
            client.infer("slow", directives(), deadline=0.02)
        with pytest.raises(infermux.DeadlineExceededError):
            asyncio.run(client.infer_async("slow", directives(), deadline=0.02))
        start = time.monotonic()
        with pytest.raises(infermux.TimeoutError):
            client.infer("slow", directives(), timeout=0.05)
        assert time.monotonic() - start >= 0.05


def test_a_broker_that_stops_loads_nothing_that_nobody_waits_for(serve, build, tmp_path):
    with Gate(tmp_path) as gate:
        scripted = {"path": build / "tests/plugins/scripted.so", "on_demand": True}
        models = [scripted | {"name": "first", "options": {"load_gate": gate.number}}, scripted]
        with working_in(tmp_path):
            broker = serve(config=write_config(tmp_path, models))
        with broker, broker.connect() as client, gate:
            for name in "first", "scripted":
                with pytest.raises(infermux.WouldBlockError):
                    client.describe(name, timeout=0)
            gate.wait()
            os.kill(infermux.report("status", broker.socket)["pid"], signal.SIGTERM)
            eventually(lambda: infermux.report("status", broker.socket)["state"] == "Draining")
    assert "model 'first'" in broker.log and "model 'scripted'" not in broker.log


def test_links_lead_to_and_from_a_model_that_is_loading(slow):
    _, client, gate = slow
    first = client.submit("quick", directives(x=np.float32([1, 2])), unordered=True)
    second = client.submit("slow", directives(x=first.output("y")), unordered=True)
    third = client.submit("quick", directives(x=second.output("y")), unordered=True)
    expected = first.result(WAIT_LIMIT)["y"].tolist()
    del first, second
    for _ in range(4):
        client.infer("quick", directives(x=np.float32([8, 9])))
    gate.open()
    assert third.result(WAIT_LIMIT)["y"].tolist() == expected


def test_a_task_waits_for_a_load_without_blocking_its_loop(slow):
    broker, _, gate = slow

    async def main():
        async with broker.connect() as client:
            task = asyncio.create_task(client.infer_async("slow", directives(3)))
            assert (await client.infer_async("quick", directives(4)))["value"] == 4
            assert not task.done()
            gate.open()
            assert (await task)["value"] == 3

    asyncio.run(main())


def test_a_model_whose_load_crashes_the_broker_twice_is_disabled(slow):
    _, client, gate = slow
    request = client.submit("slow", directives())
    gate.wait()
    (gate.folder / "poison").touch()
    gate.open()
    with pytest.raises(infermux.BrokerLostError):
        request.result(WAIT_LIMIT)
    with pytest.raises(infermux.BrokerLostError):
        client.infer("slow", directives(), timeout=WAIT_LIMIT)
    assert client.infer("quick", directives(1), timeout=WAIT_LIMIT)["value"] == 1
    with pytest.raises(infermux.QuarantinedError, match="loading it crashes"):
        client.infer("slow", directives())


def test_the_least_recently_used_model_makes_room_and_a_chain_needs_room_for_one(serve, tmp_path):
    width = save_many(tmp_path, 6, 32)
    with serve(tmp_path, memory_budget="230MiB") as broker, broker.connect() as client:
        for index in 0, 1, 2, 3, 0, 4, 0, 5:
            assert factor_of(client, f"m{index}", width) == index + 1
        assert {"m0", "m5"} <= loaded(broker) and "m1" not in loaded(broker)
    with serve(tmp_path, memory_budget="100MiB") as broker, broker.connect() as client:
        x = np.ones((1, width), "f")
        for index in range(4):
            client.describe(f"m{index}")
        for index in 3, 0, 1, 2, 3:
            x = (request := client.submit(f"m{index}", {"x": x})).output("y")
        assert request.result(WAIT_LIMIT)["y"][0, 0] == 4 * 1 * 2 * 3 * 4
        assert loaded(broker) == {"m3"}


def test_a_model_that_can_never_fit_is_refused_and_evicts_nothing(serve, tmp_path):
    save_scaling(tmp_path / "small.onnx", 2)
    save_scaling(tmp_path / "large.onnx", 2, 48)
    with serve(tmp_path, memory_budget="80MiB") as broker, broker.connect() as client:
        assert factor_of(client, "small") == 2
        with pytest.raises(infermux.OutOfMemoryError, match=r"'large': .*needs 48 MiB more.*--memory-budget"):
            client.describe("large")
        assert loaded(broker) == {"small"}


def test_a_model_that_swells_as_it_loads_is_refused_and_blocks_no_other(serve, tmp_path):
    save_scaling(tmp_path / "small.onnx", 2)
    graph = """(int64[1] i) => (float[1] y) {
        size = Constant<value=int64[1]{20000000}>() all = ConstantOfShape<value=float[1]{1}>(size)
        y = Gather(all, i) }"""
    save(tmp_path / "swells.onnx", graph)
    with serve(tmp_path, memory_budget="100MiB") as broker, broker.connect() as client:
        with pytest.raises(infermux.OutOfMemoryError, match=r"'swells'.*--memory-budget"):
            client.describe("swells")
        assert factor_of(client, "small") == 2
        assert infermux.report("status", broker.socket)["memory_used_bytes"] < 100 * MIB


def test_files_that_have_failed_to_load_evict_nothing_again(serve, tmp_path):
    save_scaling(tmp_path / "good.onnx", 2)
    (tmp_path / "bad.onnx").write_bytes(b"x" * 24 * MIB)
    with serve(tmp_path, memory_budget="100MiB") as broker, broker.connect() as client:
        for pause in 0, 1.1:  # The broker repeats a failure for a second.
            assert factor_of(client, "good") == 2
            time.sleep(pause)
            with pytest.raises(infermux.Error, match=r"'bad': it cannot be loaded: bad\.onnx"):
                client.describe("bad")
        assert loaded(broker) == {"good"}


def test_small_outputs_evict_an_idle_model_too(serve, tmp_path):
    width = save_scaling(tmp_path / "idle.onnx", 2, 16)
    save(tmp_path / "neg.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    with serve(tmp_path, memory_budget="120MiB") as broker, broker.connect() as client:
        assert factor_of(client, "idle", width) == 2
        views, x = [], np.ones(4096, "f")
        with pytest.raises(infermux.OutOfMemoryError):
            views.extend(client.infer("neg", {"x": x}, returns="views") for _ in itertools.count())
        assert loaded(broker) == {"neg"}


def test_a_long_run_of_a_small_model_holds_up_no_load(serve, build, tmp_path):
    width = save_scaling(tmp_path / "large.onnx", 2, 24)
    paths = build / "tests/plugins/scripted.so", tmp_path / "large.onnx"
    config = write_config(tmp_path, [{"path": path, "on_demand": True} for path in paths])
    with working_in(tmp_path):
        broker = serve(config=config, memory_budget="100MiB")
    with broker, broker.connect() as client, Gate(tmp_path) as gate:
        client.submit("scripted", directives(gate=gate))
        gate.wait()
        assert factor_of(client, "large", width, timeout=WAIT_LIMIT) == 2


def test_a_request_that_waits_for_room_is_not_taken_for_a_hang(serve, build, tmp_path):
    width = save_scaling(tmp_path / "idle.onnx", 2, 20)
    save(tmp_path / "neg.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    with Gate(tmp_path) as gate:
        slow = {"path": build / "tests/plugins/scripted.so", "options": {"load_gate": gate.number}}
        models = [each | {"on_demand": True} for each in (slow, {"path": tmp_path / "idle.onnx"})]
        config = write_config(tmp_path, [*models, {"path": tmp_path / "neg.onnx", "hang_seconds": 1}])
        with working_in(tmp_path):
            broker = serve(config=config, memory_budget="150MiB")
        with broker, broker.connect() as client, gate:
            assert factor_of(client, "idle", width) == 2
            with pytest.raises(infermux.WouldBlockError):
                client.describe("scripted", timeout=0)
            gate.wait()
            request = client.submit("neg", {"x": np.ones(24 * MIB, "f")}, returns="views")
            with pytest.raises(infermux.TimeoutError):
                request.result(2)
            gate.open()
            assert request.result(WAIT_LIMIT)["y"][-1] == -1
            assert "idle" not in loaded(broker)


def test_many_clients_use_five_budgets_of_models_in_random_order(serve, tmp_path):
    """docs/testing.md tells how to run it at length."""
    count, seconds = (
        int(os.environ.get("INFERMUX_TEST_MODELS", 60)),
        float(os.environ.get("INFERMUX_TEST_SECONDS", 3)),
    )
    size = 8
    budget = count * size // 5
    width = save_many(tmp_path / "models", count, size)
    with serve(tmp_path / "models", memory_budget=f"{budget}MiB") as broker, ThreadPoolExecutor(16) as pool:
        pid, end = infermux.report("status", broker.socket)["pid"], time.monotonic() + seconds

        def use(seed):
            choices, done = random.Random(seed), 0
            with broker.connect() as client:
                while done < 4 or time.monotonic() < end:
                    index = choices.randrange(count)
                    assert factor_of(client, f"m{index}", width) == index + 1
                    done += 1
            return done

        clients, peak = [pool.submit(use, seed) for seed in range(16)], 0
        while not all(client.done() for client in clients):
            peak = max(peak, memory_of(pid, "Pss", "smaps_rollup"))
            time.sleep(0.01)
        requests, models = sum(client.result() for client in clients), models_of(broker).values()
        loads, resident = sum(model["loads"] for model in models), sum(model["loaded"] for model in models)
        print(f"{requests} requests, {loads} loads, at most {peak:.0f} of {budget} MiB")
        assert (
            peak <= budget and infermux.report("status", broker.socket)["memory_used_bytes"] <= budget * MIB
        )
        assert loads - broker.log.count("unloaded model") == resident < loads
