"""A runner's main loop: the process that infermuxd starts for each instance of a Python model."""

import contextlib
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from . import _hosted, _native

# enum runner_message_kind
_LOAD, _RUN, _UPDATE, _DONE, _FAILED = range(5)

_PACKAGE = str(Path(__file__).parent)
_LONGEST_CAUSE = 240  # An error's message has 503 bytes, and the traceback should fit too.


def _explain(error: BaseException) -> str:
    """One line for the client, with the innermost call first. The log gets the usual traceback."""
    if isinstance(error, _hosted.ModelError):
        return str(error)
    traceback.print_exception(error)
    frames = [
        f"{Path(frame.filename).name}:{frame.lineno} in {frame.name}"
        for frame in reversed(traceback.extract_tb(error.__traceback__))
        if not frame.filename.startswith((_PACKAGE, "<frozen"))
    ]
    # Of a long one, the ends say where it was raised and which of the model's lines led there.
    frames[2:-3] = ["..."] if len(frames) > 6 else frames[2:-3]
    cause = type(error).__name__
    with contextlib.suppress(Exception):  # Its __str__ is the model's code too.
        cause = " ".join(f"{cause}: {error}".split()).removesuffix(":")[:_LONGEST_CAUSE]
    return f"{cause} (at {', from '.join(frames)})" if frames else cause


def _load(text: str, tensors: dict[str, Any]) -> _hosted.HostedModel:
    settings = json.loads(text)
    sys.argv[:] = [settings["path"]]
    module = _hosted.execute_file(settings["path"], tensors["source"].tobytes())
    return _hosted.HostedModel(*_hosted.find_model(module, settings["attribute"]), settings["options"])


def main() -> None:
    _native.runner_attach()
    receive, send, own_pid = _native.runner_receive, _native.runner_send, os.getpid()
    model: _hosted.HostedModel
    while message := receive():
        kind, text, tensors = message
        try:
            if kind == _RUN:
                send(_DONE, "", model.run(tensors))  # noqa: F821 - a load comes first
            elif kind == _LOAD:
                model = _load(text, tensors)
                send(_DONE, json.dumps(model.describe()), {})
            else:
                model.update_weights(tensors)
                send(_DONE, "", {})
        except BaseException as error:
            if os.getpid() != own_pid:  # The model has forked, and its child is leaving.
                raise
            send(_FAILED, _explain(error).encode(errors="replace").decode().replace("\0", " "), {})
        del message, tensors  # They may be large, and the next request far off.
