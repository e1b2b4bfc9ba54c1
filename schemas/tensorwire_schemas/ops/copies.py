"""`roll` and `tile`, which copy a tensor in blocks."""

import itertools
import math

from ..errors import ArgumentError, ShapeError
from ..layout import Layout, normalize_axis
from ..trace import Value
from .movement import Axes, Dims, reshape, written
from .table import op

_AXES_AT_ONCE = 3
"""A roll copies two blocks for each axis, in every combination."""


def _rolled(x: Value, shifts: list[tuple[int, int]]) -> Value:
    result = x.trace.new("empty", (), x.dtype, x.shape)
    for wraps in itertools.product((False, True), repeat=len(shifts)):
        source, target = x.layout, Layout.contiguous(x.shape)
        for (axis, shift), wrapped in zip(shifts, wraps):
            source = source.slice(axis, slice(-shift, None) if wrapped else slice(-shift))
            target = target.slice(axis, slice(shift) if wrapped else slice(shift, None))
        result = written(result, x.view(source), target)
    return result


@op
def roll(x: Value, *, shift: Axes, axis: Axes | None = None) -> Value:
    """Moves elements along axes, or along the flattened x. Those that leave at one end enter at the other."""
    if axis is None:
        return reshape(roll(reshape(x, shape=(-1,)), shift=shift, axis=0), shape=x.shape)
    shifts, axes = [(each,) if isinstance(each, int) else each for each in (shift, axis)]
    shifts, axes = shifts * (len(axes) if len(shifts) == 1 else 1), axes * (len(shifts) if len(axes) == 1 else 1)
    if len(shifts) != len(axes):
        raise ArgumentError(f"cannot pair {len(shifts)} shifts with {len(axes)} axes")
    totals = [0] * x.ndim
    for each, along in zip(shifts, axes):
        totals[normalize_axis(along, x.ndim)] += each
    moves = [(i, total % dim) for i, (total, dim) in enumerate(zip(totals, x.shape)) if x.size and total % dim]
    for first in range(0, len(moves), _AXES_AT_ONCE):
        x = _rolled(x, moves[first : first + _AXES_AT_ONCE])
    return x


@op
def tile(x: Value, *, repetitions: Dims) -> Value:
    """Repeats all of x along each axis. The shorter of its shape and the repetitions is led by ones."""
    if min(repetitions, default=0) < 0:
        raise ShapeError(f"repetitions {repetitions} must not be negative")
    layout = x.layout.expand(range(len(repetitions) - x.ndim))
    repetitions = (1,) * (x.ndim - len(repetitions)) + repetitions
    shape = tuple([count * dim for count, dim in zip(repetitions, layout.shape)])
    if not math.prod(shape):
        return x.trace.new("empty", (), x.dtype, shape)
    pairs = zip(zip(repetitions, itertools.repeat(0)), zip(layout.shape, layout.strides))
    axes = [axis for pair in pairs for axis in pair if axis[0] > 1]
    repeated = Layout(tuple([dim for dim, _ in axes]), tuple([stride for _, stride in axes]), layout.offset)
    return reshape(x.view(repeated), shape=shape)
