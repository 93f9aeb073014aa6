"""Reports and commands, which are for the broker's owner."""

import json
import os
import queue
import re
import sys
import threading
from pathlib import Path
from typing import Any

from . import _native
from ._client import CONNECT_SECONDS, PathLike, absolute


def _ask(command: str, socket: PathLike | None, timeout: float | None) -> Any:
    """Nothing interrupts the library's call, so it gets a thread, which Ctrl-C leaves behind."""
    answers: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()

    def call() -> None:
        try:
            answers.put(_native.admin(absolute(socket), command, timeout))
        except Exception as error:
            answers.put(error)

    caller = threading.Thread(target=call, daemon=True)
    caller.start()
    answer = answers.get()
    caller.join()
    if isinstance(answer, Exception):
        raise answer
    return json.loads(answer)


def _plain(value: Any) -> Any:
    """For what JSON lacks: NumPy's values, and paths."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _change_model(command: str, keys: dict[str, Any], socket: PathLike | None, timeout: float | None) -> int:
    model = {key: value for key, value in keys.items() if value is not None}
    if command == "load" and re.search(r"\.py(:\w+)?$", os.fspath(model["path"]), re.IGNORECASE):
        model.setdefault("python", sys.executable)
    model |= {key: Path(model[key]).absolute() for key in ("path", "plugin") if key in model}
    if "/" in os.fspath(model.get("python", "")):
        model["python"] = Path(model["python"]).absolute()
    text = json.dumps({"command": command, "model": model}, default=_plain, ensure_ascii=False)
    return int(_ask(text, socket, timeout)["version"])


def report(
    command: str = "status", socket: PathLike | None = None, *, timeout: float | None = CONNECT_SECONDS
) -> Any:
    """What `infermuxctl --json` prints for "status", "models", "clients" or "resources"."""
    return _ask(command, socket, timeout)


def load(
    path: PathLike, *, socket: PathLike | None = None, timeout: float | None = None, **settings: Any
) -> int:
    """Has a running broker serve another model, and returns its version once it does.

    `settings` are a model's keys in the config file, such as `name` and `max_batch`.
    """
    return _change_model("load", {"path": path, **settings}, socket, timeout)


def reload(
    name: str,
    path: PathLike | None = None,
    *,
    socket: PathLike | None = None,
    timeout: float | None = None,
    **settings: Any,
) -> int:
    """Replaces a model by its file as it is now, or by another, and returns the new version.

    Settings that are not given stay. If it fails, the old version goes on serving.
    """
    return _change_model("reload", {"name": name, "path": path, **settings}, socket, timeout)


def unload(name: str, *, socket: PathLike | None = None, timeout: float | None = None) -> None:
    """Stops serving a model."""
    _ask(json.dumps({"command": "unload", "name": name}, ensure_ascii=False), socket, timeout)
