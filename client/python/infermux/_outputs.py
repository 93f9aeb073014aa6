"""Outputs that the extension cannot present by itself."""

from typing import Any

from . import _dtypes, _native
from ._device import DeviceArray
from ._dtypes import Array
from ._errors import NotFoundError


class Outputs(dict[str, Any]):
    """A request's outputs by name, with what made them and how the broker spent its time."""

    # The extension sets one attribute, and only those who ask pay for unpacking it.
    __slots__ = ("_stamp",)
    _stamp: bytes

    @property
    def model_version(self) -> int:
        """1, and one more after each reload."""
        return self._field(0)

    @property
    def weights_version(self) -> int:
        """0, or what `Client.update_weights` returned."""
        return self._field(1)

    @property
    def queued_seconds(self) -> float:
        return self._field(2) / 1e9

    @property
    def copy_seconds(self) -> float:
        return self._field(3) / 1e9

    @property
    def run_seconds(self) -> float:
        return self._field(4) / 1e9

    def _field(self, index: int) -> int:
        return memoryview(self._stamp).cast("Q")[index]


def decode(tensor: _native.Tensor, copies: bool) -> Array | DeviceArray:
    number, shape, _, _, on_device = tensor.layout
    if on_device:
        return DeviceArray(tensor)
    element = _dtypes.BY_NUMBER[number]
    array = _dtypes.decode(tensor.view_bytes(), element, shape)
    return array.copy() if copies and element.is_flat else array


def find_again(pending: _native.PendingRequest, name: str) -> _native.Tensor:
    """For a link to a request whose outputs have been presented. Like any link, it keeps its type."""
    output = pending.outputs().get(name)
    if output is None:
        raise NotFoundError(f"a link's source request has no output '{name}'")
    if isinstance(output, DeviceArray):
        return output._settled()
    return _dtypes.encode(output, _dtypes.BY_NAME.get(output.dtype.name, _dtypes.STRING))
