"""Writes the kernel of the `attend` primitive, for a processor with vector registers.

A task takes a panel's width of queries, one for each lane, through the keys a block at a time. With the lanes across
the queries, the softmax needs nothing from other lanes, and keys and values are read where they lie. Each block
rescales what the earlier ones gave, to the largest score so far.

The outer axes are the batch's, the queries' and the features'. The reduced ones are the keys' and the depth.
"""

import math

from tensorwire_schemas.dtypes import FLOAT64
from tensorwire_schemas.kernel import Buffer, Kernel

from ..backends.base import Target
from .attention import MAX_FEATURES
from .builder import Term
from .points import Point, count, piece, unravel
from .products import TileWriter
from .recipe import Recipe

_KEYS = 96
"""In a block, whose scores then stay in the first-level cache."""


def lower(recipe: Recipe, target: Target) -> Kernel:
    return _Attend(recipe).kernel


class _Attend(TileWriter):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        b, width, lanes = self.b, self.tile.width, self.tile.lanes
        self.score, self.values = recipe.expressions[self.result].operands
        self.product = next(i for i, expression in enumerate(recipe.expressions) if expression.op == "product")
        queries, self.keys = recipe.expressions[self.product].operands
        *batch, length, self.features, keys, self.depth = self.extents
        self.panel, self.scores = (
            self.scratch(self.dtype, MAX_FEATURES * width),
            self.scratch(self.dtype, _KEYS * width),
        )
        self.peaks, self.scales = (self.scratch(self.dtype, width) for _ in range(2))
        # However many blocks there are, these neither lose digits nor, with weights that sum to 1 at most, overflow.
        self.sums, self.totals = self.scratch(FLOAT64, (MAX_FEATURES + lanes) * width), self.scratch(FLOAT64, width)
        self.share = b.const(1, self.dtype) / keys.cast(self.dtype)

        with b.grid(self.kernel) as grid:
            *self.batch, panel = unravel(grid.index, [*batch, count(length, width)])
            self.left, self.right = piece(panel, width, length)

            def start(column: Term) -> Term:
                return self.position(
                    self.access(queries), self.point((self.left + column).call("minimum", self.right - 1))
                )

            self.copy_transposed(self.panel, self.depth, queries, start)
            self.fill(self.sums, count(self.features, self.tile.rows) * (self.tile.rows * width), 0)
            for buffer, first in ((self.peaks, -math.inf), (self.totals, 0), (self.scales, 0)):
                self.fill(buffer, width, first)
            with b.over("serial", count(keys, _KEYS)) as block:
                top, bottom = piece(block, _KEYS, keys)
                self.multiply_keys(top, bottom)
                self.weigh(top, bottom)
                self.add_values(top, bottom)
            with b.over("lanes", width) as lane:
                inverse = b.const(1, FLOAT64) / b.reload(self.totals, lane)
                with b.over("serial", self.features) as feature:
                    place = feature * width + lane
                    b.store(self.panel, place, (b.reload(self.sums, place) * inverse).cast(self.dtype))
            with b.over("serial", count(self.features, lanes)) as part:
                self.finish_transposed(
                    self.panel, part * (lanes * width), piece(part, lanes, self.features), self.right - self.left,
                    lambda feature, column: [*self.batch, self.left + column, feature],
                )  # fmt: skip

    def point(self, query: Term | None = None, key: Term | None = None) -> Point:
        return [*self.batch, query or self.zero, self.zero, key or self.zero, self.zero]

    def fill(self, buffer: Buffer, size: Term | int, number: float) -> None:
        with self.b.over("lanes", size) as place:
            self.b.store(buffer, place, self.b.const(number, buffer.dtype))

    def multiply_keys(self, top: Term, bottom: Term) -> None:
        b, access, rows = self.b, self.access(self.keys), self.tile.rows
        with b.over("serial", count(bottom - top, rows)) as part:
            keys = [(top + part * rows + i).call("minimum", bottom - 1) for i in range(rows)]
            starts, at = [self.position(access, self.point(key=key)) for key in keys], part * (rows * self.tile.width)
            self.multiply(
                self.keys, starts, self.stride(access.strides[-1]), self.panel, self.depth,
                lambda lane, row, total: b.store(self.scores, at + lane + row * self.tile.width, total),
                self.stride(access.strides[-2]) * rows,
            )  # fmt: skip

    def weigh(self, top: Term, bottom: Term) -> None:
        """Turns a block's products into weights. Until a query has seen a key, its weights are 0 and not NaN."""
        b, width = self.b, self.tile.width
        with b.over("lanes", self.right - self.left) as lane:
            before = b.reload(self.peaks, lane)
            with b.loop("serial", top, bottom) as loop:
                place = (loop.index - top) * width + lane
                known = {self.product: b.reload(self.scores, place)}
                score = self.evaluate(self.point(self.left + lane, loop.index), [self.score], known)[self.score]
                b.store(self.scores, place, score)
                peak = loop.accumulate(before, "maximum", lambda peak: score.call("maximum", peak))
            b.store(self.peaks, lane, peak)
            shift = peak.call("equal", -math.inf).choose(0, peak)
            with b.loop("serial", self.zero, bottom - top) as loop:
                place = loop.index * width + lane
                weight = (b.reload(self.scores, place) - shift).call("exp") * self.share
                b.store(self.scores, place, weight)
                total = loop.accumulate(b.const(0, self.dtype), "add", lambda total: total + weight)
            scale = (before - shift).call("exp")
            b.store(self.scales, lane, scale)
            self.add(self.totals, lane, scale, total)

    def add(self, sums: Buffer, place: Term, scale: Term, total: Term) -> None:
        self.b.store(sums, place, self.b.reload(sums, place).call("fma", scale.cast(FLOAT64), total.cast(FLOAT64)))

    def add_values(self, top: Term, bottom: Term) -> None:
        b, access, rows, width = self.b, self.access(self.values), self.tile.rows, self.tile.width
        with b.over("serial", count(self.features, rows)) as part:
            origin, across = self.position(access, self.point(key=top)), self.stride(access.strides[-3])
            starts = [origin + (part * rows + i).call("minimum", self.features - 1) * across for i in range(rows)]

            def keep(lane: Term, row: int, total: Term) -> None:
                self.add(self.sums, part * (rows * width) + lane + row * width, b.reload(self.scales, lane), total)

            self.multiply(self.values, starts, self.stride(access.strides[-2]), self.scores, bottom - top, keep)
