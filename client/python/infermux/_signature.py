"""What a model takes and gives."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from . import _native
from ._errors import DeadlineExceededError, TimeoutError, UnavailableError, WouldBlockError

T = TypeVar("T")

_PAUSE_SECONDS = 0.01


@dataclass(frozen=True)
class TensorSpec:
    """An input or output.

    `dtype` is a name such as "float32" or "string". A dynamic dimension of `shape` is its name, or None if it
    has none; `shape` itself is None if any rank will do.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    optional: bool = False


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs by name, in the model's order. `on_device`: it runs on the GPU.

    `metadata` has the key-value pairs of the model's file.
    """

    name: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    on_device: bool
    metadata: dict[str, str] = field(default_factory=dict, compare=False, repr=False)


def _await_load(ask: Callable[[str, float | None], T], model: str, timeout: float | None) -> T:
    """Without a timeout, the extension waits only as long as for connecting, and a load may take longer."""
    while True:
        try:
            return ask(model, timeout)
        except WouldBlockError as error:
            if timeout == 0:
                raise
            if timeout is not None:
                raise TimeoutError(f"{error}, after {timeout} s") from None
            time.sleep(_PAUSE_SECONDS)


def _is_loading(connection: _native.Connection, model: str) -> bool:
    try:
        connection.describe(model, 0)
    except (WouldBlockError, UnavailableError) as error:
        return isinstance(error, WouldBlockError)
    return False


def pauses_for_load(
    connection: _native.Connection, model: str, deadline: float, timeout: float | None
) -> Iterator[float]:
    """Yields times to sleep while the model is loading, for a request that cannot be sent before that."""
    start = time.monotonic()
    while _is_loading(connection, model):
        waited = time.monotonic() - start
        if waited >= deadline:
            raise DeadlineExceededError(f"model '{model}': the deadline passed while it was being loaded")
        if timeout is not None and waited >= timeout:
            error = TimeoutError if timeout else WouldBlockError
            raise error(f"model '{model}' is being loaded, after {timeout} s")
        yield min(_PAUSE_SECONDS, deadline - waited)


def fetch_metadata(connection: _native.Connection, model: str, timeout: float | None) -> dict[str, str]:
    texts = _await_load(connection.metadata, model, timeout)
    return dict(zip(texts[::2], texts[1::2], strict=True))


def fetch(connection: _native.Connection, model: str, timeout: float | None) -> Signature:
    *sides, on_device = _await_load(connection.describe, model, timeout)
    inputs, outputs = (
        {
            name: TensorSpec(name, dtype, None if shape is None else tuple(shape), bool(optional))
            for name, dtype, shape, optional in side
        }
        for side in sides
    )
    return Signature(model, inputs, outputs, bool(on_device))
