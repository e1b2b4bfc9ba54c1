"""Resizing, one axis at a time. Coordinates are computed in float64."""

from typing import Annotated

from pydantic import Field

from ...dtypes import FLOAT64, FLOATS, INT64
from ...errors import DTypeError, ShapeError
from ...trace import Value
from ..creation import iota
from ..elementwise import astype, clip, equal, minimum, where, widened
from ..indexing import taken
from ..movement import along, broadcast_to, expand_dims, reshape
from ..table import op
from .windows import Margin, Margins, pair, require_rank

Scale = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _places(x: Value, axis: int, size: int) -> Value:
    if size and not x.shape[axis]:
        raise ShapeError(f"cannot resize an empty axis of shape {x.shape}")
    return astype(iota(x.trace, size=size), dtype=FLOAT64)


def _nearest(x: Value, axis: int, size: int) -> Value:
    factor, rest = divmod(size, x.shape[axis] or 1)
    if x.size and not rest and factor.bit_count() == 1:  # the coordinates are then exact, and need no gather
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        repeated = broadcast_to(expand_dims(x, axis=axis + 1), shape=(*before, x.shape[axis], factor, *after))
        return reshape(repeated, shape=(*before, size, *after))
    sources = astype(_places(x, axis, size) * (x.shape[axis] / (size or 1)), dtype=INT64)
    return taken(x, minimum(sources, x.trace.lift(x.shape[axis] - 1)), axis)


@op
def upsample_nearest1d(x: Value, *, size: Margin) -> Value:
    """Resizes (batch, channels, length). Output i is input floor(i * (in / out))."""
    require_rank(x, 3, "the input")
    return _nearest(x, 2, size)


def _in_order(x: Value, size: Margins) -> list[tuple[int, int]]:
    """The axes and their new sizes. Columns cost a gather, so they go first unless that leaves far more in between."""
    rows, columns = pair(size)
    steps = [(3, columns), (2, rows)]
    return steps if x.shape[2] * columns <= 2 * rows * x.shape[3] else steps[::-1]


@op
def upsample_nearest2d(x: Value, *, size: Margins) -> Value:
    """Resizes (batch, channels, rows, columns). On each axis, output i is input floor(i * (in / out))."""
    require_rank(x, 4, "the input")
    for axis, length in _in_order(x, size):
        x = _nearest(x, axis, length)
    return x


def _linear(x: Value, axis: int, size: int, align_corners: bool, scale: float | None) -> Value:
    lift, last, places = x.trace.lift, x.shape[axis] - 1, _places(x, axis, size)
    if align_corners:
        sources = places * last / max(size - 1, 1)
    else:
        sources = (places + 0.5) * (x.shape[axis] / (size or 1) if scale is None else 1 / scale) - 0.5
    sources = clip(sources, lift(0), lift(last))
    below = astype(sources, dtype=INT64)
    weight = along(astype(sources - below, dtype=x.dtype), axis, 4)
    first, second = taken(x, below, axis), taken(x, minimum(below + 1, lift(last)), axis)
    return where(equal(weight, 0), first, first * (1 - weight) + second * weight)  # 0 times infinity is NaN


@op
def upsample_bilinear2d(
    x: Value, *, size: Margins, align_corners: bool = False, scale_h: Scale | None = None, scale_w: Scale | None = None
) -> Value:
    """Resizes (batch, channels, rows, columns) by linear blends. A scale replaces out / in unless corners align."""
    require_rank(x, 4, "the input")
    if x.dtype not in FLOATS:
        raise DTypeError(f"a blend of {x.dtype} elements is not {x.dtype}; convert them to a float first")
    wide = widened(x)
    for axis, length in _in_order(x, size):
        wide = _linear(wide, axis, length, align_corners, scale_h if axis == 2 else scale_w)
    return astype(wide, dtype=x.dtype)
