"""Private brokers."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import infermux
import pytest
from support import Gate, Harness, X, Y, eventually, run_script, start_script, working_in


@pytest.fixture
def affine(build):
    return build / "tests/models/affine.onnx"


def test_it_serves_until_its_block_ends(serve, affine, tmp_path):
    (tmp_path / "-a b=é.onnx").symlink_to(affine)
    with working_in(tmp_path):
        broker = serve(Path("-a b=é.onnx"), f"second={affine}", {"third": affine}, workers=2, config=None)
    with broker, broker.connect() as client:
        assert client.models() == ["-a b=é", "second", "third"]
        assert infermux.report("status", broker.socket)["state"] == "Operational"
    broker.stop()
    assert "model 'third' runs on the CPU" in broker.log
    assert not Path(broker.socket).parent.exists()


def test_a_failed_start_carries_the_brokers_message(serve, affine, build, harness, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for models, options, words in [
        (["absent.onnx"], {}, "absent.onnx"),
        ([build / "tests/models/unknown_operator.onnx"], {}, "Imaginary"),
        ([affine], {"no_such": 1}, "--no-such"),
        ([affine], {"socket": harness.broker.socket}, harness.broker.socket),
    ]:
        with pytest.raises(infermux.UnavailableError, match=words):
            serve(*models, **options)
    assert not list(tmp_path.iterdir())


def test_a_slow_start_times_out(serve, build, tmp_path):
    gate = Gate(tmp_path)
    model = {"path": f"{build}/tests/plugins/scripted.so", "options": {"load_gate": gate.number}}
    with gate, pytest.raises(infermux.TimeoutError, match="did not start"):
        Harness(serve, build, tmp_path, {"models": [model]}, timeout=0.3)


def test_it_outlives_the_thread_that_started_it(serve, affine):
    with ThreadPoolExecutor(1) as pool:
        broker = pool.submit(serve, affine).result()
    with broker, broker.connect() as client:
        assert all(client.infer("affine", {"x": X})["y"].tolist() == Y for _ in range(1000))


def test_a_forked_child_does_not_stop_it_and_exiting_does(affine):
    source = """
import os, sys, infermux
broker = infermux.serve(sys.argv[1], device="cpu")
if os.fork() == 0:
    with broker:
        sys.exit()
os.wait()
print(*broker.connect(timeout=0).models(), broker.socket)
"""
    model, socket = run_script(source, affine).split()
    assert model == "affine" and not Path(socket).parent.exists()


def test_it_survives_ctrl_c_but_not_its_owner(affine):
    source = """
import os, signal, sys, infermux
broker = infermux.serve(sys.argv[1], device="cpu")
signal.signal(signal.SIGINT, lambda *_: None)
os.killpg(0, signal.SIGINT)
if os.fork() == 0:  # It keeps everything open that the owner had.
    os._exit(len(sys.stdin.read()))
print(*broker.connect(timeout=0).models(), broker.socket, flush=True)
sys.stdin.read()
"""
    with start_script(source, affine, stdin=-1, start_new_session=True) as owner:
        model, socket = owner.stdout.readline().split()
        os.kill(owner.pid, signal.SIGKILL)
        assert model == "affine"
        eventually(lambda: not Path(socket).parent.exists())


def test_objects_given_for_files_are_explained(serve, harness):
    with pytest.raises(TypeError, match="a file's path or a dict of them, not bytes"):
        serve(b"\x08\x08")
    with pytest.raises(TypeError, match=r"config must be a path.*not dict"):
        serve(config={"models": []})
    with pytest.raises(TypeError, match="pass its socket"):
        pickle.dumps(harness.broker)
