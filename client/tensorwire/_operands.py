"""For functions that are composed here of several ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, INEXACT, NARROW, Array
from tensorwire_schemas.errors import ArgumentError

from . import _array, _record
from ._arguments import host_array
from ._nested import first_array
from ._tracers import TRACING, holds_scalars

if TYPE_CHECKING:
    from ._array import LazyBuffer


def is_remote(x: Any) -> bool:
    """Whether x is a remote array or a list that holds one, which NumPy would download to look at."""
    return type(x) is _array.LazyBuffer or first_array(x) is not None


def remote(x: Any, *others: Any) -> LazyBuffer:
    """x as an array, on the device of the other operands."""
    if type(x) is _array.LazyBuffer:
        return x
    return _record.from_host(x, None, _record.common_device([*others, first_array(x)]))


def where_it_is(x: Any, *others: Any) -> LazyBuffer | Array:
    """x as an array, which stays on the host if it is there, so that looking at it costs no read."""
    return remote(x, *others) if is_remote(x) or (TRACING and holds_scalars(x)) else host_array(x, None)


def scalar(result: LazyBuffer) -> LazyBuffer:
    """Marks a new result, if it is 0-d, as one that NumPy gives as a scalar: `+=` then leaves its other names alone."""
    if not result.shape:
        result._cell.origin = "element"
    return result


def required(x: LazyBuffer, condition: Any, message: str) -> LazyBuffer:
    """x, if the condition holds everywhere. A remote condition costs no read: it raises when a result is read."""
    if type(condition) is _array.LazyBuffer:
        return _record.apply("require", (x, condition), {"message": message})
    if not condition.all():
        raise ArgumentError(message)
    return x


def inexact(x: LazyBuffer) -> LazyBuffer:
    """Integers as float64."""
    return x if x.dtype in INEXACT else x.astype(FLOAT64)


def widened(x: LazyBuffer) -> LazyBuffer:
    """Narrow floats as float32, for a function that rounds only at its end."""
    return x.astype(FLOAT32) if x.dtype in NARROW else x
