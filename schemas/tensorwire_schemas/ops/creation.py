"""Ops that make a tensor from nothing but numbers."""

from typing import Annotated

from pydantic import Field

from ..dtypes import FLOAT64, INT64, DTypeName
from ..errors import ShapeError
from ..trace import Number, Trace, Value
from .elementwise import astype, equal, where
from .movement import Dims, broadcast_to, expand_dims
from .table import op

Count = Annotated[int, Field(ge=0)]


@op
def full(fill_value: Value, *, shape: Dims, dtype: DTypeName | None = None) -> Value:
    """A tensor with the same value everywhere."""
    return broadcast_to(astype(fill_value, dtype=fill_value.dtype if dtype is None else dtype), shape=shape)


def filled(like: Value, number: Number, shape: Dims) -> Value:
    return full(like.trace.lift(number), shape=shape, dtype=like.dtype)


def blank(like: Value, number: Number, shape: Dims) -> Value:
    """`filled`, in memory of its own, so that a write to it need not copy."""
    return like.trace.new("cast", (filled(like, number, shape),), like.dtype, shape)


@op
def iota(trace: Trace, *, size: Count) -> Value:
    """0, 1, ... size - 1 as int64."""
    return trace.emit("iota", (), INT64, (size,))


def diagonal_offsets(trace: Trace, rows: int, columns: int) -> Value:
    """Each element's column minus its row."""
    return iota(trace, size=columns) - expand_dims(iota(trace, size=rows), axis=1)


@op
def eye(
    trace: Trace, *, n_rows: Count, n_cols: Count | None = None, k: int = 0, dtype: DTypeName | None = None
) -> Value:
    """Ones on the k-th diagonal, and zeros elsewhere."""
    return astype(
        equal(diagonal_offsets(trace, n_rows, n_rows if n_cols is None else n_cols), k),
        dtype=FLOAT64 if dtype is None else dtype,
    )


def _offsets_of(x: Value) -> Value:
    if x.ndim < 2:
        raise ShapeError(f"needs at least two dimensions, not shape {x.shape}")
    return diagonal_offsets(x.trace, *x.shape[-2:])


@op
def tril(x: Value, *, k: int = 0) -> Value:
    """x, with zeros above the k-th diagonal."""
    return where(_offsets_of(x) <= k, x, False)


@op
def triu(x: Value, *, k: int = 0) -> Value:
    """x, with zeros below the k-th diagonal."""
    return where(_offsets_of(x) >= k, x, False)
