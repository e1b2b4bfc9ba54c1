"""NumPy's numerical helpers that are a line or a few in other functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.errors import ArgumentError, ShapeError
from tensorwire_schemas.layout import normalize_axes

from . import _record
from ._arguments import Axes, integers, optional_axes
from ._array import LazyBuffer, Operand
from ._dispatch import OWN, implements
from ._elementwise import where
from ._manipulation import concat, moveaxis, together
from ._operands import inexact, is_remote, remote


def _inexact(x: LazyBuffer) -> LazyBuffer:
    """In the float dtype that a ufunc would choose."""
    return x.astype(np.promote_types(x.dtype, np.float16)) if x.dtype.kind in "biu" else x


OWN |= {"fabs": lambda x: abs(_inexact(x)), "rint": lambda x: _inexact(x).round(), "fix": lambda x: np.trunc(x)}
OWN |= {"isreal": lambda x: x.imag == 0, "iscomplex": lambda x: x.imag != 0}


@implements
def matvec(a: Any, b: Any, /) -> LazyBuffer:
    a, b = together([a, b])
    return (a @ b[..., None])[..., 0]  # type: ignore[no-any-return]


@implements
def vecmat(a: Any, b: Any, /) -> LazyBuffer:
    a, b = together([a, b])
    return matvec(b.mT, a.conj())  # type: ignore[no-any-return]


@implements
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if not 0 < len(condlist) == len(choicelist):
        raise ArgumentError(f"select needs a choice for each condition, not {len(choicelist)} for {len(condlist)}")
    device = _record.common_device([*condlist, *choicelist, default])
    *choicelist, default = [
        _record.from_host(x, None, device) if isinstance(x, list | tuple) else x for x in (*choicelist, default)
    ]
    dtype = np.result_type(*choicelist, default)
    result = _record.apply("astype", (default,), {"dtype": dtype.name}, device)
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        result = where(condition, choice, result)
    return result


@implements
def polyval(p: Any, x: Any) -> LazyBuffer:
    p, x = together([p, x])
    result = x.device.zeros(x.shape, x.dtype)
    for coefficient in p:
        result = result * x + coefficient
    return result  # type: ignore[no-any-return]


@implements
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> LazyBuffer:
    y, *points = together([y] if x is None else [y, x])
    if points:
        dx = np.diff(points[0]) if points[0].ndim == 1 else np.diff(moveaxis(points[0], axis, -1))
    y = moveaxis(y, axis, -1)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)  # type: ignore[no-any-return]


def _slopes(f: LazyBuffer, axis: int, spacing: Any, order: int) -> LazyBuffer:
    """Inside, the slopes on each side are weighted by the other side's width."""

    def cut(x: LazyBuffer, start: int | None, stop: int | None) -> LazyBuffer:
        return x[(*[slice(None)] * axis, slice(start, stop))]

    count = f.shape[axis]
    if count <= order:
        raise ShapeError(f"a gradient with edge_order={order} needs more than {order} elements, not {count}")
    if np.shape(spacing) == (count,) and type(spacing) is not LazyBuffer:
        even = np.unique(np.diff(np.asarray(spacing, float)))
        spacing = even[0] if len(even) == 1 else spacing  # then NumPy leaves the middle out, and so a NaN there
    rises = cut(f, 1, None) - cut(f, None, -1)
    if np.ndim(spacing):
        points = inexact(remote(spacing, f))
        if points.shape != (count,):
            raise ShapeError(f"coordinates of shape {points.shape} do not match an axis of size {count}")
        widths = (points[1:] - points[:-1]).reshape([-1 if i == axis else 1 for i in range(f.ndim)])
        steps, before, after = rises / widths, cut(widths, None, -1), cut(widths, 1, None)
        inner = (cut(steps, 1, None) * before + cut(steps, None, -1) * after) / (before + after)
    else:
        steps, inner = rises / spacing, (cut(f, 2, None) - cut(f, None, -2)) / (2.0 * spacing)
    first, last = cut(steps, None, 1), cut(steps, -1, None)
    if order == 2:  # a parabola's slope over an interval is the mean of those at its ends
        first, last = 2 * first - cut(inner, None, 1), 2 * last - cut(inner, -1, None)
    return concat([first, inner, last], axis).astype(f.dtype, copy=False)


def gradient(f: Operand, /, *spacings: Operand, axis: Axes | None = None, edge_order: int = 1) -> Any:
    """Central differences along an axis, or a tuple of them for several. A spacing is a number or the coordinates."""
    x = inexact(remote(f, *spacings))
    spacings = tuple([remote(each, x) if is_remote(each) else each for each in spacings])
    axes = normalize_axes(optional_axes(axis), x.ndim)
    if len(spacings) < 2 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError("gradient takes one spacing or one for each axis, and an edge_order of 1 or 2")
    found = [_slopes(x, i, each, edge_order) for i, each in zip(axes, spacings)]
    return found[0] if len(found) == 1 else tuple(found)


def _members(a: Any, b: Any, invert: bool) -> Any:
    a, b = together([a, b])
    values: Any = np.unique(a)
    return values[np.isin(values, b, invert=invert)]


OWN |= {"union1d": lambda a, b: np.unique(concat(together([a, b]), None))}
OWN |= {"intersect1d": lambda a, b: _members(a, b, False).astype(np.result_type(*together([a, b])))}


@implements
def setdiff1d(a: Any, b: Any, assume_unique: bool = False) -> Any:
    a, b = together([a, b])
    return a.ravel()[np.isin(a.ravel(), b, invert=True)] if assume_unique else _members(a, b, True)


def checked(indices: LazyBuffer, size: int) -> LazyBuffer:
    """Indices that fail, when they are computed, unless they are from 0 to size - 1."""
    indices = indices.astype(int, casting="same_kind")
    return _record.apply("check_index", (where(indices < 0, indices - size, indices),), {"size": size})


@implements
def unravel_index(indices: LazyBuffer, /, shape: Axes) -> tuple[LazyBuffer, ...]:
    dims = integers(shape)
    flat = checked(indices, math.prod(dims))
    return tuple([flat // math.prod(dims[axis + 1 :]) % size for axis, size in enumerate(dims)])


@implements
def ravel_multi_index(multi_index: Sequence[Any], /, dims: Axes) -> Any:
    indices, sizes = together(multi_index), integers(dims)
    if len(indices) != len(sizes):
        raise ShapeError(f"{len(indices)} indices do not match shape {sizes}")
    return sum([checked(x, sizes[axis]) * math.prod(sizes[axis + 1 :]) for axis, x in enumerate(indices)])
