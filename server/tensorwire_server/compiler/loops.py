"""Orders, merges and tiles the axes of a kernel."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tensorwire_schemas.layout import Shape, merge_axes

from ..backends.base import Target
from .fuse import Group
from .reductions import LARGE
from .tiling import MAX_DEPTH, Tile, choose, tiles

Mode = Literal["elementwise", "rows", "columns", "product", "attend"]

SHORT_ROW = 1 << 14
SHORT_STRIDE = 4
"""Lanes with up to this stride need no gather or scatter."""
_SQUARE = 16
_LIGHT = 24

Axis = tuple[int, Shape]
"""An extent, and each access's stride."""


class Tiling(NamedTuple):
    tile: Tile
    swapped: bool = False
    """Whether the first operand is the panel."""
    column_axes: int = 1
    turns: bool = False
    """Whether the results lie along the rows of the tiles."""


class Loops(NamedTuple):
    mode: Mode
    outer: list[Axis]
    reduced: list[Axis]
    tile: tuple[int, int]
    parts: tuple[int, ...]
    tasks: int
    lanes: int
    tiling: Tiling | None = None
    staged: int = 0
    short: bool = False


def _merged(group: Group, strides: Sequence[Shape], axes: Sequence[int], lead: int | None = None) -> list[Axis]:
    """In the order of the lead's strides, if there is one."""
    if lead is not None:
        axes = sorted(axes, key=lambda axis: -abs(strides[lead][axis]) or -math.inf)
    return merge_axes([group.extents[axis] for axis in axes], [[row[axis] for axis in axes] for row in strides])


def arrange_product(
    group: Group, strides: list[Shape], operands: Sequence[int], in_place: Sequence[bool], out: int, target: Target
) -> Loops:
    """`operands` and `out` number the accesses. Only an operand marked `in_place` can do without being the panel."""
    registers = target.registers
    assert registers is not None
    assert group.product is not None
    kept = [axis for axis in range(len(group.extents)) if axis not in group.reduced]
    reduced, large = _merged(group, strides, group.reduced), math.prod(group.extents) >= LARGE
    depth = math.prod([dim for dim, _ in reduced])
    candidates = tuple(tiles(registers, group.product.dtype.itemsize))
    options = []
    for swapped in [bool(i) for i, allowed in enumerate(in_place) if allowed][: 1 + large]:
        matrix, panel = operands[::-1] if swapped else operands
        columns = _merged(group, strides, [axis for axis in kept if not strides[matrix][axis]], panel)
        batch = _merged(group, strides, [axis for axis in kept if strides[matrix][axis]])
        own = [axis for axis in batch if not axis[1][panel]]
        rows = batch.pop(batch.index(max(own))) if own else (1, (0,) * len(strides))
        columns = columns or [(1, (0,) * len(strides))]
        across, down = columns[-1][1], reduced[-1][1]
        turns = rows[1][out] == 1 != across[out]
        copying = 0.25 if 0 <= across[panel] <= 4 else 0.5 if down[panel] == 1 and len(reduced) == 1 else 2
        sizes = math.prod([dim for dim, _ in batch]), rows[0], math.prod([dim for dim, _ in columns]), depth
        cycles, tile, each, tasks = choose(registers, candidates if large else candidates[:1], sizes, copying)
        cycles *= 1 if down[matrix] == 1 else 1.5
        cycles += math.prod(sizes[:3]) * (0.3 if turns else 0 if across[out] == 1 else 2) / registers.threads
        stages = -(-reduced[0][0] // (MAX_DEPTH * reduced[0][0] // depth))
        tiling, blocks = Tiling(tile, swapped, len(columns), turns), (each, -(-reduced[0][0] // stages))
        options.append((cycles, Loops("product", [*batch, rows, *columns], reduced, blocks, (), tasks, 1, tiling)))
    return min(options, key=lambda option: option[0])[1]


def arrange_attention(group: Group, strides: list[Shape], target: Target) -> Loops:
    assert target.registers is not None
    assert group.product is not None
    *batch, query, feature = group.members[group.product]
    *outer, queries, features, keys, depth = _merged(group, strides, [axis for axis in batch if axis >= 0]) + [
        (1, (0,) * len(strides)) if axis < 0 else (group.extents[axis], tuple([row[axis] for row in strides]))
        for axis in (query, feature, *group.reduced)
    ]
    heads, candidates = math.prod([dim for dim, _ in outer]), tiles(target.registers, group.product.dtype.itemsize)

    def tasks(tile: Tile) -> int:
        return heads * -(-queries[0] // tile.width)

    threads = target.registers.threads
    tile = min(candidates, key=lambda tile: -(-tasks(tile) // threads) * (tile.vectors + 0.5))
    return Loops(
        "attend", [*outer, queries, features], [keys, depth], (1, 1), (), tasks(tile), tile.width, Tiling(tile)
    )


def arrange(group: Group, strides: list[Shape], candidates: list[int], target: Target) -> Loops:
    """Orders and merges the axes, so that lanes run along the memory that the kernel touches most."""
    extents = group.extents
    lead = max(candidates, key=lambda i: math.prod([dim for dim, step in zip(extents, strides[i]) if step]))
    outer = _merged(group, strides, [axis for axis in range(len(extents)) if axis not in group.reduced], lead)
    reduced = _merged(group, strides, group.reduced, lead)
    large = math.prod(extents) >= LARGE
    mode: Mode = "rows" if reduced else "elementwise"
    if reduced and outer:
        step, down = abs(outer[-1][1][lead]), abs(reduced[-1][1][lead])
        across = 0 < step < down or (step, down) == (1, 0)
        wide, long = (max(dim for dim, _ in axes) for axes in (outer, reduced))
        if large and min(wide, long) < target.min_lanes:
            across = wide > long
        depth = math.prod([dim for dim, _ in reduced]) // (group.parts or 1)
        # A task that takes a tile of very long columns would hold the device for many slices.
        mode = "columns" if across and depth * min(wide, 64) <= target.slice_work else "rows"
    along = reduced if mode == "rows" else outer
    if not along:
        along.append((1, (1,) * len(strides)))
    if large and along[-1][0] < target.min_lanes:
        moved = along.pop(max(range(len(along)), key=lambda i: along[i][0]))
        # A processor moves far-apart elements faster one by one than in vectors, which only arithmetic makes up for.
        scattered = target.registers is not None and mode == "elementwise" and abs(moved[1][lead]) > SHORT_STRIDE
        along.insert(len(along) - (scattered and group.weight < _LIGHT), moved)

    staged, tile, tasks, lanes = 0, (1, 1), math.prod([dim for dim, _ in outer]), along[-1][0]
    if mode == "columns":
        widest = min(max(target.slice_work // (depth or 1) // 64, 1) * 64, target.column_tile[1])
        tile = target.column_tile[0], _even_pieces(lanes, widest)
    elif mode == "elementwise":
        columns = _even_pieces(lanes, target.chunk)
        tile = max(target.chunk // columns, 1), columns
        crossing = [
            j for j in range(len(outer) - 1) for i in candidates if abs(outer[j][1][i]) == 1 < abs(outer[-1][1][i])
        ]
        if large and crossing:
            outer.insert(len(outer) - 2, outer.pop(crossing[0]))
            if target.registers is None or min(outer[-2][0], lanes) >= _SQUARE // 2:
                tile, staged = target.transpose_tile, 0 if target.registers is None else _SQUARE
        if len(outer) > 1:
            tasks = tasks // outer[-2][0] * -(-outer[-2][0] // tile[0])
    if mode != "rows":
        tasks, lanes = tasks // lanes * -(-lanes // tile[1]), min(lanes, tile[1])

    parts: tuple[int, ...] = ()
    if group.parts:
        # Parts divide the first reduced axis, so the longest goes there unless the lanes need it.
        longest = max(range(len(reduced)), key=lambda i: reduced[i][0])
        if mode == "columns" or longest < len(reduced) - 1:
            reduced.insert(0, reduced.pop(longest))
        parts = group.parts, -(-reduced[0][0] // group.parts)
        tasks *= group.parts
    short = target.registers is not None and mode == "rows" and len(reduced) == 1 and lanes <= SHORT_ROW
    return Loops(mode, outer, reduced, tile, parts, tasks, lanes, None, staged, short)


def _even_pieces(length: int, limit: int) -> int:
    """The size of pieces that are about equal, within the limit, and a whole number of vectors."""
    pieces = -(-length // limit)
    return length if pieces == 1 else -(-length // (pieces * 64)) * 64
