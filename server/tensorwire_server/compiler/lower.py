"""Turns a recipe into a kernel. The three modes differ in which axis the lanes run along.

    elementwise   grid(outer axes, in tiles) { serial(rows) { lanes(columns) } }
    rows          grid(outer axes) { for each pass: serial(reduced axes) { lanes(last reduced axis) } }
    columns       grid(outer axes, in tiles) { for each pass: serial(reduced axes, in blocks) {
                      lanes(columns) { serial(rows of the block) } } }

A pass computes the reductions whose operands are ready. Results are stored only in and after the last
pass, which is what lets a kernel overwrite an input.
"""

import math
from typing import Literal

from tensorwire_schemas.dtypes import FLOAT64, FLOATS
from tensorwire_schemas.kernel import Buffer, Kernel, identity

from ..backends.base import Target
from .builder import OpenLoop, Term
from .points import Point, Stores, Writer, piece
from .recipe import Recipe


def lower(recipe: Recipe, target: Target) -> Kernel:
    return _Lowering(recipe, target).kernel


class _Lowering(Writer):
    def __init__(self, recipe: Recipe, target: Target) -> None:
        super().__init__(recipe)
        self.results: dict[int, Term | Buffer] = {}
        """Each finished reduction: its value for the row, or the scratch that holds it for each column."""
        self.ranges = [(self.zero, extent) for extent in self.extents]
        self.part = self.zero
        with self.b.grid(self.kernel) as grid:
            point = self.locate(grid.index)
            if recipe.mode == "elementwise":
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

    def reduce_rows(self, point: Point) -> None:
        passes, last = self.passes()
        for reductions, stores in passes:
            self.results |= zip(reductions, self.nest(point, reductions, stores))
        self.visit(point, [], last)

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
        totals = [b.buffer(self.recipe.expressions[i].dtype, width) for i in reductions]
        self.kernel.scratch += totals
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

        blocks([])
        self.results |= zip(reductions, totals)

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
                return total.call(combine, terms[0])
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

    def visit(self, point: Point, reductions: list[int], stores: Stores) -> list[list[Term]]:
        """Emits one point of a pass, and gives the operands of each of its reductions."""
        expressions, axis = self.recipe.expressions, self.recipe.outer - 1
        wanted = [operand for i in reductions for operand in expressions[i].operands] + [i for i, _ in stores]
        known = {
            i: self.b.load(result, point[axis] - self.ranges[axis][0]) if isinstance(result, Buffer) else result
            for i in self.needed(wanted, self.results)
            if (result := self.results.get(i)) is not None
        }
        terms = self.evaluate(point, wanted, known)
        for store in stores:
            access = self.recipe.accesses[store[1]]
            position = self.position(access, point)
            if self.recipe.split and store == self.recipe.stores[0]:
                position += math.prod(self.extents[: self.recipe.outer], start=self.part)
            self.b.store(self.buffer(access), position, terms[store[0]])
        return [[terms[operand] for operand in expressions[i].operands] for i in reductions]
