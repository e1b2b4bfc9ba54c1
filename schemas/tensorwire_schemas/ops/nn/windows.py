"""Sliding windows over the last two axes, and the params that describe them."""

from typing import Annotated

from pydantic import Discriminator, Field, Tag

from ...errors import ShapeError
from ...layout import Layout
from ...trace import Number, Value
from ..creation import blank
from ..movement import written
from ..pieces import part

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
