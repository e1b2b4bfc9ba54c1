"""Typed errors, and their form on the wire: RFC 9457 problem documents."""

import re
import reprlib
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import ValidationError

GENERATED_TOKEN = re.compile(r"(?<![0-9a-f])[0-9a-f]{48}(?![0-9a-f])")

_BY_CODE: dict[str, type["TensorwireError"]] = {}
_MAX_COMPLAINTS = 10_000
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxtuple, _BRIEF.maxlist, _BRIEF.maxstring, _BRIEF.maxother = 3, 24, 24, 200, 200


class TensorwireError(Exception):
    """The root of all errors. Each subclass is also the builtin that NumPy would raise."""

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500

    def __init__(self, detail: str, *, node: int | str | None = None, request: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.node = node
        """The graph node at fault, if one is."""
        self.request = request
        """The number of the SDK request that held that node."""

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls):
            _BY_CODE.setdefault(cls.code, cls)

    def __str__(self) -> str:
        return self.detail

    def at(self, node: int | str | None, op: str | None = None) -> Self:
        """The same error, blamed on a node. The copy has no traceback, so it keeps no tensor alive."""
        return type(self)(f"{op}: {self.detail}" if op else self.detail, node=node, request=self.request)

    def to_problem(self) -> dict[str, Any]:
        """The problem document that a server answers with."""
        where = {"node": self.node, "request": self.request}
        return {
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
            **{key: value for key, value in where.items() if value is not None},
        }


def from_problem(problem: Mapping[str, Any]) -> TensorwireError:
    kind = _BY_CODE.get(problem["code"], TensorwireError)
    return kind(problem["detail"], node=problem.get("node"), request=problem.get("request"))


def quoted(value: object) -> str:
    """A caller's value, escaped, short enough for an error message, and without a token that strayed into it."""
    text = GENERATED_TOKEN.sub("<token>", _BRIEF.repr(value[:80] if isinstance(value, bytes) else value))
    return text if len(text) <= 80 else f"{text[:77]}..."


def explain(error: ValidationError) -> str:
    """Pydantic's first few complaints on one line, without the input that they are about."""
    if error.error_count() > _MAX_COMPLAINTS:  # it can only list them all
        return f"{error.error_count()} of its fields are wrong"
    complaints = error.errors(include_input=False, include_url=False)[:3]
    places = (".".join(str(part)[:40] for part in complaint["loc"]) for complaint in complaints)
    return "; ".join(f"{place}: {c['msg']}" if place else c["msg"] for place, c in zip(places, complaints))


class ShapeError(TensorwireError, ValueError):
    """Shapes do not fit the op or each other."""

    code, status = "bad_shape", 422


class AxisError(TensorwireError, ValueError, IndexError):
    """An axis is out of range, or is given twice."""

    code, status = "bad_axis", 422


class DTypeError(TensorwireError, TypeError):
    """A dtype or a Python type is not one that the call takes."""

    code, status = "bad_dtype", 422


class ArgumentError(TensorwireError, ValueError):
    """An argument has a value that the call does not take."""

    code, status = "bad_argument", 422


class RangeError(TensorwireError, OverflowError, ValueError):
    """A number does not fit the dtype or the place that it is meant for."""

    code, status = "out_of_range", 422


class IndexingError(TensorwireError, IndexError):
    """An index is out of range, or is of a kind that cannot index."""

    code, status = "bad_index", 422


class LinAlgError(TensorwireError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or an iteration did not converge."""

    code, status = "bad_matrix", 422


class DescriptorError(TensorwireError, ValueError):
    """A tensor's description does not match its bytes."""

    code, status = "bad_descriptor", 422


class GraphError(TensorwireError, ValueError):
    """A graph is malformed, as with a cycle or an unknown id."""

    code, status = "bad_graph", 422


class KernelError(TensorwireError, ValueError):
    """A custom kernel is malformed, or misuses an operand."""

    code, status = "bad_kernel", 422


class TracingError(TensorwireError, TypeError):
    """A function that is being traced needs a value that it cannot have yet, or a traced value outlived its trace."""

    code, status = "bad_trace", 422


class UnsupportedError(TensorwireError, NotImplementedError):
    """The call is valid, but tensorwire or this device cannot do it."""

    code, status = "unsupported", 422


class UnknownOpError(TensorwireError, ValueError):
    """The server has no op of that name."""

    code, status = "unknown_op", 422


class MessageError(TensorwireError, ValueError):
    """A message, body or file cannot be parsed."""

    code, status = "bad_message", 400


class MediaTypeError(TensorwireError, ValueError):
    code, status = "bad_media_type", 415


class LimitError(TensorwireError, ValueError):
    """Something is past a limit on its size or number."""

    code, status = "too_large", 413


class BusyError(TensorwireError, RuntimeError):
    """The caller has too much in progress, and may try again."""

    code, status = "busy", 429


class HeadLimitError(LimitError):
    code, status = "head_too_large", 431


class UnknownHandleError(TensorwireError, KeyError):
    """The server holds no tensor under that handle."""

    code, status = "unknown_handle", 404


class UnknownNameError(TensorwireError, KeyError):
    """No tensor or program that the caller may read has that name."""

    code, status = "unknown_name", 404


class OutOfMemoryError(TensorwireError, MemoryError):
    """There is no room on the device, or in the tenant's quota."""

    code, status = "out_of_memory", 422


class CancelledError(TensorwireError, RuntimeError):
    """The work that would have made a value was interrupted."""

    code, status = "cancelled", 409


class TimeLimitError(TensorwireError, TimeoutError):
    """A request had the device for longer than the server allows."""

    code, status = "time_limit", 422


class ForbiddenError(TensorwireError, PermissionError):
    """The token is good, but not for this."""

    code, status = "forbidden", 403


class StorageError(TensorwireError, OSError):
    """A named tensor or program cannot be written to, or read from, the server's data folder."""

    code, status = "storage_failed", 500


class DeviceError(TensorwireError, RuntimeError):
    """The server's device is missing or has failed."""

    code, status = "device_failed", 503


class AuthenticationError(TensorwireError, ConnectionError):
    """The token is missing, wrong or revoked."""

    code, status = "unauthorized", 401


class VersionError(TensorwireError, ConnectionError):
    """The client and the server speak different versions of the protocol."""

    code, status = "bad_version", 400


class SessionError(TensorwireError, ConnectionError):
    """The server no longer holds this client's tensors."""

    code, status = "session_lost", 410


class TlsError(TensorwireError, ConnectionError):
    """The server's certificate is not the expected one, or only one end speaks TLS."""

    code, status = "bad_tls", 426


class UnavailableError(TensorwireError, ConnectionError):
    """The server is shutting down, or has too many connections. The request had no effect."""

    code, status = "unavailable", 503


class TransportError(TensorwireError, ConnectionError):
    """The server cannot be reached, or something else answered in its place."""

    code, status = "unreachable", 502
