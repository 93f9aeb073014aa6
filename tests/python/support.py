"""What the package's tests share."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import infermux
import numpy as np
from infermux import _dtypes

WAIT_LIMIT = 20  # seconds; reached only by a failing test
WINDOW = 8
X = np.arange(8, dtype=np.float32).reshape(2, 4)
Y = (2 * X + 1).tolist()


class Stage:
    """A broker that runs in `folder`. A model named after a type returns its input x as y."""

    def __init__(self, serve, build, folder, config=None, **options):
        self.folder = folder
        path = folder / "config.yaml"
        path.write_text(json.dumps({"workers": 3, **(config or self.default_config(build))}))
        with working_in(folder):
            self.broker = serve(config=path, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.broker.stop()

    @staticmethod
    def default_config(build):
        names = ["affine", "arithmetic", "nonzero", "no_inputs", "lookup", "sevens"]
        models = [{"path": f"{build}/tests/models/{name}.onnx"} for name in names]
        models += [
            {"name": name, "path": f"{build}/tests/plugins/echo.so", "options": {"dtype": element.number}}
            for name, element in _dtypes.BY_NAME.items()
        ]
        scripted = f"{build}/tests/plugins/scripted.so"
        models += [{"path": scripted}, {"name": "single", "path": scripted, "instances": 1}]
        small = {"name": "small", "window": WINDOW, "host_arena": {"input": "1MiB", "output": "8MiB"}}
        return {"models": models, "classes": [{"name": "default"}, small]}


@contextlib.contextmanager
def working_in(folder):
    before = os.open(".", os.O_RDONLY)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
        os.close(before)


class Gate:
    """Holds a plugin until it is opened; see tests/fixtures/plugins/gate.h."""

    numbers = itertools.count(1)

    def __init__(self, folder):
        self.folder = folder
        self.number = next(self.numbers)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.open()

    def open(self):
        (self.folder / f"gate-{self.number}.open").touch()

    def close(self):
        for path in self.folder.glob(f"gate-{self.number}.*"):
            path.unlink()

    def wait(self, state="reached"):
        eventually((self.folder / f"gate-{self.number}.{state}").exists)


def directives(value=0, gate=None, filler=0, x=None):
    """Inputs of the scripted plugin; see tests/fixtures/plugins/scripted.h."""
    return {"directives": np.array([value, 0, gate.number if gate else 0, 0, filler, 0]), "x": x}


def eventually(condition):
    deadline = time.monotonic() + WAIT_LIMIT
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)


def echo(client, dtype, value, **options):
    return client.infer(dtype, {"x": value}, **options)["y"]


def is_read_in_place(client, gate, value, change):
    """Whether the broker sees `change`, which is made to a float32 vector after its submission."""
    request = client.submit("scripted", directives(gate=gate, x=value))
    gate.wait()
    change[...] = 12345
    gate.open()
    return bool((request.result(WAIT_LIMIT)["y"] == 12345).all())


def start_script(source, *arguments, **options):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def run_script(source, *arguments):
    """Returns what it prints. It must succeed without a word on stderr."""
    with start_script(source, *arguments) as script:
        output, errors = script.communicate(timeout=WAIT_LIMIT)
    assert (script.returncode, errors) == (0, "")
    return output


def in_forked_child(action):
    """Fails unless `action` returns."""
    if (pid := os.fork()) == 0:
        try:
            action()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def kill_broker(broker):
    """Returns once the serving process is dead. Its supervisor starts another."""
    pid = infermux.report("status", broker.socket)["pid"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{pid}").exists())


def client_names(broker):
    return [client["name"] for client in infermux.report("clients", broker.socket)]
