"""Between tensors and the values that a Python model takes and gives."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _dtypes, _inputs, _native
from ._dtypes import STRING, Array, ElementType
from ._errors import ConversionError

# As the extension gives a tensor: an array, or the type's number, the shape and the bytes.
Received = Array | tuple[int, tuple[int, ...], bytes]

_PLAIN = (list, tuple, str, bytes, bool, int, float, complex)
_TEXT = (str, bytes)


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor))


def _as_array(value: Any) -> Array:
    if isinstance(value, (list, tuple, *_TEXT)):
        # NumPy's own strings would drop a final NUL, and turn numbers into text.
        boxed = np.array(value, object)
        if boxed.size and all(isinstance(item, _TEXT) for item in boxed.flat):
            return boxed
    try:
        found = _inputs.from_library(value)
    except (TypeError, ValueError) as error:
        raise ConversionError(f"cannot make a tensor of this {type(value).__name__}: {error}") from None
    return found if isinstance(found, np.ndarray) else found.on_host()


@dataclass(frozen=True)
class Layout:
    """What an example says of an input or an output."""

    element: ElementType
    rank: int
    native_dtype: "np.dtype[Any] | None"  # An array of it needs no conversion.

    @classmethod
    def of(cls, value: Any) -> "Layout":
        array = _as_array(value)
        if isinstance(value, (list, tuple)) and array.size == 0:
            raise ConversionError("it is an empty list, which shows no type; choose another example")
        is_text = all(isinstance(item, _TEXT) for item in array.flat) if array.dtype == object else False
        element = STRING if is_text or array.dtype.kind in "UST" else _dtypes.BY_NAME.get(array.dtype.name)
        if not element:
            raise ConversionError(
                f"it is a {type(value).__name__}, expected an array, a tensor, numbers or text"
            )
        if array.ndim > _native.MAX_RANK:
            raise ConversionError(f"it has {array.ndim} dimensions, expected at most {_native.MAX_RANK}")
        return cls(element, array.ndim, element.dtype if element.is_in_numpy else None)

    def describe(self, name: str, is_optional: bool = False) -> dict[str, Any]:
        return {
            "name": name,
            "dtype": self.element.name,
            "shape": [None] * self.rank,
            "optional": is_optional,
        }

    def conform(self, value: Any) -> Array:
        array = _inputs.convert(value, self.element, False)
        assert isinstance(array, np.ndarray)
        if array.ndim != self.rank:
            raise ConversionError(f"it has the shape {array.shape}, but had rank {self.rank} for the example")
        return array


def decode(received: Received) -> Array:
    if not isinstance(received, tuple):
        return received
    number, shape, data = received
    return _dtypes.decode(np.frombuffer(bytearray(data), np.uint8), _dtypes.BY_NUMBER[number], shape)


def _to_bytes(strings: Array) -> Array:
    encoded = [text.encode(errors="surrogateescape") for text in strings.flat]
    return np.array(encoded, object).reshape(strings.shape)


def _to_torch(array: Array, like: Any) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array).to(like.device)
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(like.dtype).to(like.device)


def make_adapter(example: Any) -> Callable[[Received], Any] | None:
    """A function that makes an input the same kind of value as its example. None if it arrives as that."""
    array = _as_array(example)
    if type(example) is np.ndarray and Layout.of(example).element.is_in_numpy:
        return None
    if _is_torch(example):
        return lambda received: _to_torch(decode(received), example)
    holds_bytes = array.size > 0 and isinstance(array.flat[0], bytes)

    def adapt(received: Received) -> Any:
        found = _to_bytes(decode(received)) if holds_bytes else decode(received)
        if isinstance(example, np.generic):
            return found[()]
        if isinstance(example, (list, tuple)) and isinstance(example[0], np.ndarray):
            return list(found)
        return found.tolist() if isinstance(example, _PLAIN) else found

    return adapt
