"""Running sums and products, and differences."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import BOOL
from tensorwire_schemas.errors import ArgumentError
from tensorwire_schemas.layout import normalize_axis

from . import _manipulation, _record
from ._arguments import dtype_name, integer, optional_integer
from ._operands import remote

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def _scan(op: str, x: Operand, axis: int | None, dtype: DTypeLike | None, include_initial: bool) -> LazyBuffer:
    params = {"axis": optional_integer(axis), "dtype": dtype_name(dtype), "include_initial": bool(include_initial)}
    return _record.apply(op, (x,), params)


def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> LazyBuffer:
    """The running sum along an axis. A vector needs none. With `include_initial`, a 0 comes first."""
    return _scan("cumulative_sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> LazyBuffer:
    """The running product along an axis. A vector needs none. With `include_initial`, a 1 comes first."""
    return _scan("cumulative_prod", x, axis, dtype, include_initial)


def cumsum(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> LazyBuffer:
    """The running sum along an axis, or with None, of the flattened x."""
    return cumulative_sum(remote(x).reshape(-1) if axis is None else x, axis=axis, dtype=dtype)


def cumprod(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> LazyBuffer:
    """The running product along an axis, or with None, of the flattened x."""
    return cumulative_prod(remote(x).reshape(-1) if axis is None else x, axis=axis, dtype=dtype)


def diff(
    x: Operand, /, n: int = 1, axis: int = -1, prepend: Operand | None = None, append: Operand | None = None
) -> LazyBuffer:
    """Each element minus the one before it along an axis, n times over. For booleans, whether they differ."""
    x, n = remote(x, prepend, append), integer(n)
    axis = normalize_axis(integer(axis), x.ndim)
    if n < 0:
        raise ArgumentError(f"the order of a difference must not be negative, but is {n}")
    if n == 0:
        return x
    if prepend is not None or append is not None:
        edge = *x.shape[:axis], 1, *x.shape[axis + 1 :]
        parts = [remote(part, x) for part in (prepend, x, append) if part is not None]
        x = _manipulation.concat(
            [part if part.ndim else _manipulation.broadcast_to(part, edge) for part in parts], axis
        )
    for _ in range(min(n, x.shape[axis])):
        later, earlier = (x[(slice(None),) * axis + (part,)] for part in (slice(1, None), slice(-1)))
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x
