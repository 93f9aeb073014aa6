"""Keeps a stream of requests in flight, as many as their outputs leave room for."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ._outputs import Outputs
from ._request import Request

Inputs = Mapping[str, Any]

# The rest of the arena is for the result that the caller is reading, and for gaps.
_SHARE = 2


class _Window:
    """Expects each request's outputs to be as large as the largest so far, scaled up for larger inputs."""

    def __init__(self, ask_room: Callable[[], int]) -> None:
        self._ask_room = ask_room
        self._room = 0
        self._largest = self._its_inputs = 0
        self.requests: collections.deque[tuple[Request, int]] = collections.deque()
        self._input_size = 0

    def add(self, request: Request, input_size: int) -> None:
        self.requests.append((request, input_size))
        self._input_size += input_size

    def take(self) -> Outputs:
        request, input_size = self.requests[0]
        outputs = request.result()
        self.requests.popleft()
        self._input_size -= input_size
        self._learn(request, input_size)
        return outputs

    def _learn(self, request: Request, input_size: int) -> None:
        if request._pending.output_size >= self._largest:
            self._largest, self._its_inputs = request._pending.output_size, input_size

    def has_room_for(self, input_size: int) -> bool:
        """Nothing is known of the outputs before the first result, so the second request waits for that."""
        if not self.requests:
            return True
        if not self._room:
            self._room = self._ask_room()
            first, first_size = self.requests[0]
            first._connection.wait(first._pending, None)
            self._learn(first, first_size)
        count = max(len(self.requests) + 1, (self._input_size + input_size) / max(self._its_inputs, 1))
        return count * self._largest * _SHARE <= self._room


def _size_of(inputs: Inputs) -> int:
    size = 0
    for value in inputs.values() if type(inputs) is dict else ():
        size += getattr(value, "nbytes", 0)
    return size


def run(
    submit: Callable[[Inputs], Request], stream: Iterable[Inputs], ahead: int, ask_room: Callable[[], int]
) -> Iterator[Outputs]:
    window = _Window(ask_room)
    try:
        for inputs in stream:
            size = _size_of(inputs)
            while not window.has_room_for(size):
                yield window.take()
            window.add(submit(inputs), size)
            if len(window.requests) == ahead:
                yield window.take()
        while window.requests:
            yield window.take()
    finally:
        for request, _ in window.requests:
            request.cancel()
