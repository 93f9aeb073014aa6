"""A version runs from its own copy of the model's files, and no state of the cache changes a result."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import infermux
import numpy as np
import pytest
from in_process import contents, one_thread_config, open_session, run_session
from onnx_files import MIB, factor_of, memory_of, save_scaling
from real_models import MODELS
from support import eventually, kill_broker


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/infermux/models"


def answer(serve, path):
    with serve(path) as broker, broker.connect() as client:
        return factor_of(client, path.stem)


def factor_and_version(client):
    return factor_of(client, "m", timeout=20), client.infer("m", {"x": np.ones((1, 128), "f")}).model_version


def overwrite_weights(path, factor):
    path.with_suffix(".data").write_bytes((np.eye(128, dtype="f") * factor).tobytes())


@pytest.mark.parametrize("is_external", [False, True])
def test_a_version_outlasts_its_files_and_a_restart(serve, build, tmp_path, is_external):
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=is_external)
    with serve(path) as broker, broker.connect() as client:
        for file in tmp_path.glob("m.*"):
            file.write_bytes(b"")
        assert factor_and_version(client) == (2, 1)
        path.unlink()
        kill_broker(broker)
        assert factor_and_version(client) == (2, 1)
        save_scaling(path, 3, is_external=is_external)
        subprocess.run([build / "bin/infermuxctl", "--socket", broker.socket, "reload", "m"], check=True)
        assert factor_and_version(client) == (3, 2)


@pytest.mark.parametrize(("factor", "expected"), [(None, (2, 1)), (3, (3, 2))])
def test_a_lost_copy_makes_a_new_version_only_if_the_files_have_changed(
    serve, tmp_path, cache, factor, expected
):
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=True)
    with serve(path) as broker, broker.connect() as client:
        shutil.rmtree(cache)
        if factor:
            overwrite_weights(path, factor)
        assert factor_and_version(client) == (2, 1)
        kill_broker(broker)
        assert factor_and_version(client) == expected


def test_weights_that_change_behind_an_unchanged_graph_are_noticed(serve, tmp_path, cache):
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=True)
    eventually(lambda: answer(serve, path) == 2 and list(cache.glob("*/memo.json")))
    before = path.with_suffix(".data").stat()
    overwrite_weights(path, 3)
    os.utime(path.with_suffix(".data"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(serve, path) == 3


def test_a_second_start_uses_the_first_ones_entries(serve, tmp_path, cache):
    save_scaling(path := tmp_path / "m.onnx", 2)
    assert answer(serve, path) == 2
    (weights,) = cache.glob("*/weights")
    written = weights.stat().st_ctime_ns
    with serve(shutil.copy(path, tmp_path / "renamed.onnx")) as broker:
        assert (
            str(weights) in Path(f"/proc/{infermux.report('status', broker.socket)['pid']}/maps").read_text()
        )
    assert weights.stat().st_ctime_ns == written


def scramble(file):
    file.write_bytes(bytes(byte ^ 0x40 for byte in file.read_bytes()))


DAMAGE = {"scrambled": scramble, "emptied": lambda file: file.write_bytes(b""), "removed": Path.unlink}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_made_again(serve, tmp_path, cache, damage):
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=True)
    eventually(lambda: answer(serve, path) == 2 and list(cache.glob("*/memo.json")))
    for name in "weights", "model.onnx", "graph.onnx", "m.data", "@model.onnx", "memo.json", "@manifest":
        files = list(cache.glob(f"*/{name}"))
        assert files
        for file in files:
            file.chmod(0o600)
            damage(file)
        with serve(path) as broker, broker.connect() as client:
            assert factor_of(client, "m") == 2
            assert infermux.report("models", broker.socket)[0]["batching"] == "proven"
        assert "not cached" not in broker.log and "without being prepared" not in broker.log


def open_to_others(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)


@pytest.mark.parametrize(
    "spoil", [lambda cache: cache.parents[1].touch(), open_to_others], ids=["a_file", "shared"]
)
def test_without_a_cache_a_version_still_keeps_its_weights(serve, tmp_path, cache, spoil):
    spoil(cache)
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=True)
    with serve(path) as broker, broker.connect() as client:
        overwrite_weights(path, 3)
        assert factor_and_version(client) == (2, 1)
    assert "model 'm' is not cached" in broker.log and not list(cache.glob("*"))


@pytest.mark.parametrize("options", ["ro", "size=32k", "size=128k"], ids=["read_only", "full", "fills_up"])
def test_a_cache_without_room_stops_no_model(build, tmp_path, cache, options):
    """In the last case the copy fits, and the prepared model does not."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("it cannot make a mount namespace")
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=True)
    cache.mkdir(parents=True)
    script = f'mount -t tmpfs -o {options},mode=700 none "$0" && exec "$@"'
    daemon = [build / "bin/infermuxd", "--device", "cpu", "--socket", socket := tmp_path / "socket", path]
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script, cache, *daemon], stderr=subprocess.PIPE
    ) as broker:
        try:
            with infermux.connect(socket) as client:
                assert factor_of(client, "m") == 2
                overwrite_weights(path, 3)
                assert factor_of(client, "m") == 2
        finally:
            broker.terminate()
        assert (b"without being prepared" if "128" in options else b"is not cached") in broker.stderr.read()


def test_brokers_that_start_at_once_share_one_entry(serve, tmp_path, cache):
    save_scaling(path := tmp_path / "m.onnx", 2)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda _: answer(serve, path), range(6))) == [2] * 6
    assert len(list(cache.glob("*/weights"))) == 1 and not list(cache.glob("draft-*"))


def test_the_oldest_entries_go_but_none_that_is_in_use(serve, tmp_path, cache):
    save_scaling(first := tmp_path / "first.onnx", 2)
    save_scaling(second := tmp_path / "second.onnx", 3)
    with serve(first):
        in_use = [file.parent for name in ("weights", "@model.onnx") for file in cache.glob(f"*/{name}")]
        for name, size in ("huge", 17 << 30), ("newer", 1), ("draft-dead", 1):
            (cache / name).mkdir()
            with (cache / name / "file").open("wb") as sparse:
                sparse.truncate(size)
        for age, folder in enumerate([*in_use, cache / "draft-dead", cache / "huge", cache / "newer"]):
            os.utime(folder, (age, age))
        (cache / "trimmed").unlink()
        assert answer(serve, second) == 3
        assert all(folder.exists() for folder in [*in_use, cache / "newer"])
        assert not (cache / "huge").exists() and not (cache / "draft-dead").exists()


def test_all_sessions_share_one_copy_of_the_weights(serve, tmp_path):
    def memory(size):
        width = save_scaling(path := tmp_path / "m.onnx", 2, size)
        with serve(path) as broker, broker.connect() as client:
            requests = [client.submit("m", {"x": np.ones((1, width), "f")}) for _ in range(32)]
            assert all(request.result()["y"][0, 0] == 2 for request in requests)
            pid = infermux.report("status", broker.socket)["pid"]
            reported = infermux.report("models", broker.socket)[0]["memory_bytes"] / MIB
            private = memory_of(pid, "Pss_Anon", "smaps_rollup")
            maps = Path(f"/proc/{pid}/smaps").read_text().split("/weights\n")[1:]
            return private + sum(int(part.split("\nPss:")[1].split()[0]) for part in maps) / 1024, reported

    (small, _), (large, reported) = memory(1 / 16), memory(64)
    assert 56 < large - small < 80 and 64 <= reported < 88


def test_writes_through_a_mapping_are_noticed(serve, tmp_path):
    save_scaling(path := tmp_path / "m.onnx", 2, is_external=True)
    weights = np.memmap(path.with_suffix(".data"), "f", "r+")
    for factor in 4, 8:
        weights *= 2
        time.sleep(0.1)  # A file that has just changed is not remembered anyway.
        assert answer(serve, path) == factor


def test_a_file_that_is_cut_short_as_it_is_read_harms_no_broker(serve, tmp_path):
    save_scaling(path := tmp_path / "m.onnx", 2, 32)
    whole = path.read_bytes()
    with serve(path) as broker, ThreadPoolExecutor(1) as pool:
        for attempt in range(6):
            path.write_bytes(whole)
            load = pool.submit(infermux.load, path, name=f"m{attempt}", socket=broker.socket)
            time.sleep(attempt / 1000)
            path.write_bytes(b"")
            assert not isinstance(load.exception(), infermux.BrokerLostError)
        assert "crashed" not in broker.log


def test_real_models_give_the_same_bytes_from_a_cold_cache_a_warm_one_and_in_process(serve, build, tmp_path):
    cases = {}
    for number, (file, make_inputs) in enumerate(MODELS.items()):
        (path := tmp_path / f"m{number}.onnx").symlink_to(build / "tests/models" / file)
        inputs = make_inputs(2)
        cases[path] = inputs, run_session(open_session(path), inputs)
    config = one_thread_config(tmp_path, cases)
    for _ in "cold cache", "warm cache":
        with serve(config=config) as broker, broker.connect() as client:
            for path, (inputs, in_process) in cases.items():
                outputs = client.infer(path.stem, inputs)
                for name, expected in in_process.items():
                    if isinstance(expected, list):  # A classifier's maps come as a table.
                        expected = np.float32([list(row.values()) for row in expected])
                    assert contents({name: outputs[name]}) == contents({name: expected}), path.resolve()
