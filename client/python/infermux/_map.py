"""Keeps a stream of requests in flight, as many as their outputs leave room for."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ._errors import OutOfMemoryError
from ._outputs import Outputs
from ._request import Request

Inputs = Mapping[str, Any]

# The rest of the arena is for the result that the caller is reading, and for gaps.
_SHARE = 2

# Copying this much costs little beside a request. Larger inputs say more about their outputs' size.
_LARGEST_SPARE = 64 * 1024


def _size_of(inputs: Inputs) -> int:
    size = 0
    for value in inputs.values() if type(inputs) is dict else ():
        size += getattr(value, "nbytes", 0)
    return size


def _spare_copy(inputs: Inputs) -> Inputs | None:
    """For sending them again, since a stream may reuse its arrays."""
    spare = {}
    for name, value in inputs.items():
        if type(value) is not np.ndarray:
            return None
        spare[name] = value.copy()
    return spare


class _Window:
    """Expects each request's outputs to be as large as the largest so far, scaled up for larger inputs."""

    def __init__(self, submit: Callable[[Inputs], Request], ahead: int, ask_room: Callable[[], int]) -> None:
        self._submit, self._ask_room = submit, ask_room
        self._room = self._largest = self._its_inputs = self._input_size = 0
        self.ahead = ahead
        self.requests: collections.deque[tuple[Request, int, Inputs | None]] = collections.deque()

    def add(self, inputs: Inputs, input_size: int) -> None:
        request = self._submit(inputs)
        has_spare = 0 < input_size <= _LARGEST_SPARE
        self.requests.append((request, input_size, _spare_copy(inputs) if has_spare else None))
        self._input_size += input_size

    def take(self) -> Outputs:
        request, input_size, spare = self.requests[0]
        try:
            outputs = request.result()
        except OutOfMemoryError:
            if spare is None:
                raise
            self._send_again_alone(input_size, spare)
            return self.take()
        self.requests.popleft()
        self._input_size -= input_size
        self._learn(request, input_size)
        return outputs

    def _send_again_alone(self, input_size: int, inputs: Inputs) -> None:
        """The other requests may have had the memory, of the arena or of the broker's budget."""
        self.ahead = max(self.ahead // 2, 1)
        for request, _, _ in self.requests:
            request._connection.wait(request._pending, None)
        self.requests[0] = self._submit(inputs), input_size, None

    def _learn(self, request: Request, input_size: int) -> None:
        if request._pending.output_size >= self._largest:
            self._largest, self._its_inputs = request._pending.output_size, input_size

    def has_room_for(self, input_size: int) -> bool:
        """Nothing is known of the outputs before the first result, so the second request waits for that."""
        if not self.requests:
            return True
        if not self._room:
            self._room = self._ask_room()
            first, first_size, _ = self.requests[0]
            first._connection.wait(first._pending, None)
            self._learn(first, first_size)
        count = max(len(self.requests) + 1, (self._input_size + input_size) / max(self._its_inputs, 1))
        return count * self._largest * _SHARE <= self._room


def run(
    submit: Callable[[Inputs], Request], stream: Iterable[Inputs], ahead: int, ask_room: Callable[[], int]
) -> Iterator[Outputs]:
    window = _Window(submit, ahead, ask_room)
    try:
        for inputs in stream:
            size = _size_of(inputs)
            while not window.has_room_for(size):
                yield window.take()
            window.add(inputs, size)
            while len(window.requests) >= window.ahead:
                yield window.take()
        while window.requests:
            yield window.take()
    finally:
        for request, _, _ in window.requests:
            request.cancel()
