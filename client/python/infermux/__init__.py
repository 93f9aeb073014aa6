"""The Python client of infermux, a shared-memory inference broker.

with infermux.connect() as client:
    outputs = client.infer("model", {"x": array})
"""

from ._admin import load, reload, report, unload
from ._client import Client, connect
from ._device import DeviceArray
from ._errors import (
    AlreadyExistsError,
    BrokerLostError,
    CancelledError,
    ConversionError,
    CudaError,
    DeadlineExceededError,
    Error,
    EvictedError,
    ExecutionFailedError,
    InterruptedError,
    InvalidArgumentError,
    InvalidStateError,
    NotFoundError,
    OutOfMemoryError,
    PermissionDeniedError,
    ProtocolError,
    QuarantinedError,
    ReplacedError,
    StateLostError,
    SystemCallError,
    TimeoutError,
    UnavailableError,
    UnsupportedError,
    WouldBlockError,
)
from ._loan import Loan
from ._model import model
from ._native import VERSION as __version__
from ._outputs import Outputs
from ._pytorch import export
from ._request import Link, Request
from ._serve import Broker, serve
from ._signature import Signature, TensorSpec

__all__ = [
    "AlreadyExistsError",
    "Broker",
    "BrokerLostError",
    "CancelledError",
    "Client",
    "ConversionError",
    "CudaError",
    "DeadlineExceededError",
    "DeviceArray",
    "Error",
    "EvictedError",
    "ExecutionFailedError",
    "InterruptedError",
    "InvalidArgumentError",
    "InvalidStateError",
    "Link",
    "Loan",
    "NotFoundError",
    "OutOfMemoryError",
    "Outputs",
    "PermissionDeniedError",
    "ProtocolError",
    "QuarantinedError",
    "ReplacedError",
    "Request",
    "Signature",
    "StateLostError",
    "SystemCallError",
    "TensorSpec",
    "TimeoutError",
    "UnavailableError",
    "UnsupportedError",
    "WouldBlockError",
    "__version__",
    "connect",
    "export",
    "load",
    "model",
    "reload",
    "report",
    "serve",
    "unload",
]
