"""Reductions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from tensorwire_schemas.errors import DTypeError

from . import _record
from ._arguments import Axes, dtype_name, integer, numpy_dtype, optional_axes, optional_integer

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def _reduce(op: str, x: Operand, axis: Axes | None, keepdims: bool, **params: object) -> LazyBuffer:
    return _record.apply(op, (x,), {"axis": optional_axes(axis), "keepdims": bool(keepdims), **params})


def averaged(x: Operand, dtype: DTypeLike | None) -> Operand:
    """x in the dtype that an average was asked for in."""
    if dtype is None:
        return x
    if numpy_dtype(dtype).kind in "biu":
        raise DTypeError(f"an average cannot be taken in {numpy_dtype(dtype)}; convert the result with astype")
    return _record.apply("astype", (x,), {"dtype": dtype_name(dtype)})


def sum(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The sum over the given axes, or all."""
    return _reduce("sum", x, axis, keepdims, dtype=dtype_name(dtype))


def prod(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The product over the given axes, or all."""
    return _reduce("prod", x, axis, keepdims, dtype=dtype_name(dtype))


def mean(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The arithmetic mean."""
    return _reduce("mean", averaged(x, dtype), axis, keepdims)


def var(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *,
    correction: float = 0, ddof: float = 0, keepdims: bool = False,
) -> LazyBuffer:  # fmt: skip
    """The variance. Its divisor is the count less `correction`, for which `ddof` is NumPy's name."""
    return _reduce("var", averaged(x, dtype), axis, keepdims, correction=float(correction or ddof))


def std(
    x: Operand, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *,
    correction: float = 0, ddof: float = 0, keepdims: bool = False,
) -> LazyBuffer:  # fmt: skip
    """The standard deviation. Its divisor is the count less `correction`, for which `ddof` is NumPy's name."""
    return _reduce("std", averaged(x, dtype), axis, keepdims, correction=float(correction or ddof))


def max(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The largest element, or NaN if there is one."""
    return _reduce("max", x, axis, keepdims)


def min(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The smallest element, or NaN if there is one."""
    return _reduce("min", x, axis, keepdims)


def any(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """Whether any element is nonzero."""
    return _reduce("any", x, axis, keepdims)


def all(x: Operand, /, axis: Axes | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """Whether every element is nonzero."""
    return _reduce("all", x, axis, keepdims)


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The index of the first largest element, or of the first NaN."""
    return _record.apply("argmax", (x,), {"axis": optional_integer(axis), "keepdims": bool(keepdims)})


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> LazyBuffer:
    """The index of the first smallest element, or of the first NaN."""
    return _record.apply("argmin", (x,), {"axis": optional_integer(axis), "keepdims": bool(keepdims)})


def top_k(x: Operand, k: int, /, axis: int = -1, *, largest: bool = True) -> tuple[LazyBuffer, LazyBuffer]:
    """The k largest or smallest elements along an axis, best first, and their indices.

    NaN counts as the largest, and equal elements keep their order. The two results share one allocation.
    """
    params = {"k": integer(k), "axis": integer(axis), "largest": bool(largest)}
    bundle, slots = _record.apply_bundled("top_k", (x,), params)
    values, indices = (_record.slot(bundle, place) for place in slots or ())
    return values, indices
