"""Ops whose NumPy forms have shapes that depend on the data. Here the caller gives the size."""

from typing import Annotated

from pydantic import Field

from ..buffer import Spec
from ..dtypes import BOOL, FLOAT32, FLOAT64, INT64, INTEGERS, NARROW
from ..errors import DTypeError, ShapeError
from ..layout import normalize_axis
from ..limits import MAX_TENSOR_BYTES
from ..trace import Value
from .creation import full, iota
from .elementwise import astype
from .indexing import taken
from .library import library
from .movement import broadcast_to, reshape
from .table import op

Size = Annotated[int, Field(ge=0, le=MAX_TENSOR_BYTES)]


@op
def flatnonzero(x: Value, *, size: Size) -> Value:
    """Where the first `size` nonzero elements of the flattened x are. If there are fewer, zeros follow."""
    mask = reshape(astype(x, dtype=BOOL), shape=(x.size,))
    work, scratch = 6 * x.size + size, 17 * min(x.size, 1 << 24)  # it takes a part of the mask at a time
    return library("flatnonzero", [mask], [Spec(INT64, (size,))], work=work, scratch=scratch)[0]


def _whole(x: Value, what: str) -> Value:
    if x.dtype not in INTEGERS and x.dtype != BOOL:
        raise DTypeError(f"{what} must be integers, not {x.dtype}")
    return x


@op
def bincount(x: Value, weights: Value | None = None, *, size: Size) -> Value:
    """How often each integer from 0 up to `size` is in a vector, or the sum of its weights. Any other is an error."""
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        raise ShapeError(f"needs a vector, and any weights in the same shape, not shape {x.shape}")
    operands, result = [_whole(x, "the bins")], Spec(INT64 if weights is None else FLOAT64, (size,))
    if weights is not None:
        operands.append(astype(weights, dtype=FLOAT32 if weights.dtype == FLOAT32 else FLOAT64))
    if x.size and not size:
        raise ShapeError("there are elements, but no bins for them")
    if not x.size:
        return full(x.trace.lift(0), shape=result.shape, dtype=result.dtype)
    return library("bincount", operands, [result], work=16 * x.size + 4 * size, scratch=8 * size + 17 * x.size)[0]


def repeated(x: Value, counts: Value, size: int) -> Value:
    """`repeat`, for a vector and as many int64 counts."""
    both = x.size + size
    return library("repeat", [x, counts], [Spec(x.dtype, (size,))], work=24 * both, scratch=32 * both)[0]


@op
def repeat(x: Value, repeats: Value, *, size: Size, axis: int | None = None) -> Value:
    """Each slice along an axis, or each element, as many times as its count says. The counts add up to `size`."""
    if axis is None:
        x, axis = reshape(x, shape=(x.size,)), 0
    axis = normalize_axis(axis, x.ndim)
    counts = broadcast_to(astype(_whole(repeats, "the counts"), dtype=INT64), shape=(x.shape[axis],))
    if size and not counts.size:
        raise ShapeError(f"an empty axis cannot be repeated to a size of {size}")
    if x.ndim == 1 and x.dtype not in NARROW:
        return repeated(x, counts, size)
    return taken(x, repeated(iota(x.trace, size=counts.size), counts, size), axis)
