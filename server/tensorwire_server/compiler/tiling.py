"""Chooses how a matrix product uses a processor's vector registers.

One operand, the panel, is copied a few vectors wide into scratch. The other is read where it lies, an element at
a time, each multiplying a whole row of the panel. Either operand of a product may be the panel.
"""

import functools
import math
from typing import NamedTuple

from ..backends.base import Registers

MAX_DEPTH = 1024
"""The most rows in a panel. It then stays in the second-level cache."""
MAX_ROWS = 768
"""The most rows of the result in one task."""
MAX_LENGTH = 1 << 22
"""The greatest depth. Beyond it, even one tile would hold the device for too long."""
_TASK_STEPS = 1 << 24


class Tile(NamedTuple):
    """The part of the result that is held in registers."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class Choice(NamedTuple):
    cycles: float
    tile: Tile
    rows: int
    """In one task."""
    tasks: int


def tiles(registers: Registers, itemsize: int) -> list[Tile]:
    """From the narrowest. Three quarters of the registers hold sums; more than 8 rows would need too many addresses."""
    sums, lanes = registers.count * 3 // 4, registers.nbytes // itemsize
    return [Tile(min(sums // vectors, 8), vectors, lanes) for vectors in range(1, sums // 6 + 1)]


@functools.lru_cache(maxsize=1024)
def choose(
    registers: Registers, candidates: tuple[Tile, ...], sizes: tuple[int, int, int, int], copying: float
) -> Choice:
    """The quickest way for a batch, rows, columns and depth. `copying` is the cycles for each element of a panel."""
    batch, rows, columns, depth = sizes
    choices = []
    for tile in candidates:
        group = math.lcm(tile.rows, tile.lanes) if tile.rows == 8 else tile.rows
        sums = tile.rows * tile.vectors
        step = max(sums, tile.rows + tile.vectors, 8) / 2 + 1  # two multiply-adds or loads a cycle, and the loop
        fewest = -(-rows // min(max(_TASK_STEPS // depth, group), MAX_ROWS))
        for blocks in {fewest, fewest + 1, *[fewest << shift for shift in range(registers.threads.bit_length() + 1)]}:
            each = -(-rows // (blocks * group)) * group
            tasks = batch * -(-rows // each) * -(-columns // tile.width)
            task = depth * (-(-min(each, rows) // tile.rows) * step + tile.width * copying) + each * tile.vectors * 2
            choices.append(Choice(-(-tasks // registers.threads) * (task + 200), tile, each, tasks))
    return min(choices)
