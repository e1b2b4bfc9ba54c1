"""Sliding windows over the last two axes, and pooling."""

import functools
import math
from collections.abc import Callable
from typing import Annotated

from pydantic import Discriminator, Field, Tag

from ..dtypes import BOOL, FLOATS, INEXACT, integer_range
from ..errors import DTypeError, ShapeError
from ..layout import Layout
from ..trace import Number, Value
from .creation import blank
from .elementwise import add, astype, maximum, noncomplex, widened
from .movement import written
from .pieces import part, tap
from .reductions import max, sum
from .table import op

Step = Annotated[int, Field(ge=1, lt=1 << 31)]
Margin = Annotated[int, Field(ge=0, lt=1 << 31)]
_FORM = Discriminator(lambda value: "pair" if isinstance(value, list | tuple) else "both")
Steps = Annotated[Annotated[Step, Tag("both")] | Annotated[tuple[Step, Step], Tag("pair")], _FORM]
Margins = Annotated[Annotated[Margin, Tag("both")] | Annotated[tuple[Margin, Margin], Tag("pair")], _FORM]
Pair = tuple[int, int]

UNROLLED_TAPS = 49
"""A window up to this size is a term for each tap, which fuses into one elementwise kernel."""


def pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


def require_rank(x: Value, rank: int, what: str) -> None:
    if x.ndim != rank:
        raise ShapeError(f"{what} needs {rank} dimensions, not shape {x.shape}")


def padded(x: Value, padding: Margins, fill: Number = 0) -> Value:
    """(batch, channels, rows, columns), with a margin on all four sides of each plane."""
    sides = [*zip(x.shape[2:], pair(padding))]
    shape = (*x.shape[:2], *[dim + 2 * margin for dim, margin in sides])
    if shape == x.shape:
        return x
    inside = part(Layout.contiguous(shape), (2, 3), [slice(margin, margin + dim) for dim, margin in sides])
    return written(blank(x, fill, shape), x, inside)


def windows(x: Value, size: Pair, stride: Pair, dilation: Pair = (1, 1)) -> Value:
    """A view of shape (batch, channels, *size, rows, columns)."""
    shape, strides, offset = x.layout
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation)]
    if 0 in size or any(needed > dim for needed, dim in zip(reach, shape[2:])):
        raise ShapeError(f"a window that spans {tuple(reach)} does not fit in {shape[2:]}, padding included")
    counts = [(dim - needed) // step + 1 for dim, needed, step in zip(shape[2:], reach, stride)]
    steps = [
        base * step if dim > 1 else 0 for base, step, dim in zip(strides[2:] * 2, dilation + stride, (*size, *counts))
    ]
    return x.view(Layout((*shape[:2], *size, *counts), (*strides[:2], *steps), offset))


def _pool(
    x: Value, size: Steps, stride: Steps | None, padding: Margins, fill: Number,
    combine: Callable[[Value, Value], Value], reduce: Callable[..., Value],
) -> Value:  # fmt: skip
    require_rank(x, 4, "the input")
    size = rows, columns = pair(size)
    if any(2 * margin > taps for margin, taps in zip(pair(padding), size)):
        raise ShapeError(f"padding {padding} is more than half of the window {size}")
    seen = windows(padded(x, padding, fill), size, pair(stride or size))
    if rows * columns > UNROLLED_TAPS:
        return reduce(widened(seen), axis=(2, 3))
    return functools.reduce(combine, [widened(tap(seen, (2, 3), (i, j))) for i in range(rows) for j in range(columns)])


@op
def max_pool2d(x: Value, *, kernel_size: Steps, stride: Steps | None = None, padding: Margins = 0) -> Value:
    """The largest element of each window of (batch, channels, rows, columns). The stride defaults to the window."""
    lowest = -math.inf if noncomplex(x).dtype in FLOATS else False if x.dtype == BOOL else integer_range(x.dtype)[0]
    wide = widened(x) if x.dtype.itemsize == 1 else x  # float8 has no infinity to pad with
    return astype(_pool(wide, kernel_size, stride, padding, lowest, maximum, max), dtype=x.dtype)


@op
def avg_pool2d(x: Value, *, kernel_size: Steps, stride: Steps | None = None, padding: Margins = 0) -> Value:
    """The mean of each window of (batch, channels, rows, columns), in which padding counts as zeros."""
    if x.dtype not in INEXACT:
        raise DTypeError(f"the mean of {x.dtype} elements is not {x.dtype}; convert them to a float first")
    return astype(_pool(x, kernel_size, stride, padding, 0, add, sum) / math.prod(pair(kernel_size)), dtype=x.dtype)
