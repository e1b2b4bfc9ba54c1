"""What all kernels that come from a recipe share: their parameters, and the expressions at one point."""

from collections.abc import Callable, Iterable, Sequence

from tensorwire_schemas.dtypes import INT64, DType
from tensorwire_schemas.kernel import Buffer, Kernel, Var

from .arithmetic import compute, convert, storage
from .builder import Builder, Term
from .recipe import Access, Recipe

Point = list[Term]
"""An index for each outer axis, then for each reduced axis that has been entered."""
Stores = Sequence[tuple[int, int]]


def piece(index: Term, length: Term | int, stop: Term) -> tuple[Term, Term]:
    start = index * length
    return start, (start + length).call("minimum", stop)


def count(length: Term, step: Term | int) -> Term:
    """How many steps cover a length."""
    return (length + (step - 1)) / step


def unravel(flat: Term, extents: Sequence[Term]) -> Point:
    point: Point = []
    for extent in reversed(extents[1:]):
        point.insert(0, flat % extent)
        flat /= extent
    return [flat, *point] if extents else []


class Writer:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.b = b = Builder()
        params = [b.buffer(storage(dtype)) if buffer else b.var(dtype) for dtype, buffer in recipe.params]
        self.kernel = Kernel(params, [], b.body)
        self.buffers = {i: param for i, param in enumerate(params) if isinstance(param, Buffer)}
        self.numbers = {i: Term(b, param) for i, param in enumerate(params) if isinstance(param, Var)}
        sizes = [self.numbers[i] for i in range(recipe.sizes, len(params))]
        rank = recipe.outer + recipe.reduced
        self.extents, self.parts = sizes[:rank], sizes[rank + 2 :]
        self.rows, self.columns = sizes[rank : rank + 2]
        self.zero = b.const(0)

    def scratch(self, dtype: DType, size: int) -> Buffer:
        self.kernel.scratch.append(self.b.buffer(storage(dtype), size))
        return self.kernel.scratch[-1]

    def position(self, access: Access, point: Point) -> Term:
        steps = [] if access.offset is None else [self.numbers[access.offset]]
        for index, stride in zip(point, access.strides):
            if stride != "0" and index is not self.zero:
                steps.append(index if stride == "1" else index * self.stride(stride))
        steps.sort(key=lambda step: step.depth)
        return sum(steps[1:], start=steps[0]) if steps else self.zero

    def stride(self, stride: str | int) -> Term:
        return self.numbers[stride] if isinstance(stride, int) else self.b.const(int(stride))

    def access(self, load: int) -> Access:
        access: Access = self.recipe.accesses[self.recipe.expressions[load].detail]
        return access

    def buffer(self, access: Access) -> Buffer:
        assert access.pointer is not None
        return self.buffers[access.pointer]

    def needed(self, wanted: Iterable[int], known: Iterable[int]) -> list[int]:
        """The expressions that the wanted ones lead to, in order, going no further than those that are known."""
        expressions, needed, stops = self.recipe.expressions, set(wanted), set(known)
        for i in reversed(range(len(expressions))):
            if i in needed and i not in stops:
                needed.update(expressions[i].operands)
        return sorted(needed)

    def evaluate(self, point: Point, wanted: Iterable[int], known: dict[int, Term]) -> dict[int, Term]:
        expressions, terms = self.recipe.expressions, dict(known)
        for i in self.needed(wanted, known):
            op, dtype, operands, detail = expressions[i]
            if i in known:
                continue
            if op == "number":
                terms[i] = convert(self.numbers[detail], self.numbers[detail].dtype, dtype)
            elif op == "load":
                access = self.recipe.accesses[detail]
                position = self.position(access, point)
                if operands:
                    position += terms[operands[0]] * terms[operands[1]]
                terms[i] = position if access.pointer is None else self.b.load(self.buffer(access), position)
            elif op == "bounded":
                x, low, high = (terms[j] for j in operands)
                ok = (x >= low) & (x <= high)
                self.b.check(ok, self.buffers[detail], x.cast(INT64))
                terms[i] = ok.choose(x, low)
            else:
                terms[i] = compute(op, [terms[j] for j in operands], expressions[operands[-1]].dtype, dtype)
        return terms

    def store(self, point: Point, stores: Stores, terms: dict[int, Term], shift: Term | None = None) -> None:
        """`shift` moves the results of reductions."""
        for expression, number in stores:
            access = self.recipe.accesses[number]
            position = self.position(access, point)
            if shift is not None and self.recipe.expressions[expression].op == "reduce":
                position += shift
            streams = None if access.streams is None else self.numbers[access.streams] > 0
            self.b.store(self.buffer(access), position, terms[expression], streams=streams)

    def transposed(
        self, tile: Buffer, width: int, side: int, size: tuple[Term, Term], element: Callable[[Term, Term], Term]
    ) -> None:
        """Fills some rows and columns of a tile with `element(row, column)`, whose lanes run down the columns.

        It asks for columns up to a multiple of `side`.
        """
        b, (rows, columns) = self.b, size
        assert tile.size is not None
        pitch = tile.size // width + side
        strip = self.scratch(tile.dtype, side * pitch)
        with b.over("serial", count(columns, side)) as across:
            with b.over("serial", side) as column, b.over("lanes", rows) as row:
                b.store(strip, column * pitch + row, element(row, across * side + column))
            with b.over("serial", count(rows, side)) as down:
                b.transpose(tile, down * (side * width) + across * side, width, strip, down * side, pitch, side)
