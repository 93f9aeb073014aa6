"""One exception for each status of libinfermux."""

import builtins
from typing import ClassVar


class Error(Exception):
    """The base of infermux's errors. `status` is the name that the C library has for it."""

    status: ClassVar[str] = "unknown"


class InvalidArgumentError(Error, ValueError):
    """A wrong type, shape, size or setting."""

    status = "invalid_argument"


class ConversionError(InvalidArgumentError, TypeError):
    """An input cannot be given the model's type without changing its meaning."""


class NotFoundError(Error, LookupError):
    """No such model, tensor, class or file."""

    status = "not_found"


class AlreadyExistsError(Error):
    """Done or taken before."""

    status = "already_exists"


class InvalidStateError(Error, RuntimeError):
    """Not allowed at this point, such as using a closed client."""

    status = "invalid_state"


class OutOfMemoryError(Error, MemoryError):
    """An arena, a staging area or the machine is full."""

    status = "out_of_memory"


class WouldBlockError(Error, BlockingIOError):
    """There is no room for the request until an earlier one ends."""

    status = "would_block"


class TimeoutError(Error, builtins.TimeoutError):
    """The caller's time ran out."""

    status = "timeout"


class UnavailableError(Error, ConnectionError):
    """No broker, or one that is starting, full or stopping."""

    status = "unavailable"


class BrokerLostError(Error, ConnectionError):
    """The connection, or a Python model's process, ended while the request was in flight. It may have run."""

    status = "broker_lost"


class PermissionDeniedError(Error, PermissionError):
    """The broker does not admit this user."""

    status = "permission_denied"


class UnsupportedError(Error, NotImplementedError):
    """This machine, broker or runtime cannot do that."""

    status = "unsupported"


class ExecutionFailedError(Error, RuntimeError):
    """The model refused these inputs, or failed."""

    status = "execution_failed"


class CudaError(Error, RuntimeError):
    """A call to the CUDA driver failed."""

    status = "cuda_error"


class ProtocolError(Error):
    """The other side sent something malformed."""

    status = "protocol_error"


class SystemCallError(Error, OSError):
    """A system call failed."""

    status = "system_error"


class InterruptedError(Error, builtins.InterruptedError):
    """The work was interrupted. Ctrl-C raises KeyboardInterrupt instead."""

    status = "interrupted"


class CancelledError(Error):
    """The request was cancelled."""

    status = "cancelled"


class DeadlineExceededError(Error, builtins.TimeoutError):
    """The request had not ended at its deadline."""

    status = "deadline_exceeded"


class ReplacedError(Error):
    """A newer `latest_only` request took its place."""

    status = "replaced"


class StateLostError(Error, RuntimeError):
    """A device array or a link is from before the broker's restart."""

    status = "state_lost"


class QuarantinedError(Error, RuntimeError):
    """The request, its sender or its model has crashed the broker, and is refused."""

    status = "quarantined"


class EvictedError(Error, ConnectionError):
    """An administrator has disconnected this client for good."""

    status = "evicted"


_CLASSES = {kind.status: kind for kind in Error.__subclasses__()}


def class_for(status: str) -> type[Error]:
    return _CLASSES.get(status, Error)
