"""Submitted requests."""

import collections
import functools
import math
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import InvalidArgumentError, TimeoutError
from ._outputs import Outputs


@dataclass(frozen=True)
class Link:
    """An output of a request, finished or not, as an input of a later one."""

    _pending: _native.PendingRequest
    output: str


class _LinkedNames(set[str]):
    """Dies with its Request. Only links can reach the outputs then, so they are all that must stay."""

    def __init__(self, pending: _native.PendingRequest) -> None:
        self._pending = pending

    def __del__(self) -> None:
        self._pending.keep_only(set(self))


class Request:
    """A request from `Client.submit`. `result` or `await` gives its outputs; dropping it discards them."""

    __slots__ = ("_connection", "_linked", "_pending")
    _linked: _LinkedNames

    def __init__(self, connection: _native.Connection, pending: _native.PendingRequest) -> None:
        self._connection = connection
        self._pending = pending

    def __repr__(self) -> str:
        return f"<infermux.Request {'ended' if self._pending.ended else 'pending'}>"

    def output(self, name: str) -> Link:
        """Stands for that output as an input of this client's later requests, without waiting for it."""
        if not hasattr(self, "_linked"):
            self._linked = _LinkedNames(self._pending)
        self._linked.add(name)
        return Link(self._pending, name)

    def cancel(self) -> None:
        """Asks the broker to end it with CancelledError. If it has ended already, its result stands."""
        self._connection.cancel(self._pending)

    def done(self) -> bool:
        """Whether `result` would return or raise at once."""
        if not self._pending.ended:
            self._connection.poll()
        return bool(self._pending.ended)

    def result(self, timeout: float | None = None) -> Outputs:
        """Waits for the outputs, or raises the request's error. After a timeout it may be called again."""
        if not self._pending.ended and not self._connection.wait(self._pending, timeout):
            raise TimeoutError(f"no result within {timeout} s")
        return self._pending.outputs()

    def __await__(self) -> Generator[Any, None, Outputs]:
        from . import _event_loop  # Importing asyncio takes longer than all the rest.

        if not self.done():
            yield from _event_loop.until_ended(self._connection, self._pending).__await__()
        return self._pending.outputs()


def as_completed(
    connection: _native.Connection, requests: Iterable[Request], timeout: float | None
) -> Iterator[Request]:
    deadline = None if timeout is None else time.monotonic() + timeout
    left = {request._pending: request for request in requests}
    if any(request._connection is not connection for request in left.values()):
        raise InvalidArgumentError("a request belongs to another client")
    ended: collections.deque[_native.PendingRequest] = collections.deque()
    for pending in sorted(left, key=lambda pending: pending.ended or math.inf):
        pending.listen(functools.partial(ended.append, pending))
    while left:
        seen = connection.ended
        if ended:
            yield left.pop(ended.popleft())
        elif not connection.wait(seen, deadline and max(deadline - time.monotonic(), 0)):
            raise TimeoutError(f"{len(left)} requests have not ended within {timeout} s")
