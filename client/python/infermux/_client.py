"""The client."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from numpy.typing import DTypeLike

from . import _dtypes, _map, _native, _request, _signature, _weights
from ._device import DeviceArray
from ._dtypes import Array
from ._errors import ConversionError, Error, InvalidArgumentError, NotFoundError
from ._inputs import Converter
from ._loan import Loan
from ._outputs import Outputs
from ._request import Request
from ._signature import Signature

Inputs = Mapping[str, Any]
Names = Sequence[str] | None
Returns = Literal["copies", "views", "device", "resident"]
PathLike = str | os.PathLike[str]
T = TypeVar("T")

CONNECT_SECONDS = 10.0
_LONGEST_NAME = 60
# What a request may get if its inputs were converted for an earlier version of the model.
_REFUSALS = (InvalidArgumentError, NotFoundError)


class Client:
    """A connection to the broker, from `connect`. Threads and tasks may share it.

    A forked child, or a process that unpickles it, makes a connection of its own on first use.
    Timeouts are in seconds, and None has no limit. Within its timeout, a call waits through a restart.
    """

    def __init__(
        self, socket: str | None, timeout: float | None, name: str | None, class_name: str | None
    ) -> None:
        self._settings = (socket, timeout, name, class_name)
        self._connection = _native.Connection(*self._settings)
        self._converters = self._connection.converters
        # Binding a method for each request would slow a small one down.
        self._infer, self._submit = self._connection.infer, self._connection.submit

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, self._settings

    def __repr__(self) -> str:
        return f"<infermux.Client of {self._settings[0] or 'the default socket'}>"

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends calls in progress and abandons unfinished requests. Arrays stay valid."""
        self._connection.close()

    def models(self) -> list[str]:
        """The names of the served models."""
        return self._connection.models()

    def describe(self, model: str, timeout: float | None = None) -> Signature:
        """Asks the broker for a model's inputs, outputs and metadata."""
        signature = self._fetch_converter(model, timeout).signature
        return dataclasses.replace(
            signature, metadata=_signature.fetch_metadata(self._connection, model, timeout)
        )

    def infer(
        self,
        model: str,
        inputs: Inputs,
        outputs: Names = None,
        timeout: float | None = None,
        *,
        returns: Returns = "copies",
        deadline: float | None = None,
        latest_only: int = False,
        stream: object = None,
    ) -> Outputs:
        """Runs one request, and returns the named outputs or all of them.

        They are ordinary arrays, unless `returns` asks for "views" of shared memory, for "device" arrays, or
        for them to stay "resident" where the model runs. The broker ends the request `deadline` seconds after
        taking it. With `latest_only`, it replaces the client's waiting request that has the same value.
        `stream` is the CUDA stream that is still writing the inputs: the call waits for it.
        """
        return self._send(
            self._infer,
            _REFUSALS,
            model,
            inputs,
            outputs,
            timeout,
            returns,
            True,
            deadline,
            latest_only,
            stream,
        )

    async def infer_async(
        self,
        model: str,
        inputs: Inputs,
        outputs: Names = None,
        timeout: float | None = None,
        *,
        returns: Returns = "copies",
        deadline: float | None = None,
        latest_only: int = False,
        stream: object = None,
    ) -> Outputs:
        """Like `infer`, while the event loop runs other tasks."""
        from . import _event_loop  # Importing asyncio takes longer than all the rest.

        limit = _event_loop.Deadline(timeout, self._settings[1])
        for pause in self._pauses_for_load(model, deadline, timeout):
            await limit.sleep(pause)
        converter = await limit.retry_while_unavailable(lambda: self._converter(model, 0, stream))

        def attempt(ticket: int) -> _native.PendingRequest | int:
            stream = converter.stream
            return self._connection.try_submit(
                model, converter, inputs, outputs, 0, returns, True, deadline, latest_only, stream, ticket
            )

        while True:
            try:
                return (await _event_loop.run(self._connection, model, attempt, limit)).outputs()
            except _REFUSALS as refusal:
                converter = self._refreshed_converter(converter, refusal)

    def submit(
        self,
        model: str,
        inputs: Inputs,
        outputs: Names = None,
        timeout: float | None = None,
        *,
        returns: Returns = "copies",
        deadline: float | None = None,
        latest_only: int = False,
        stream: object = None,
        unordered: bool = False,
    ) -> Request:
        """Starts a request. Results arrive in submission order, except for those that are `unordered`.

        If earlier requests fill the window or the arena, it waits up to `timeout` for room.
        """
        # The broker's own refusal comes later, as the result.
        pending = self._send(
            self._submit,
            ConversionError,
            model,
            inputs,
            outputs,
            timeout,
            returns,
            bool(unordered),
            deadline,
            latest_only,
            stream,
        )
        return Request(self._connection, pending)

    def as_completed(self, requests: Iterable[Request], timeout: float | None = None) -> Iterator[Request]:
        """Yields the requests as their results arrive. `timeout` is for all of them."""
        return _request.as_completed(self._connection, requests, timeout)

    def map(
        self,
        model: str,
        stream: Iterable[Inputs],
        outputs: Names = None,
        *,
        returns: Returns = "copies",
        ahead: int = 16,
    ) -> Iterator[Outputs]:
        """Yields the outputs for each of a stream's inputs, in order, with up to `ahead` in flight."""
        if ahead < 1:
            raise InvalidArgumentError(f"ahead is {ahead}, expected at least 1")
        method = self._connection.submit_leaving_room

        def submit(inputs: Inputs) -> Request:
            # Unordered, so that no other model's results hold these up, or wait behind them.
            sent = self._send(
                method, ConversionError, model, inputs, outputs, None, returns, True, None, False, None
            )
            return Request(self._connection, sent)

        yield from _map.run(submit, stream, ahead, lambda: self._connection.output_room(model, None))

    def update_weights(self, model: str, weights: Mapping[str, Any], timeout: float | None = 60) -> int:
        """Replaces some or all of a model's weights, as from a state_dict, and returns their new version."""
        tensors = tuple((name, _weights.convert(model, name, value)) for name, value in weights.items())
        return self._connection.update_weights(model, tensors, timeout)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> Array:
        """An array in shared memory, with undefined contents. As an input it is read in place."""
        element = _dtypes.flat_type(dtype)
        tensor = self._connection.allocate(element.number, shape, False)
        return _dtypes.decode(tensor.view_bytes(), element, tensor.layout[1])

    def device_empty(self, shape: int | Sequence[int], dtype: DTypeLike = "float32") -> DeviceArray:
        """Like `empty`, in GPU memory."""
        return DeviceArray(self._connection.allocate(_dtypes.flat_type(dtype).number, shape, True))

    def lend(self, memory: Any) -> Loan:
        """Lets the broker read inputs where they lie: in a SharedMemory, a memfd, or a CUDA array."""
        return Loan(self._connection, memory)

    def _send(
        self,
        method: Callable[..., T],
        refusals: type[Error] | tuple[type[Error], ...],
        model: str,
        inputs: Inputs,
        outputs: Names,
        timeout: float | None,
        returns: Returns,
        unordered: bool,
        deadline: float | None,
        latest_only: int,
        stream: object,
    ) -> T:
        """Calls the connection's `infer` or `submit`, and again if the model's signature has changed."""
        # The usual case is written out, since a further call would slow a small request down.
        converter = self._converters.get(model)
        if converter is None or stream is not None:
            for pause in self._pauses_for_load(model, deadline, timeout):
                time.sleep(pause)

            converter = self._converter(model, timeout, stream)
        while True:
            try:
                return method(
                    model,
                    converter,
                    inputs,
                    outputs,
                    timeout,
                    returns,
                    unordered,
                    deadline,
                    latest_only,
                    converter.stream,
                )
            except refusals as refusal:
                converter = self._refreshed_converter(converter, refusal)

    def _pauses_for_load(self, model: str, deadline: float | None, timeout: float | None) -> Iterable[float]:
        """The broker cannot end a request that it has not been sent, so the deadline is kept here."""
        if model in self._converters or not isinstance(deadline, int | float) or not deadline > 0:
            return ()
        return _signature.pauses_for_load(self._connection, model, deadline, timeout)

    def _converter(self, model: str, timeout: float | None, stream: object) -> Converter:
        converter = self._converters.get(model)
        if converter is None:
            converter = self._fetch_converter(model, timeout)
        return converter if stream is None else converter.after(stream)

    def _fetch_converter(self, model: str, timeout: float | None) -> Converter:
        converter = self._converters[model] = Converter(_signature.fetch(self._connection, model, timeout))
        return converter

    def _refreshed_converter(self, converter: Converter, refusal: Error) -> Converter:
        """Raises the refusal, unless a reload or a restart has changed the model's signature."""
        with contextlib.suppress(Error):
            signature = self._fetch_converter(converter.signature.name, 0).signature
            if signature != converter.signature:
                return Converter(signature, converter.stream)
        raise refusal


def absolute(socket: PathLike | None) -> str | None:
    """A child may start in, or move to, another folder."""
    return str(Path(socket).absolute()) if socket else None


def _script_name() -> str | None:
    """It tells programs apart better than "python" or "__main__.py" does, in reports and in quarantine."""
    script = Path(sys.argv[0] if sys.argv else "")
    name = (script.parent if script.name == "__main__.py" else script).name[:_LONGEST_NAME]
    return name if name.isprintable() and not name.startswith("-") and name else None


def connect(
    socket: PathLike | None = None,
    *,
    timeout: float | None = CONNECT_SECONDS,
    name: str | None = None,
    class_name: str | None = None,
) -> Client:
    """Connects, waiting up to `timeout` seconds for a broker that is absent, starting or full.

    `socket` defaults to $INFERMUX_SOCKET, and then to the broker's default. infermuxctl shows `name`.
    `class_name` picks a class of clients from the broker's config.
    """
    client = Client(absolute(socket), timeout, name or _script_name(), class_name)
    client._connection.open()
    return client
