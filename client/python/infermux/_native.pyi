"""The extension, in client/python/native. Timeouts are seconds, or None for no limit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ._inputs import Converter
from ._outputs import Outputs

VERSION: str
MAX_RANK: int
RETRY_MS: int

_Shape = tuple[int, ...]
_Spec = tuple[str, str, list[int | str | None] | None, int]

@final
class Tensor:
    def __new__(
        cls, dtype: int, shape: Sequence[int], address: int, size: int, on_device: bool, owner: object, /
    ) -> Tensor: ...
    @property
    def layout(self) -> tuple[int, _Shape, int, int, bool]:
        """The constructor's first five arguments."""
    def check(self) -> None:
        """Raises StateLostError if its memory has gone with the broker."""
    def view_bytes(self) -> NDArray[np.uint8]: ...

@final
class PendingRequest:
    @property
    def ended(self) -> int: ...
    def listen(self, listener: Callable[[], object], /) -> None:
        """Calls it when the request ends, in whichever thread collects it, or at once if it has ended."""
    def outputs(self) -> Outputs: ...
    @property
    def output_size(self) -> int:
        """In bytes, once it has ended."""
    def keep_only(self, names: set[str], /) -> None:
        """Lets go of all other outputs, now or when it ends."""

@final
class Connection:
    def __new__(
        cls, socket: str | None, timeout: float | None, name: str | None, class_name: str | None, /
    ) -> Connection: ...
    @property
    def ended(self) -> int: ...
    @property
    def converters(self) -> dict[str, Converter]: ...
    def open(self) -> None: ...
    def close(self) -> None: ...
    def models(self) -> list[str]: ...
    def describe(self, model: str, timeout: float | None, /) -> tuple[list[_Spec], list[_Spec], int]: ...
    def metadata(self, model: str, timeout: float | None, /) -> list[str]:
        """Each key, followed by its value."""
    def output_room(self, model: str, timeout: float | None, /) -> int: ...
    def allocate(self, dtype: int, shape: int | Sequence[int], on_device: bool, /) -> Tensor: ...
    def infer(
        self,
        model: str,
        converter: dict[str, int],
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None,
        timeout: float | None,
        returns: str,
        unordered: bool,
        deadline: float | None,
        latest_only: int,
        stream: int,
        /,
    ) -> Outputs: ...
    def submit(
        self,
        model: str,
        converter: dict[str, int],
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None,
        timeout: float | None,
        returns: str,
        unordered: bool,
        deadline: float | None,
        latest_only: int,
        stream: int,
        /,
    ) -> PendingRequest: ...
    submit_leaving_room = submit
    def try_submit(
        self,
        model: str,
        converter: dict[str, int],
        inputs: Mapping[str, Any],
        outputs: Iterable[str] | None,
        timeout: float | None,
        returns: str,
        unordered: bool,
        deadline: float | None,
        latest_only: int,
        stream: int,
        ticket: int,
        /,
    ) -> PendingRequest | int:
        """If there is no room, returns the ticket to try again with. The first is 0."""
    def withdraw(self, ticket: int, /) -> None: ...
    def cancel(self, pending: PendingRequest, /) -> None: ...
    def lend(self, span: Tensor, file: int, /) -> Tensor: ...
    def reclaim(self, loan: Tensor, /) -> None: ...
    def update_weights(
        self, model: str, weights: tuple[tuple[str, Tensor], ...], timeout: float | None, /
    ) -> int: ...
    def wait(self, awaited: PendingRequest | int, timeout: float | None, /) -> bool: ...
    def poll(self) -> None: ...
    def descriptor(self) -> int: ...
    def progress(self) -> int: ...
    def listen_for_room(self, seen: int, listener: Callable[[], object], /) -> None:
        """Calls it once `progress` has left `seen`, in whichever thread polls, or at once if it has."""

def name_status(status: int, /) -> str: ...
def describe_dtype(dtype: int, /) -> tuple[str, int]: ...
def admin(socket: str | None, command: str, timeout: float | None, /) -> str: ...
def dlpack_export(
    tensor: Tensor, type_code: int, ordinal: int, versioned: bool, owner: object, /
) -> object: ...
def dlpack_import(capsule: object, /) -> tuple[int, tuple[int, int, int], _Shape, _Shape | None]:
    """The address, the type's code, bits and lanes, the shape and the strides."""

def gpu_ordinal(tensor: Tensor, /) -> int: ...
def gpu_copy(to: Tensor, source: Tensor, /) -> None: ...
def gpu_hold(tensor: Tensor, stream: int, /) -> bool:
    """imux_hold_for_stream, and whether it succeeded."""

def gpu_synchronize(tensor: Tensor, stream: int, /) -> None:
    """Waits for a stream of the tensor's GPU, or with 0 for all of this process's."""

def runner_attach() -> None: ...
def runner_receive() -> tuple[int, str, dict[str, Any]] | None: ...
def runner_send(kind: int, text: str, tensors: dict[str, tuple[int, Any]], /) -> None: ...
