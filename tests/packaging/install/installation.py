"""Runs commands, and uses an installation as its owner would."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from launcher import BrokerProcess

CHECKOUT = Path(__file__).resolve().parents[3]
# What the make that runs these tests, or a developer's shell, would pass on.
NOT_INHERITED = re.compile("MAKE|MFLAGS|BUILD|DEPS|DESTDIR|PREFIX|LIBRARIES|SANITIZE|LD_|PYTHONPATH|GIT_DIR")


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not NOT_INHERITED.match(name)}
    return inherited | {name: str(value) for name, value in variables.items()}


def attempt(*command, cwd="/", **variables):
    # pkgconf escapes each byte of an accented letter, which is then not UTF-8.
    options = {"capture_output": True, "errors": "surrogateescape", "timeout": 900}
    return subprocess.run(command, cwd=cwd, env=environment(**variables), **options)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
    return result.stdout


def files_under(folder):
    return {
        str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file()
    }


@dataclass
class Installation:
    prefix: Path  # holds include/, lib/ and share/
    programs: Path  # the folder that a user puts on PATH
    python: Path
    python_variables: dict = field(default_factory=dict)

    @property
    def model(self):
        return self.prefix / "share/infermux/demo/digits.onnx"

    def pkg_config(self, *options):
        return shlex.split(
            run("pkg-config", *options, "infermux", PKG_CONFIG_PATH=self.prefix / "lib/pkgconfig")
        )

    def compile_hello(self, program, *flags):
        run("cc", self.prefix / "share/doc/infermux/examples/hello.c", "-o", program, *flags)
        return program

    def run_python_hello(self, *arguments, **variables):
        script = Path(__file__).with_name("hello.py").read_text()
        return run(self.python, "-c", script, *arguments, **self.python_variables, **variables)

    @contextlib.contextmanager
    def serve(self, *options):
        """Yields the broker's socket, once it serves."""
        with tempfile.TemporaryDirectory() as folder:
            socket = Path(folder, "socket")
            command = [self.programs / "infermuxd", "--device", "cpu", "--socket", socket]
            with BrokerProcess([*command, *options, self.model], cwd="/", env=environment()) as broker:
                try:
                    assert broker.wait_until_ready(60)
                    yield socket
                finally:
                    broker.terminate()
            assert broker.returncode == 0

    @contextlib.contextmanager
    def gateway(self, socket):
        """Yields its URL."""
        command = [self.programs / "infermux-gateway", "--socket", socket, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            command, cwd="/", env=environment(), stderr=subprocess.PIPE, text=True
        ) as gateway:
            try:
                yield next(found[0] for line in gateway.stderr if (found := re.search(r"http://\S+", line)))
            finally:
                gateway.terminate()


def loaded_libraries(installation, socket):
    """Those of the process that serves."""
    status = json.loads(run(installation.programs / "infermuxctl", "status", "--json", "--socket", socket))
    lines = Path(f"/proc/{status['pid']}/maps").read_text().splitlines()
    return {Path(line.split(maxsplit=5)[5]) for line in lines if " r-xp " in line and ".so" in line}
