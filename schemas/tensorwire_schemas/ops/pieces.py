"""Views of blocks of a tensor, and the blocks to split work into when its scratch memory would be large."""

import itertools
import math
from collections.abc import Iterator, Sequence

from ..layout import Layout, Shape
from ..trace import Value

SCRATCH_BYTES = 8 << 20
_MAX_PIECES = 128


def pieces(shape: Shape, unit: int) -> Iterator[list[slice]]:
    """Blocks of `shape`, at `unit` bytes an element, that each fit the scratch or are a 128th of the whole."""
    room = max(SCRATCH_BYTES // max(unit, 1), -(-math.prod(shape) // _MAX_PIECES), 1)
    steps: list[int] = []
    for dim in reversed(shape):
        count = -(-dim // max(room, 1))
        steps.insert(0, -(-dim // count) if dim else 1)
        room //= dim or 1
    starts = [range(0, dim, step) for dim, step in zip(shape, steps)] if 0 not in shape else [range(0)]
    for corner in itertools.product(*starts):
        yield [slice(start, start + step) for start, step in zip(corner, steps)]


def part(layout: Layout, axes: Sequence[int], block: Sequence[slice]) -> Layout:
    """The layout, with each of those axes sliced."""
    for axis, each in zip(axes, block):
        layout = layout.slice(axis, each)
    return layout


def tap(x: Value, axes: tuple[int, ...], index: tuple[int, ...]) -> Value:
    """x at one index of some of its axes."""
    return x.view(part(x.layout, axes, [slice(i, i + 1) for i in index]).squeeze(axes))
