"""Margins around a tensor."""

from typing import Annotated, Literal

from pydantic import Field

from ..errors import ArgumentError, ShapeError
from ..limits import MAX_RANK, MAX_TENSOR_BYTES
from ..trace import Value
from .creation import iota
from .elementwise import astype, minimum, remainder
from .indexing import taken
from .movement import flip, written
from .pieces import part
from .table import op

Width = Annotated[int, Field(ge=0, le=MAX_TENSOR_BYTES)]
Widths = Annotated[tuple[tuple[Width, Width], ...], Field(max_length=MAX_RANK)]
Mode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def _sliced(x: Value, axis: int, start: int, count: int) -> Value:
    return x.sliced(axis, slice(start, start + count))


def _margin(x: Value, axis: int, start: int, count: int, mode: Mode) -> Value:
    """The `count` slices that come just before or after an axis, from that position; or one that stands for all."""
    size, lift = x.shape[axis], x.trace.lift
    if mode == "edge" or size == 1:
        return _sliced(x, axis, 0 if start < 0 else size - 1, 1)
    if mode == "wrap" and count <= size:
        return _sliced(x, axis, start % size, count)
    if mode != "wrap" and count <= size - (skip := mode == "reflect"):
        return flip(_sliced(x, axis, skip if start < 0 else size - skip - count, count), axis=axis)
    places = iota(x.trace, size=count) + start
    if mode == "wrap":
        return taken(x, remainder(places, lift(size)), axis)
    period = 2 * size if mode == "symmetric" else 2 * size - 2
    places = remainder(places, lift(period))
    return taken(x, minimum(places, period - (mode == "symmetric") - places), axis)


@op
def pad(*inputs: Value, pad_width: Widths, mode: Mode = "constant") -> Value:
    """The first input, with (before, after) more elements along each axis, filled as by NumPy's modes.

    Further inputs are the constants: one for all, or two for each axis. The default is 0.
    """
    x, constant_values = inputs[0], inputs[1:]
    if len(pad_width) != x.ndim:
        raise ShapeError(f"needs a pair of widths for each of {x.ndim} axes, not {len(pad_width)}")
    if len(constant_values) not in ((0, 1, 2 * x.ndim) if mode == "constant" else (0,)):
        raise ArgumentError(f"cannot use {len(constant_values)} constant values in the mode {mode!r}")
    if any(value.shape for value in constant_values):
        raise ShapeError("a constant value must be a single number")
    if mode != "constant" and any(any(widths) and not dim for widths, dim in zip(pad_width, x.shape)):
        raise ShapeError(f"cannot extend an empty axis of shape {x.shape} in the mode {mode!r}")
    fills = constant_values or (x.trace.lift(False),)
    shape = tuple([before + dim + after for dim, (before, after) in zip(x.shape, pad_width)])
    inside = [slice(before, before + dim) for dim, (before, _) in zip(x.shape, pad_width)]
    result = x.trace.new("empty", (), x.dtype, shape)
    whole = result.layout
    result = written(result, x, part(whole, range(x.ndim), inside))
    # Each margin spans the margins of the earlier axes, which gives the corners.
    for axis, (before, after) in enumerate(pad_width):
        for side, (start, count) in enumerate([(-before, before), (x.shape[axis], after)]):
            block = [slice(before + start, before + start + count), *inside[axis + 1 :]]
            region = part(whole, range(axis, x.ndim), block)
            if not region.size:
                continue
            if mode == "constant":
                values = astype(fills[(2 * axis + side) % len(fills)], dtype=x.dtype)
            else:
                done = result.view(part(whole, range(axis, x.ndim), inside[axis:]))
                values = _margin(done, axis, start, count, mode)
            result = written(result, values, region)
    return result
