"""Waiting under asyncio. The loop watches the client's descriptor, so no thread is needed."""

import asyncio
import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from . import _native
from ._errors import TimeoutError, UnavailableError, WouldBlockError

# No event tells of a broker's return, so a task tries to connect this often.
_BROKER_RETRY_SECONDS = 0.01

T = TypeVar("T")
# Takes a ticket, and returns one if there is no room.
Attempt = Callable[[int], _native.PendingRequest | int]

_watchers: dict[tuple[asyncio.AbstractEventLoop, _native.Connection], "weakref.ref[Watcher]"] = {}


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class Deadline:
    """One call's time limit. If it has none, it waits for an absent broker as long as `connect` would."""

    def __init__(self, timeout: float | None, connect_timeout: float | None) -> None:
        self._clock = asyncio.get_running_loop().time
        self._connect_timeout = connect_timeout
        self.timeout = timeout
        self.when = None if timeout is None else self._clock() + timeout

    def left(self) -> float | None:
        return None if self.when is None else self.when - self._clock()

    sleep = staticmethod(asyncio.sleep)

    async def retry_while_unavailable(self, attempt: Callable[[], T]) -> T:
        """Repeats a call, which tries to connect only once, while the broker is away or loads the model."""
        start, limit = self._clock(), self._connect_timeout if self.when is None else self.left()
        while True:
            try:
                return attempt()
            except UnavailableError:
                if limit is not None and self._clock() - start >= limit:
                    raise
            except WouldBlockError as error:
                if self.when is not None and self._clock() >= self.when:
                    raise TimeoutError(f"{error}, after {self.timeout} s") from None
            await asyncio.sleep(_BROKER_RETRY_SECONDS)


class Watcher:
    """Collects one connection's results in one loop, while tasks are inside its `with` block."""

    def __init__(self, loop: asyncio.AbstractEventLoop, connection: _native.Connection) -> None:
        self._loop = loop
        self._connection = connection
        self._users = 0
        self._polling_thread: int | None = None
        # By model, the tasks that wait for room. Only the first of each has a ticket.
        self.queues: dict[str, collections.OrderedDict[asyncio.Future[None], None]] = {}
        self._descriptor = connection.descriptor()
        # The loop owns the watcher, and may be closed before it retires.
        self._close = weakref.finalize(self, _forget, (loop, connection), self._descriptor)
        loop.add_reader(self._descriptor, self._poll)

    def __enter__(self) -> "Watcher":
        self._users += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._users -= 1
        if self._users == 0 and not self._loop.is_closed():
            self._loop.call_soon(self._retire)  # Not at once: the task's next request may need it.

    def _retire(self) -> None:
        if self._users == 0 and self._close.alive:
            self._loop.remove_reader(self._descriptor)
            self._close()

    def _poll(self) -> None:
        self._polling_thread = threading.get_ident()
        try:
            self._connection.poll()
        finally:
            self._polling_thread = None

    def _wake(self, future: "asyncio.Future[None]") -> None:
        if self._polling_thread == threading.get_ident():
            _resolve(future)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(_resolve, future)

    async def _until_done(self, future: "asyncio.Future[None]", deadline: float | None) -> None:
        timer = None if deadline is None else self._loop.call_at(deadline, _resolve, future)
        try:
            await future
        finally:
            if timer:
                timer.cancel()

    async def until_ended(self, pending: _native.PendingRequest, deadline: float | None) -> bool:
        """False if the deadline, in the loop's time, comes first."""
        future: asyncio.Future[None] = self._loop.create_future()
        pending.listen(lambda: self._wake(future))
        try:
            await self._until_done(future, deadline)
        except asyncio.CancelledError:
            self._connection.cancel(pending)
            raise
        return bool(pending.ended)

    async def submit_in_order(
        self, model: str, attempt: Attempt, deadline: float | None
    ) -> _native.PendingRequest | None:
        """Waits for room behind the model's earlier tasks. None if the deadline comes first."""
        queue = self.queues.setdefault(model, collections.OrderedDict())
        turn: asyncio.Future[None] = self._loop.create_future()
        queue[turn] = None
        try:
            if len(queue) > 1:
                await self._until_done(turn, deadline)
            return await self._submit_with_ticket(attempt, deadline) if next(iter(queue)) is turn else None
        finally:
            del queue[turn]
            if not queue:
                del self.queues[model]
            elif not self._loop.is_closed():
                _resolve(next(iter(queue)))

    async def _submit_with_ticket(
        self, attempt: Attempt, deadline: float | None
    ) -> _native.PendingRequest | None:
        ticket = 0
        try:
            while deadline is None or self._loop.time() < deadline:
                seen = self._connection.progress()
                if not isinstance(outcome := attempt(ticket), int):
                    return outcome
                ticket = outcome
                await self._until_room(seen, deadline)
            return None
        finally:
            self._connection.withdraw(ticket)

    async def _until_room(self, seen: int, deadline: float | None) -> None:
        future: asyncio.Future[None] = self._loop.create_future()
        retry = self._loop.time() + _native.RETRY_MS / 1000
        self._connection.listen_for_room(seen, lambda: self._wake(future))
        await self._until_done(future, retry if deadline is None else min(retry, deadline))


def _forget(key: tuple[asyncio.AbstractEventLoop, _native.Connection], descriptor: int) -> None:
    del _watchers[key]
    os.close(descriptor)


def _find_watcher(connection: _native.Connection) -> Watcher | None:
    reference = _watchers.get((asyncio.get_running_loop(), connection))
    return reference() if reference else None


def watch(connection: _native.Connection) -> Watcher:
    """The running loop's watcher of this connection."""
    if not (watcher := _find_watcher(connection)):
        key = (asyncio.get_running_loop(), connection)
        watcher = Watcher(*key)
        _watchers[key] = weakref.ref(watcher)
    return watcher


async def until_ended(connection: _native.Connection, pending: _native.PendingRequest) -> None:
    with watch(connection) as watcher:
        await watcher.until_ended(pending, None)


async def _submit(
    connection: _native.Connection, model: str, attempt: Attempt, limit: Deadline
) -> _native.PendingRequest:
    """It tries before it watches, since in a forked child watching would wait for a broker."""
    tries_first = not ((watcher := _find_watcher(connection)) and model in watcher.queues)
    while True:
        if tries_first:
            if not isinstance(outcome := await limit.retry_while_unavailable(lambda: attempt(0)), int):
                return outcome
            connection.withdraw(outcome)
        with watch(connection) as watcher, contextlib.suppress(UnavailableError):
            if pending := await watcher.submit_in_order(model, attempt, limit.when):
                return pending
            raise TimeoutError("not sent in time: earlier requests take up the window or the arena")
        tries_first = True


async def run(
    connection: _native.Connection, model: str, attempt: Attempt, limit: Deadline
) -> _native.PendingRequest:
    """Submits a request, and returns its pending request once it has ended."""
    pending = await _submit(connection, model, attempt, limit)
    with watch(connection) as watcher:
        if not await watcher.until_ended(pending, limit.when):
            connection.cancel(pending)
            raise TimeoutError(f"no result within {limit.timeout} s")
    return pending
