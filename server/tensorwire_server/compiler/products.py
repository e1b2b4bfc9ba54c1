"""Writes the kernel of a matrix product for a processor with vector registers. `tiling` explains the terms.

    grid(batch, blocks of rows, panels) { serial(depth, in blocks) { copy the panel;
        serial(rows, in tiles) { lanes { serial(depth) } ; after the last block, finish the tile's rows } } }

The outer axes are the batch's, one of rows, and those of the columns. Finishing computes whatever was fused after
the product, from sums that are still in the first-level cache.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from tensorwire_schemas.kernel import Buffer, Kernel

from ..backends.base import Target
from .arithmetic import convert
from .builder import Term
from .points import Point, Writer, count, piece, unravel
from .recipe import Recipe
from .tiling import MAX_DEPTH, MAX_ROWS, Tile

_LINE_BYTES = 64


def lower(recipe: Recipe, target: Target) -> Kernel:
    return _Product(recipe).kernel


class TileWriter(Writer):
    """The parts of a product's kernel, for the last expression that has one."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.tiling is not None
        self.tile: Tile = recipe.tiling.tile
        self.result = next(i for i, expression in enumerate(recipe.expressions) if expression.op == recipe.mode)
        self.dtype = recipe.expressions[self.result].dtype

    def element(self, load: int, position: Term, mask: Term | None = None) -> Term:
        raw = self.b.load(self.buffer(self.access(load)), position, mask)
        return convert(raw, self.recipe.expressions[load].dtype, self.dtype)

    def copy_transposed(self, panel: Buffer, depth: Term, load: int, start: Callable[[Term], Term]) -> None:
        """Fills a panel from an operand in which each column runs along the depth, from `start(column)`."""
        step, width = self.stride(self.access(load).strides[-1]), self.tile.width
        size = depth, self.b.const(width)
        self.transposed(panel, width, self.tile.lanes, size, lambda k, i: self.element(load, start(i) + k * step))

    def multiply(
        self, load: int, starts: Sequence[Term], step: Term, panel: Buffer, depth: Term,
        keep: Callable[[Term, int, Term], None], ahead: Term | None = None,
    ) -> None:  # fmt: skip
        """One tile: the rows at `starts` times the panel. `keep` takes the column, the row and the sum of each.

        `ahead` is how far the next tile's rows lie from these, if they should be fetched meanwhile.
        """
        b, (_, vectors, lanes), width = self.b, self.tile, self.tile.width
        source, line = self.buffer(self.access(load)), _LINE_BYTES // self.dtype.itemsize
        with self.b.over("lanes", lanes) as lane:
            with b.loop("serial", self.zero, count(depth, line)) as lines:
                sums = [lines.carry(b.const(0, self.dtype)) for _ in range(len(starts) * vectors)]
                first, stop = piece(lines.index, line, depth)
                for start in starts if ahead else ():
                    assert ahead is not None
                    b.prefetch(source, start + (ahead + first * step))
                with b.loop("serial", first, stop) as loop:
                    running, k = iter([loop.carry(each) for each in sums]), loop.index
                    row = [b.reload(panel, k * width + lane + vector * lanes) for vector in range(vectors)]
                    after = [
                        loop.assign(total := next(running), b.load(source, start + k * step).call("fma", x, total))
                        for start in starts
                        for x in row
                    ]
                totals = [lines.assign(before, total) for before, total in zip(sums, after)]
            for i, total in enumerate(totals):
                keep(lane + i % vectors * lanes, i // vectors, total)

    def finish(self, point: Point, total: Term) -> None:
        stores = self.recipe.stores
        self.store(point, stores, self.evaluate(point, [value for value, _ in stores], {self.result: total}))

    def finish_transposed(
        self, sums: Buffer, at: Term, rows: tuple[Term, Term], columns: Term, point: Callable[[Term, Term], Point]
    ) -> None:
        """Finishes up to a vector's worth of rows, for results that lie along the rows."""
        b, (_, vectors, lanes), width = self.b, self.tile, self.tile.width
        turned = self.scratch(self.dtype, width * lanes)
        with self.b.over("serial", (columns > 0).choose(vectors, self.zero)) as vector:
            b.transpose(turned, vector * (lanes * lanes), lanes, sums, at + vector * lanes, width, lanes)
        with self.b.over("serial", columns) as column, self.b.over("lanes", rows[1], rows[0]) as row:
            self.finish(point(row, column), b.reload(turned, column * lanes - rows[0] + row))


class _Product(TileWriter):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        assert recipe.tiling is not None
        b, tile, width = self.b, self.tile, self.tile.width
        operands = recipe.expressions[self.result].operands
        self.matrix, self.copied = operands[::-1] if recipe.tiling.swapped else operands
        self.axis = axis = recipe.outer - recipe.tiling.column_axes - 1
        rows, self.across, self.down = (
            self.extents[axis],
            self.extents[axis + 1 : recipe.outer],
            self.extents[recipe.outer :],
        )
        columns, inner = self.product(self.across), self.product(self.down[1:])
        turns = recipe.tiling.turns
        group = math.lcm(tile.rows, tile.lanes) if turns else tile.rows
        self.panel = self.scratch(self.dtype, MAX_DEPTH * width)
        self.sums = self.scratch(self.dtype, (MAX_ROWS + 2 * group) * width)

        with b.grid(self.kernel) as grid:
            blocks = [*self.extents[:axis], count(rows, self.rows), count(columns, width)]
            *self.batch, block, panel = unravel(grid.index, blocks)
            top, bottom = piece(block, self.rows, rows)
            self.left, self.right = piece(panel, width, columns)
            # `self.columns` counts the indexes of the first reduced axis that one panel holds.
            stages = count(self.down[0], self.columns)
            with self.b.over("serial", stages) as stage:
                first, stop = piece(stage, self.columns, self.down[0])
                self.copy(first, stop, inner)
                with self.b.over("serial", count(bottom - top, group)) as index:
                    start = top + index * group
                    end = (start + group).call("minimum", bottom)
                    at = (stages > 1).choose(index * (group * width), 0)
                    with self.b.over("serial", count(end - start, tile.rows)) as part:
                        self.add_tile(
                            start + part * tile.rows,
                            at + part * (tile.rows * width),
                            first * inner,
                            (stop - first) * inner,
                        )
                    last = stage.call("equal", stages - 1)
                    if turns:
                        self.finish_turned(at, start, end, last)
                    else:
                        self.finish_rows(at, start, last.choose(end, start))

    def product(self, extents: Sequence[Term]) -> Term:
        return math.prod(extents[1:], start=extents[0]) if extents else self.b.const(1)

    def point(self, row: Term, column: Term) -> Point:
        return [*self.batch, row, *unravel(column, self.across)]

    @contextlib.contextmanager
    def runs(self) -> Iterator[tuple[Point, Term, Term, Term]]:
        """Each run of the panel's columns along the last axis: the other indexes, its range, and where 0 would be."""
        if len(self.across) == 1:
            yield [], self.left, self.right, self.zero - self.left
            return
        length = self.across[-1]
        with self.b.over("serial", count(self.right, length), self.left / length) as run:
            origin = run * length
            first, stop = (self.left - origin).call("maximum", 0), (self.right - origin).call("minimum", length)
            yield unravel(run, self.across[:-1]), first, stop, origin - self.left

    def copy(self, first: Term, stop: Term, inner: Term) -> None:
        b, access, lanes, width = self.b, self.access(self.copied), self.tile.lanes, self.tile.width
        if len(self.down) == 1 and access.strides[-1] == "1" != access.strides[-2]:

            def start(column: Term) -> Term:
                inside = (self.left + column).call("minimum", self.right - 1)
                return self.position(access, [*self.point(self.zero, inside), first])

            return self.copy_transposed(self.panel, stop - first, self.copied, start)
        # Unused columns must not hold subnormal numbers, on which some processors are slow.
        with self.b.over("lanes", (self.right - self.left < width).choose((stop - first) * inner * width, 0)) as place:
            b.store(self.panel, place, b.const(0, self.dtype))
        with self.runs() as (indexes, low, high, origin), self.b.over("serial", count(high - low, lanes)) as chunk:
            column = low + chunk * lanes
            with self.b.over("lanes", lanes) as lane, contextlib.ExitStack() as loops:
                inside = lane < high - column
                down = [loops.enter_context(self.b.over("serial", stop, first))]
                row = down[0] - first
                for extent in self.down[1:]:
                    down.append(loops.enter_context(self.b.over("serial", extent)))
                    row = row * extent + down[-1]
                position = self.position(access, [*self.batch, self.zero, *indexes, column + lane, *down])
                b.store(
                    self.panel,
                    origin + column + lane + row * width,
                    self.element(self.copied, position, inside),
                    inside,
                )

    def add_tile(self, row: Term, at: Term, first: Term, depth: Term) -> None:
        b, access, last = self.b, self.access(self.matrix), self.extents[self.axis] - 1
        step, pitch = self.stride(access.strides[-1]), self.stride(access.strides[self.axis])
        origin = self.position(access, self.batch) + first * step
        starts = [origin + (row + i).call("minimum", last) * pitch for i in range(self.tile.rows)]

        def keep(column: Term, row: int, total: Term) -> None:
            place = at + column + row * self.tile.width
            b.store(self.sums, place, (first > 0).choose(b.reload(self.sums, place) + total, total))

        self.multiply(self.matrix, starts, step, self.panel, depth, keep, pitch * self.tile.rows)

    def finish_rows(self, at: Term, start: Term, end: Term) -> None:
        with (
            self.runs() as (indexes, low, high, origin),
            self.b.over("serial", end, start) as row,
            self.b.over("lanes", high, low) as column,
        ):
            total = self.b.reload(self.sums, at + origin + (row - start) * self.tile.width + column)
            self.finish([*self.batch, row, *indexes, column], total)

    def finish_turned(self, at: Term, start: Term, end: Term, last: Term) -> None:
        lanes, columns = self.tile.lanes, last.choose(self.right - self.left, 0)
        with self.b.over("serial", count(end - start, lanes)) as part:
            top = start + part * lanes
            rows = top, (top + lanes).call("minimum", end)
            here = at + part * (lanes * self.tile.width)
            self.finish_transposed(self.sums, here, rows, columns, lambda row, i: self.point(row, self.left + i))
