"""Turns a recipe into a kernel. The three modes differ in which axis the lanes run along.

    elementwise   grid(outer axes, in tiles) { serial(rows) { lanes(columns) } }
    rows          grid(outer axes) { for each pass: serial(reduced axes) { lanes(last reduced axis) } }
    columns       grid(outer axes, in tiles) { for each pass: serial(reduced axes, in blocks) {
                      lanes(columns) { serial(rows of the block) } } }

A pass computes the reductions whose operands are ready. Results are stored only in and after the last
pass, which is what lets a kernel overwrite an input. For a CPU, kernels also keep rows and transposed tiles in
scratch, and ask for memory ahead of its use.
"""

import math
from collections.abc import Callable, Iterable
from typing import Literal

from tensorwire_schemas.dtypes import FLOAT64, FLOATS
from tensorwire_schemas.kernel import MATH, Buffer, Kernel, identity

from ..backends.base import Target
from .builder import OpenLoop, Term
from .loops import SHORT_ROW
from .points import Point, Stores, Writer, piece
from .recipe import Recipe

_MAX_SCRATCHES = 3
_ROW_AHEAD = 1024
"""Bytes."""
_TILE_AHEAD = 8
"""How many rows of a tile ahead memory is asked for. They lie too far apart for the processor to foresee."""


def lower(recipe: Recipe, target: Target) -> Kernel:
    return _Lowering(recipe, target).kernel


class _Lowering(Writer):
    def __init__(self, recipe: Recipe, target: Target) -> None:
        super().__init__(recipe)
        self.results: dict[int, Callable[[Point], Term]] = {}
        """The expressions that need not be computed again: finished reductions, and what lies in scratch."""
        self.saving: dict[int, Buffer] = {}
        """What the present pass keeps for later ones."""
        self.fetching: dict[int, Term] = {}
        """The loads whose memory the present pass asks for in advance, and how far ahead."""
        self.ranges = [(self.zero, extent) for extent in self.extents]
        self.part, self.hints = self.zero, target.registers is not None
        with self.b.grid(self.kernel) as grid:
            point = self.locate(grid.index)
            if recipe.mode == "elementwise":
                if recipe.staged:
                    self.stage(point, *target.transpose_tile)
                self.nest(point, [], recipe.stores)
            elif recipe.mode == "rows":
                self.reduce_rows(point)
            else:
                self.reduce_columns(point, target.column_tile[1])

    def locate(self, task: Term) -> Point:
        """Splits a task's number into indexes of the outer axes, and sets the ranges of those in tiles."""
        recipe, outer = self.recipe, self.recipe.outer
        tiles = {"elementwise": [self.rows, self.columns], "rows": [], "columns": [self.columns]}[recipe.mode][-outer:]
        whole = outer - len(tiles) if outer else 0
        if recipe.split:
            count, length = self.parts
            self.part, task = task % count, task / count
            self.ranges[outer] = piece(self.part, length, self.extents[outer])
        point: Point = []
        for axis in reversed(range(outer)):
            extent = self.extents[axis]
            count = extent if axis < whole else (extent + tiles[axis - whole] - 1) / tiles[axis - whole]
            index, task = (task % count, task / count) if axis else (task, task)
            if axis < whole:
                point.insert(0, index)
            else:
                self.ranges[axis] = piece(index, tiles[axis - whole], extent)
        return point

    def passes(self) -> tuple[list[tuple[list[int], list[tuple[int, int]]]], list[tuple[int, int]]]:
        """The reductions and stores of each pass, and the stores that are made once for each row."""
        recipe = self.recipe
        ready: list[int] = []
        passes: list[tuple[list[int], list[tuple[int, int]]]] = []
        for i, expression in enumerate(recipe.expressions):
            first = max([ready[operand] for operand in expression.operands], default=0)
            ready.append(first + (expression.op == "reduce"))
            if expression.op == "reduce":
                if first == len(passes):
                    passes.append(([], []))
                passes[first][0].append(i)
        inner = [store for store in recipe.stores if set(recipe.accesses[store[1]].strides[recipe.outer :]) != {"0"}]
        if inner:
            if max(ready[expression] for expression, _ in inner) == len(passes):
                passes.append(([], []))
            passes[-1][1].extend(inner)
        return passes, [store for store in recipe.stores if store not in inner]

    def loads(self, wanted: Iterable[int], axis: int) -> list[int]:
        """Those from memory that step by 1 along one of the last two axes, and by more along the other."""
        expressions = self.recipe.expressions
        plain = [i for i in wanted if expressions[i].op == "load" and not expressions[i].operands]
        return [
            i
            for i, (pointer, _, strides, _) in zip(plain, map(self.access, plain))
            if pointer is not None and strides[axis] == "1" and type(strides[-3 - axis]) is int
        ]

    def fetch_rows(self, wanted: Iterable[int], ahead: int) -> None:
        self.fetching = {i: self.stride(self.access(i).strides[-2]) * ahead for i in self.loads(wanted, -1)}

    def stage(self, point: Point, height: int, width: int) -> None:
        """Transposes into scratch the operands that lie across the lanes."""
        expressions = self.recipe.expressions
        for load in self.loads(range(len(expressions)), -2)[:_MAX_SCRATCHES]:
            self.stage_one(point, load, self.scratch(expressions[load].dtype, height * width), width)
        self.fetch_rows(range(len(expressions)), _TILE_AHEAD)

    def stage_one(self, point: Point, load: int, tile: Buffer, width: int) -> None:
        b, access, ((top, bottom), (left, right)) = self.b, self.access(load), self.ranges[-2:]

        def element(row: Term, column: Term) -> Term:
            position = self.position(access, [*point, top + row, (left + column).call("minimum", right - 1)])
            b.prefetch(self.buffer(access), position + self.stride(access.strides[-1]) * _TILE_AHEAD)
            return b.load(self.buffer(access), position)

        self.transposed(tile, width, self.recipe.staged, (bottom - top, right - left), element)
        self.results[load] = lambda at: b.reload(tile, (at[-2] - top) * width - left + at[-1])

    def reduce_rows(self, point: Point) -> None:
        passes, last = self.passes()
        uses = [self.operands(reductions, stores) for reductions, stores in passes]
        for number, (reductions, stores) in enumerate(passes):
            if self.recipe.short and len(passes) > 1:
                self.plan_pass(uses, number)
            for i, total in zip(reductions, self.nest(point, reductions, stores)):
                self.results[i] = lambda _, total=total: total  # type: ignore[misc]
            for i, row in self.saving.items():
                self.results[i] = lambda at, row=row: self.b.reload(row, at[-1])  # type: ignore[misc]
            self.saving, self.fetching = {}, {}
        self.visit(point, [], last)

    def plan_pass(self, uses: list[list[int]], number: int) -> None:
        """A pass keeps costly values for later ones. The second leaves memory idle, so it fetches the next row."""
        expressions, costly, varies = self.recipe.expressions, set[int](), set[int]()
        here = self.needed(uses[number], self.results)
        for i in here:
            op, _, operands, _ = expressions[i]
            if i not in self.results:
                if not varies.isdisjoint(operands) or (op == "load" and self.access(i).strides[-1] != "0"):
                    varies.add(i)
                if i in varies and (op in MATH or not costly.isdisjoint(operands)):
                    costly.add(i)
        stops = costly | {i for i, expression in enumerate(expressions) if expression.op == "reduce"}
        later = [i for i in self.needed([i for wanted in uses[number + 1 :] for i in wanted], stops) if i in costly]
        room = max(_MAX_SCRATCHES - len(self.kernel.scratch), 0)
        self.saving = {i: self.scratch(expressions[i].dtype, SHORT_ROW) for i in later[:room]}
        if self.recipe.outer and number == 1:
            self.fetch_rows(self.needed(uses[0], ()), 1)

    def reduce_columns(self, point: Point, width: int) -> None:
        """Goes down a tile of columns a few rows at a time, so that memory is read in long runs."""
        passes, last = self.passes()
        for reductions, stores in passes:
            self.column_pass(point, width, reductions, stores)
        with self.b.loop("lanes", *self.ranges[len(point)]) as lanes:
            self.visit([*point, lanes.index], [], last)

    def column_pass(self, point: Point, width: int, reductions: list[int], stores: Stores) -> None:
        b, axis = self.b, len(point)
        columns = self.ranges[axis]
        totals = [self.scratch(self.recipe.expressions[i].dtype, width) for i in reductions]
        with b.loop("lanes", *columns) as lanes:
            for i, total in zip(reductions, totals):
                b.store(total, lanes.index - columns[0], self.identity(i))

        def blocks(entered: Point) -> None:
            first, stop = self.ranges[axis + 1 + len(entered)]
            if axis + 2 + len(entered) < len(self.extents):
                with b.loop("serial", first, stop) as loop:
                    return blocks([*entered, loop.index])
            with (
                b.loop("serial", self.zero, (stop - first + self.rows - 1) / self.rows) as block,
                b.loop("lanes", *columns) as lanes,
            ):
                top = first + block.index * self.rows
                with b.loop("serial", top, (top + self.rows).call("minimum", stop)) as rows:
                    operands = self.visit([*point, lanes.index, *entered, rows.index], reductions, stores)
                    sums = [self.fold(rows, i, terms) for i, terms in zip(reductions, operands)]
                place = lanes.index - columns[0]
                for i, total, partial in zip(reductions, totals, sums):
                    b.store(total, place, b.load(total, place).call(self.combine(i), partial))

        if self.recipe.reduced == 1 and self.hints:  # the processor does not keep up with so many rows by itself
            loads = self.loads(self.needed(self.operands(reductions, stores), self.results), -2)
            self.fetching = {i: b.const(_ROW_AHEAD // self.recipe.expressions[i].dtype.itemsize) for i in loads}
        blocks([])
        self.fetching = {}
        for i, total in zip(reductions, totals):
            self.results[i] = lambda at, total=total: b.load(total, at[axis] - columns[0])  # type: ignore[misc]

    def nest(self, point: Point, reductions: list[int], stores: Stores) -> list[Term]:
        """Loops over the axes that `point` lacks, the last in lanes, and reduces."""
        kind: Literal["lanes", "serial"] = "lanes" if len(point) == len(self.extents) - 1 else "serial"
        with self.b.loop(kind, *self.ranges[len(point)]) as loop:
            inner = [*point, loop.index]
            if kind == "lanes":
                operands = self.visit(inner, reductions, stores)
            else:
                operands = [[total] for total in self.nest(inner, reductions, stores)]
            totals = [self.fold(loop, i, terms) for i, terms in zip(reductions, operands)]
            errors = [self.rounding_error(loop, i, t, terms[0]) for i, t, terms in zip(reductions, totals, operands)]
        return [
            total if error is None else (error.call("abs") < math.inf).choose(total + error, total)
            for total, error in zip(totals, errors)
        ]

    def combine(self, reduction: int) -> str:
        op: str = self.recipe.expressions[reduction].detail
        return "add" if op == "dot" else op

    def identity(self, reduction: int) -> Term:
        dtype = self.recipe.expressions[reduction].dtype
        return self.b.const(identity(self.combine(reduction), dtype), dtype)

    def fold(self, loop: OpenLoop, reduction: int, terms: list[Term]) -> Term:
        combine = self.combine(reduction)

        def step(total: Term) -> Term:
            if len(terms) == 1:
                return terms[0].call(combine, total)  # in this order, the test for NaN need not wait for the total
            return terms[0].call("fma", terms[1], total) if total.dtype in FLOATS else total + terms[0] * terms[1]

        return loop.accumulate(self.identity(reduction), combine, step)

    def rounding_error(self, loop: OpenLoop, reduction: int, total: Term, term: Term) -> Term | None:
        """What a float64 sum loses to rounding (Knuth's two-sum). Other sums have a wider accumulator instead."""
        expressions = self.recipe.expressions
        expression = expressions[reduction]
        if (expression.detail, expression.dtype) != ("add", FLOAT64) or expressions[
            expression.operands[0]
        ].op == "cast":
            return None
        before = Term(self.b, total.var, loop.index.depth)
        after = before + term
        taken = after - before
        lost = (before - (after - taken)) + (term - taken)
        return loop.accumulate(self.identity(reduction), "add", lambda error: error + lost)

    def operands(self, reductions: list[int], stores: Stores) -> list[int]:
        return [operand for i in reductions for operand in self.recipe.expressions[i].operands] + [i for i, _ in stores]

    def visit(self, point: Point, reductions: list[int], stores: Stores) -> list[list[Term]]:
        """Emits one point of a pass, and gives the operands of each of its reductions."""
        recipe, wanted = self.recipe, self.operands(reductions, stores)
        for load, ahead in self.fetching.items():
            self.b.prefetch(self.buffer(self.access(load)), self.position(self.access(load), point) + ahead)
        known = {i: self.results[i](point) for i in self.needed(wanted, self.results) if i in self.results}
        terms = self.evaluate(point, wanted, known)
        for i, row in self.saving.items():
            self.b.store(row, point[-1], terms[i])
        shift = math.prod(self.extents[: recipe.outer], start=self.part) if recipe.split else None
        self.store(point, stores, terms, shift)
        return [[terms[operand] for operand in recipe.expressions[i].operands] for i in reductions]
