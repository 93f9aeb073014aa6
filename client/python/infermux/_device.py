"""Arrays in the client's device arena."""

import contextlib
import math
import operator
import os
from typing import Any, NoReturn

import numpy as np

from . import _dtypes, _foreign, _native, _streams
from ._dtypes import Array, Shape
from ._errors import Error, InvalidArgumentError, InvalidStateError


class _Memory:
    """What an array shares with its slices.

    Neither protocol says when another library's kernels are done with memory that it was shown. So from then
    on, whatever uses or recycles that memory comes after the work on that library's stream, if known,
    and otherwise after all of the process's work on the GPU.
    """

    def __init__(self, tensor: _native.Tensor) -> None:
        self.consumers: set[int] = set()  # their streams
        self._tensor = tensor
        self._process = os.getpid()
        _, _, address, size, _ = tensor.layout
        self._is_mapped = address != 0 or size == 0

    def check_process(self) -> None:
        if self._process != os.getpid():
            raise InvalidStateError(
                "the device array belongs to the parent process: CUDA does not survive a fork"
            )

    def check_access(self) -> None:
        self.check_process()
        self._tensor.check()
        if not self._is_mapped:
            raise InvalidStateError(
                'a "resident" output can only be an input, unless the client had used device memory before'
            )

    def settle(self, writer: int = _streams.UNKNOWN) -> None:
        """Waits for the consumers, or only for the stream that the caller knows to be writing."""
        self.check_process()
        if self.consumers:
            for stream in [writer] if writer else list(self.consumers):
                _native.gpu_synchronize(self._tensor, stream)

    def _hold(self) -> bool:
        """Has the library keep the memory until the consumers are done, if it can."""
        self.check_process()
        if _streams.UNKNOWN in self.consumers:
            return False
        return all(_native.gpu_hold(self._tensor, stream) for stream in self.consumers)

    def __del__(self) -> None:
        if self.consumers:
            with contextlib.suppress(Error):
                if not self._hold():
                    self.settle()


class DeviceArray:
    """A dense array in GPU memory that is shared with the broker. As an input it is read in place.

    Other libraries use it without a copy, as in `torch.from_dlpack(array)` or `cupy.asarray(array)`.
    """

    def __init__(self, tensor: _native.Tensor, memory: _Memory | None = None) -> None:
        number, shape, address, size, _ = tensor.layout
        self.shape: Shape = shape
        self.address: int = address
        self.nbytes: int = size
        self._element = _dtypes.BY_NUMBER[number]
        self._tensor = tensor
        self._memory = memory or _Memory(tensor)

    @property
    def dtype(self) -> "np.dtype[Any]":
        return self._element.dtype

    def __repr__(self) -> str:
        return f"<infermux.DeviceArray {self._element.name} {list(self.shape)}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "DeviceArray":
        """Rows: an index, or a slice with no step."""
        rows = range(len(self))[index if isinstance(index, slice) else operator.index(index)]
        row_size = math.prod(self.shape[1:]) * self._flat_width()
        if isinstance(rows, int):
            return self._part(self.shape[1:], rows * row_size, row_size)
        if rows.step != 1:
            raise InvalidArgumentError(f"a slice of a device array has step {rows.step}, expected 1")
        return self._part((len(rows), *self.shape[1:]), rows.start * row_size, len(rows) * row_size)

    def reshape(self, *shape: Any) -> "DeviceArray":
        """The same memory in another shape, given as to NumPy."""
        return self._part(np.broadcast_to(False, self.shape).reshape(*shape).shape, 0, self.nbytes)

    def numpy(self) -> Array:
        """A copy in ordinary memory."""
        return self._download(_streams.UNKNOWN)

    def copy_from(self, value: Any) -> None:
        """Fills it from anything of the same shape that could be an input, and waits for the copy."""
        from ._inputs import convert  # It imports this module.

        self._memory.check_access()
        if isinstance(value, DeviceArray):
            value._memory.check_access()
        source = convert(value, self._element, on_device=True)
        if not isinstance(source, _native.Tensor):
            source = _dtypes.encode(source, self._element)
        if (shape := source.layout[1]) != self.shape:
            raise InvalidArgumentError(f"the shape is {list(shape)}, expected {list(self.shape)}")
        _native.gpu_copy(self._settled(), source)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a DeviceArray lies on the GPU; its method numpy() makes a copy")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DeviceArray cannot be pickled; its method numpy() makes a copy that can")

    def __dlpack_device__(self) -> tuple[int, int]:
        self._memory.check_access()
        return _foreign.CUDA, _native.gpu_ordinal(self._memory._tensor)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`stream` has nothing to wait for, but what later uses or recycles the array waits for it."""
        device = self.__dlpack_device__()
        if dl_device == (_foreign.CPU, 0) and copy is not False:
            return self.numpy().__dlpack__()
        if copy or dl_device not in (None, device) or not self._element.is_flat:
            raise BufferError(f"{self!r} can be shared where it is, if its elements take whole bytes")
        self._memory.consumers.add(_streams.of_consumer(stream))
        code, is_versioned = _foreign.TYPE_CODES[self._element], bool(max_version and max_version[0] >= 1)
        return _native.dlpack_export(self._tensor, code, device[1], is_versioned, self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._element.is_in_numpy:
            raise AttributeError(f"__cuda_array_interface__ cannot describe {self._element.name}; use DLPack")
        self._memory.check_access()
        self._memory.consumers.add(_streams.UNKNOWN)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.nbytes else 0, False),
            "strides": None,
            "stream": None,
        }

    def _settled(self, writer: int = _streams.UNKNOWN) -> _native.Tensor:
        self._memory.settle(writer)
        return self._tensor

    def _download(self, writer: int) -> Array:
        self._memory.check_access()
        return _dtypes.decode(_foreign.download(self._settled(writer)), self._element, self.shape)

    def _flat_width(self) -> int:
        return _dtypes.flat_type(self._element.name).bits // 8

    def _part(self, shape: Shape, offset: int, size: int) -> "DeviceArray":
        tensor = _native.Tensor(self._element.number, shape, self.address + offset, size, True, self._tensor)
        return DeviceArray(tensor, self._memory)
