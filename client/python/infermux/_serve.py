"""A private broker for a script or a test."""

import atexit
import numbers
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NoReturn

from . import _programs
from ._client import CONNECT_SECONDS, Client, PathLike, connect
from ._errors import TimeoutError, UnavailableError
from ._launcher import BrokerProcess
from ._pytorch import broker_environment

Model = PathLike | Mapping[str, PathLike]

_REAPER = Path(__file__).absolute().with_name("_reaper.py")


class Broker:
    """A broker from `serve`. It ends with `stop`, its `with` block, or the process that started it."""

    def __init__(self, socket: PathLike | None, arguments: list[str]) -> None:
        folder = tempfile.mkdtemp(prefix="infermux.")
        self.socket = str(Path(socket or Path(folder, "socket")).absolute())
        self._folder = folder
        self._owner = os.getpid()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it is read until `stop`
        self._last_log = ""
        reaper = [sys.executable, "-I", "-S", str(_REAPER), str(self._owner), folder]
        # In a session of its own, Ctrl-C reaches only the owner, which may want to carry on.
        self._reaper = BrokerProcess(
            [*reaper, str(_programs.FOLDER / "infermuxd"), "--socket", self.socket, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=broker_environment(),
            start_new_session=True,
        )
        atexit.register(self.stop)

    def __enter__(self) -> "Broker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<infermux.Broker at {self.socket}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Broker cannot be pickled; pass its socket, or a client from its connect()")

    def connect(
        self,
        *,
        timeout: float | None = CONNECT_SECONDS,
        name: str | None = None,
        class_name: str | None = None,
    ) -> Client:
        """Like `infermux.connect`, to this broker."""
        return connect(self.socket, timeout=timeout, name=name, class_name=class_name)

    @property
    def log(self) -> str:
        """What the broker has printed."""
        if self._log.closed:
            return self._last_log
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def stop(self) -> None:
        """Lets requests finish, and waits for the broker to exit. In a forked child it does nothing."""
        if os.getpid() != self._owner:
            return
        self._reaper.terminate()
        self._reaper.wait()
        self._last_log = self.log
        self._log.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        atexit.unregister(self.stop)

    def _await_start(self, timeout: float | None) -> None:
        try:
            is_ready = self._reaper.wait_until_ready(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"the broker did not start within {timeout} s\n{self.log}".strip()) from None
        if not is_ready:
            raise UnavailableError(
                self.log.strip() or f"infermuxd ended with status {self._reaper.returncode}"
            )


def _model_arguments(model: Model) -> Iterator[str]:
    if isinstance(model, Mapping):
        yield from (f"{name}={Path(path).absolute()}" for name, path in model.items())
    elif isinstance(model, (str, os.PathLike)):
        yield model if isinstance(model, str) else str(Path(model).absolute())
    else:
        raise TypeError(f"a model must be a file's path or a dict of them, not {type(model).__name__}")


def _option_argument(key: str, value: object) -> str:
    option = f"--{key.replace('_', '-')}"
    if value is True:
        return option
    if not isinstance(value, (str, os.PathLike, numbers.Real)):
        raise TypeError(f"{key} must be a path, a string or a number, not {type(value).__name__}")
    return f"{option}={value}"


def serve(
    *models: Model,
    config: PathLike | None = None,
    socket: PathLike | None = None,
    timeout: float | None = None,
    **options: PathLike | int | None,
) -> Broker:
    """Starts a private broker, and returns once it serves.

    A model is a path, "NAME=PATH" or a mapping from names to paths. `options` are those of infermuxd, such as
    `device="cpu"` or `no_supervisor=True`. If the broker cannot start,
    UnavailableError carries its message.
    """
    given = {key: value for key, value in {"config": config, **options}.items() if value is not None}
    arguments = [_option_argument(key, value) for key, value in given.items() if value is not False]
    broker = Broker(
        socket, [*arguments, "--", *(word for model in models for word in _model_arguments(model))]
    )
    try:
        broker._await_start(timeout)
    except BaseException:
        broker._reaper.send_signal(signal.SIGINT)  # A model that is loading would be waited for.
        broker.stop()
        raise
    return broker
