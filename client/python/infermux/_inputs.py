"""Finds the array in whatever a caller passes as an input."""

import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _casting, _dtypes, _foreign, _native, _streams
from ._device import DeviceArray
from ._dtypes import Array, ElementType
from ._errors import ConversionError, Error, UnsupportedError
from ._foreign import Strided
from ._request import Link
from ._signature import Signature

_LISTS = (list, tuple, deque)
_PLAIN = (*_LISTS, str, bytes, int, float, complex)
# Sent for an unknown input, so that the broker says what the model has instead. If a reload has added
# that input, its type or shape is refused.
_UNFIT = np.empty((0,) * _native.MAX_RANK, np.complex128)


def _from_torch(tensor: Any, stream: int) -> Array | Strided:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_cuda:
        return _foreign.from_dlpack(tensor.contiguous(), stream)
    try:
        array: Array = tensor.numpy()
    except TypeError:  # NumPy lacks its type.
        strided = _foreign.from_dlpack(tensor)
        try:
            array = strided.on_host()
        except UnsupportedError:  # Without ml_dtypes. float32 holds all such values exactly.
            array = tensor.float().numpy()
    return array


def from_library(value: Any, stream: int = _streams.UNKNOWN) -> Array | Strided:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _from_torch(value, stream)
    has_dlpack = hasattr(value, "__dlpack__")
    # On the host, __array__ knows more types.
    if has_dlpack and not (hasattr(value, "__array__") and value.__dlpack_device__()[0] == _foreign.CPU):
        return _foreign.from_dlpack(value, stream)
    if not has_dlpack and hasattr(value, "__cuda_array_interface__"):
        return _foreign.from_cuda_interface(value, stream)
    return np.asarray(value)


def _has_masked_elements(value: Any) -> bool:
    """NumPy drops the masks of the arrays in a list."""
    if not isinstance(value, _LISTS):
        return isinstance(value, np.ma.MaskedArray) and bool(np.any(value.mask))
    may_nest = any(issubclass(kind, (*_LISTS, np.ma.MaskedArray)) for kind in set(map(type, value)))
    return may_nest and any(map(_has_masked_elements, value))


def _find_array(value: Any, element: ElementType, stream: int) -> Array | Strided:
    # Only a program that has imported numpy.ma can have a mask.
    if "numpy.ma" in sys.modules and _has_masked_elements(value):
        raise ConversionError("it has masked elements, which a model cannot be told of; fill them")
    if isinstance(value, (np.ndarray, np.generic)):
        return np.asarray(value)
    if isinstance(value, bytes) and element is not _dtypes.STRING:
        return np.frombuffer(value, np.uint8)
    try:
        if isinstance(value, _PLAIN) or (element is _dtypes.STRING and isinstance(value, Sequence)):
            return _casting.from_sequence(value, element)
        return from_library(value, stream)
    except Error:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise ConversionError(f"cannot convert {type(value).__name__} to {element.name}: {error}") from error


def convert(
    value: Any, element: ElementType, on_device: bool, stream: int = _streams.UNKNOWN
) -> Array | _native.Tensor:
    """An array of that type, or a Tensor of device memory. Other libraries' stays there if `on_device`."""
    if isinstance(value, DeviceArray):
        if value._element is element:
            return value._settled(stream)
        value = value._download(stream)
    array = _find_array(value, element, stream)
    if isinstance(array, Strided):
        if on_device and array.on_device and array.element is element and array.is_dense:
            return array.as_tensor()
        array = array.on_host()
    return _casting.cast(array, element)


class Converter(dict[str, int]):
    """A model's inputs and their types' numbers. The extension hands it all but arrays of those types."""

    def __init__(self, signature: Signature, stream: int = _streams.UNKNOWN) -> None:
        super().__init__(
            (name, _dtypes.BY_NAME[spec.dtype].number) for name, spec in signature.inputs.items()
        )
        self.signature = signature
        self.stream = stream

    def after(self, stream: object) -> "Converter":
        """For inputs that are being written on that stream."""
        return Converter(self.signature, _streams.handle_of(stream))

    def convert(self, name: str, value: Any) -> Array | _native.Tensor | tuple[_native.PendingRequest, str]:
        if isinstance(value, Link):
            return value._pending, value.output
        if name not in self:
            return _dtypes.encode(_UNFIT, _dtypes.flat_type(_UNFIT.dtype))
        element = _dtypes.BY_NUMBER[self[name]]
        try:
            found = convert(value, element, self.signature.on_device, self.stream)
            if isinstance(found, _native.Tensor) or (element.is_in_numpy and found.ndim <= _native.MAX_RANK):
                return found
            return _dtypes.encode(found, element)
        except Error as error:
            is_sequence = f"{name}.shapes" in self
            hint = f"; a sequence goes as its elements in one flat array, with '{name}.shapes'" * is_sequence
            error.args = (f"model '{self.signature.name}': input '{name}': {error}{hint}",)
            raise
