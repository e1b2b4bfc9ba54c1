"""Reductions. Sums and products accumulate in a wider float and round once."""

import builtins
import math

from ..dtypes import (
    BOOL,
    COMPLEX,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INEXACT,
    INT64,
    NARROW,
    PARTS,
    SIGNED,
    UINT8,
    UINT64,
    UNSIGNED,
    DType,
    DTypeName,
)
from ..errors import ShapeError
from ..layout import Layout, normalize_axes, normalize_axis
from ..limits import MAX_RANK
from ..trace import Value
from .creation import filled, iota
from .elementwise import abs, astype, equal, isnan, maximum, noncomplex, sqrt, square, where, widened
from .movement import Axes, along, expand_dims, reshape
from .pieces import part
from .table import op

_WIDER = {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}
_IDENTITY = {"add": 0, "multiply": 1}


def _reduce(combine: str, x: Value, axis: Axes | None, keepdims: bool) -> Value:
    axes = tuple(sorted(normalize_axes(axis, x.ndim)))
    shape = tuple([dim for i, dim in enumerate(x.shape) if i not in axes])
    length = math.prod([x.shape[i] for i in axes])
    if length == 0:
        if combine not in _IDENTITY:
            raise ShapeError(f"cannot reduce over an empty axis of shape {x.shape}")
        result = filled(x, _IDENTITY[combine], shape)
    elif length == 1:
        result = reshape(x + 0 if combine == "add" else x, shape=shape)
    else:
        result = x.trace.emit("reduce", (x,), x.dtype, shape, (combine, axes))
    return expand_dims(result, axis=axes) if keepdims else result


def _accumulate(combine: str, x: Value, axis: Axes | None, keepdims: bool) -> Value:
    if combine == "add" and x.dtype in COMPLEX and x.size and x.ndim < MAX_RANK:  # its parts can use generated kernels
        parts = x.memory().view(Layout.contiguous((*x.shape, 2)), PARTS[x.dtype])
        sums = _accumulate(combine, parts, normalize_axes(axis, x.ndim), keepdims)
        return sums.memory().view(Layout.contiguous(sums.shape[:-1]), COMPLEX128)
    return _reduce(
        combine, astype(x, dtype=FLOAT32 if x.dtype in NARROW else _WIDER.get(x.dtype, x.dtype)), axis, keepdims
    )


def total_dtype(x: Value, dtype: DType | None) -> DType:
    """That of a sum or a product: by default, integers widen to 64 bits."""
    if dtype is not None:
        return dtype
    return UINT64 if x.dtype in UNSIGNED else INT64 if x.dtype in SIGNED or x.dtype == BOOL else x.dtype


def _total(combine: str, x: Value, axis: Axes | None, dtype: DType | None, keepdims: bool) -> Value:
    dtype = total_dtype(x, dtype)
    x = astype(x, dtype=dtype)
    return astype(_accumulate(combine, astype(x, dtype=INT64) if dtype == BOOL else x, axis, keepdims), dtype=dtype)


@op
def sum(x: Value, *, axis: Axes | None = None, dtype: DTypeName | None = None, keepdims: bool = False) -> Value:
    """The sum over the given axes, or all."""
    return _total("add", x, axis, dtype, keepdims)


@op
def prod(x: Value, *, axis: Axes | None = None, dtype: DTypeName | None = None, keepdims: bool = False) -> Value:
    """The product over the given axes, or all."""
    return _total("multiply", x, axis, dtype, keepdims)


def _extreme(combine: str, x: Value, axis: Axes | None, keepdims: bool) -> Value:
    comparable = astype(x, dtype=UINT8) if x.dtype == BOOL else widened(noncomplex(x))
    return astype(_reduce(combine, comparable, axis, keepdims), dtype=x.dtype)


@op
def max(x: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """The largest element, or NaN if there is one."""
    return _extreme("maximum", x, axis, keepdims)


@op
def min(x: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """The smallest element, or NaN if there is one."""
    return _extreme("minimum", x, axis, keepdims)


@op
def any(x: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """Whether any element is nonzero."""
    flags = astype(x, dtype=BOOL)
    return (max if x.size else sum)(flags, axis=axis, keepdims=keepdims) > False


@op
def all(x: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """Whether every element is nonzero."""
    return ~any(~astype(x, dtype=BOOL), axis=axis, keepdims=keepdims)


def _first(combine: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is None:
        return reshape(_first(combine, reshape(x, shape=(-1,)), 0, False), shape=(1,) * x.ndim * keepdims)
    axis = normalize_axis(axis, x.ndim)
    length = x.shape[axis]
    found = equal(x, _extreme(combine, x, axis, True))
    places = along(iota(x.trace, size=length), axis, x.ndim)
    return _reduce("minimum", where(found | isnan(x) if x.dtype in FLOATS else found, places, length), axis, keepdims)


@op
def argmax(x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    """The index of the first largest element, or of the first NaN."""
    return _first("maximum", x, axis, keepdims)


@op
def argmin(x: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    """The index of the first smallest element, or of the first NaN."""
    return _first("minimum", x, axis, keepdims)


def inexact(x: Value) -> Value:
    return x if x.dtype in INEXACT else astype(x, dtype=FLOAT64)


def _average(x: Value, axis: Axes | None, keepdims: bool, correction: float = 0) -> Value:
    count = math.prod([x.shape[i] for i in normalize_axes(axis, x.ndim)])
    return astype(_accumulate("add", x, axis, keepdims) / builtins.max(count - correction, 0), dtype=x.dtype)


@op
def mean(x: Value, *, axis: Axes | None = None, keepdims: bool = False) -> Value:
    """The arithmetic mean."""
    return _average(inexact(x), axis, keepdims)


def _variance_in_one_pass(x: Value, axis: Axes | None, correction: float, keepdims: bool) -> Value:
    """For float32. Squares are taken about an element, so less cancels than float64 has to spare."""
    axes, wide = normalize_axes(axis, x.ndim), astype(x, dtype=FLOAT64)
    count = math.prod([x.shape[i] for i in axes])
    origin = astype(x.view(part(x.layout, axes, [slice(1)] * len(axes))), dtype=FLOAT64)
    total, squares = (_reduce("add", each, axis, keepdims) for each in (wide, square(wide - origin)))
    drift = total - reshape(origin, shape=total.shape) * count
    spread = maximum(squares - square(drift) / count, x.trace.lift(0))
    return astype(spread / builtins.max(count - correction, 0), dtype=x.dtype)


def _spread(x: Value, axis: Axes | None, correction: float, keepdims: bool, root: bool) -> Value:
    x = inexact(x)
    wide = widened(x)
    if wide.dtype == FLOAT32 and x.size:
        variance = _variance_in_one_pass(wide, axis, correction, keepdims)
    else:
        deviation = wide - _average(wide, axis, True)
        variance = _average(square(abs(deviation) if x.dtype in COMPLEX else deviation), axis, keepdims, correction)
    result = sqrt(variance) if root else variance
    return astype(result, dtype=x.dtype) if x.dtype in NARROW else result


@op
def var(x: Value, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False) -> Value:
    """The variance, with the count less `correction` as its divisor."""
    return _spread(x, axis, correction, keepdims, root=False)


@op
def std(x: Value, *, axis: Axes | None = None, correction: float = 0, keepdims: bool = False) -> Value:
    """The standard deviation, with the count less `correction` as its divisor."""
    return _spread(x, axis, correction, keepdims, root=True)
