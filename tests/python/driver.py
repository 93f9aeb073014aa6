"""Another CUDA library, on the libcuda double: it owns memory and streams, and speaks both protocols."""

import contextlib
import ctypes
import os
import threading
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

NON_BLOCKING, NOT_READY = 1, 600


class DLTensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device", c_int32 * 2), ("rank", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("offset", c_uint64)),
    )


DELETER = ctypes.CFUNCTYPE(None, c_void_p)


class Legacy(ctypes.Structure):
    name = b"dltensor"
    _fields_ = (("tensor", DLTensor), ("manager", c_void_p), ("deleter", DELETER))


class Versioned(ctypes.Structure):
    name = b"dltensor_versioned"
    _fields_ = (
        *(("version", c_uint32 * 2), ("manager", c_void_p), ("deleter", DELETER)),
        *(("flags", c_uint64), ("tensor", DLTensor)),
    )


def open_capsule(capsule, kind):
    signature = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
    return kind.from_address(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, kind.name))


def take_over(capsule):
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), b"used_dltensor")


class Driver:
    def __init__(self, path, ordinal):
        self.library = ctypes.CDLL(str(path))
        self.ordinal = ordinal
        context, self.stream = c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), ordinal)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", byref(self.stream), NON_BLOCKING)
        self.allocations = []
        self.hold = Path(os.environ["CUDA_DOUBLE_STATE"], "hold")

    def close(self):
        for address in self.allocations:
            self.call("cuMemFree_v2", address)
        self.call("cuStreamDestroy_v2", self.stream)
        self.call("cuDevicePrimaryCtxRelease_v2", self.ordinal)

    def call(self, name, *arguments):
        assert getattr(self.library, name)(*arguments) == 0, name

    def upload(self, array):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(2 << 20))
        self.allocations.append(address)
        self.call("cuMemcpyHtoDAsync_v2", address, c_void_p(array.ctypes.data), c_size_t(array.nbytes), None)
        self.call("cuStreamSynchronize", None)
        return address.value

    def download(self, address, count):
        array = np.empty(count, np.float32)
        to = c_void_p(array.ctypes.data)
        self.call("cuMemcpyDtoHAsync_v2", to, c_uint64(address), c_size_t(array.nbytes), None)
        return array.tolist()

    @contextlib.contextmanager
    def pinned(self, count):
        """A float32 vector in host memory that streams write to when they get to it."""
        address = c_void_p()
        self.call("cuMemHostAlloc", byref(address), c_size_t(4 * count), 0)
        try:
            yield np.ctypeslib.as_array(ctypes.cast(address, POINTER(ctypes.c_float)), (count,))
        finally:
            self.call("cuMemFreeHost", address)

    def download_later(self, array, address):
        to = c_void_p(array.ctypes.data)
        self.call("cuMemcpyDtoHAsync_v2", to, c_uint64(address), c_size_t(array.nbytes), self.stream)

    def zero_slowly(self, address, size):
        """Queues much on a stream that no other waits for. Only the last step writes zeros."""
        self.hold.touch()
        for value in range(1000, -1, -1):
            self.fill(address, size, min(value, 1))
        threading.Timer(0.05, self.hold.unlink).start()

    def fill(self, address, size, byte):
        self.call("cuMemsetD8Async", c_uint64(address), byte, c_size_t(size), self.stream)

    def device_synchronizations(self):
        events = self.hold.with_name("events")
        return events.read_text().splitlines().count(f"{os.getpid()} device-synchronization")

    def is_idle(self):
        return self.library.cuStreamQuery(self.stream) != NOT_READY


class InterfaceArray:
    """Lies on the device as `view` lies in `whole`."""

    def __init__(self, driver, whole, view=None, **extras):
        view = whole if view is None else view
        self.address = driver.upload(whole) + view.ctypes.data - whole.ctypes.data
        interface = {**view.__array_interface__, "data": (self.address, False), "stream": None}
        self.__cuda_array_interface__ = {**interface, **extras}


class DlpackArray:
    """A float32 vector. Asked for a capsule, it orders the consumer's stream after the driver's."""

    def __init__(self, driver, array):
        self.driver = driver
        self.address = driver.upload(array)
        shape = (c_int64 * 1)(len(array))
        self.managed = Legacy(DLTensor(self.address - 8, (2, driver.ordinal), 1, 2, 32, 1, shape, None, 8))
        self.streams = []

    def __dlpack_device__(self):
        return 2, self.driver.ordinal

    def __dlpack__(self, stream):
        self.streams.append(stream)
        self.driver.call("cuStreamSynchronize", self.driver.stream)
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        return signature(("PyCapsule_New", ctypes.pythonapi))(byref(self.managed), Legacy.name, None)
