"""Describes a group as a recipe, which is free of sizes and so keys the kernel cache, and its arguments."""

import math
from collections.abc import Hashable, Iterable
from typing import Any, Literal, NamedTuple

from tensorwire_schemas.dtypes import FLOAT64, INT64, DType
from tensorwire_schemas.kernel import MATH
from tensorwire_schemas.layout import Layout, Shape, merge_axes
from tensorwire_schemas.trace import Number, Value

from ..backends.base import Target
from ..backends.commands import Grid
from .fuse import Fusion, Group, Map, map_through, operand_map
from .prepare import LARGE

Stride = str | int
"""A stride that the kernel is compiled for, in digits, or the number of the parameter that holds it."""
Mode = Literal["elementwise", "rows", "columns"]


class Access(NamedTuple):
    """Parameter numbers for the element at `offset + sum(index * stride)` of a buffer."""

    pointer: int | None
    """None stands for the position itself: an iota."""
    offset: int | None
    strides: tuple[Stride, ...]
    """One for each outer axis, then one for each reduced axis."""


class Expression(NamedTuple):
    """A primitive on earlier expressions, or a leaf.

    `detail` is the parameter of a "number", the access of a "load", the op of a "reduce" and the fault
    buffer of a "bounded". A load with two operands adds their product to its position.
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: Any = None


class Recipe(NamedTuple):
    params: tuple[tuple[DType, bool], ...]
    """The dtype of each, and whether it is a buffer. The last are `sizes`."""
    sizes: int
    """The first of: each axis's extent, the tile's rows and columns, the parts and their length."""
    mode: Mode
    outer: int
    reduced: int
    split: bool
    expressions: tuple[Expression, ...]
    accesses: tuple[Access, ...]
    stores: tuple[tuple[int, int], ...]
    """An expression and an access for each. The first store of a split kernel has one result for each part."""


class Address(NamedTuple):
    """An argument: where an element of a value in memory lies."""

    value: Value
    offset: int
    """In bytes."""


class FaultWord(NamedTuple):
    """An argument: where a `bounded` value reports, or a custom kernel reports one kind of fault."""

    check: Value | None
    kind: int = 0


HALT = FaultWord(None)
"""The first word. The host sets it to stop a custom kernel."""


Argument = Address | FaultWord | Value | Number
"""A `Value` is a scalar of the request."""


class Walk(NamedTuple):
    """How a kernel goes through some memory. Two equal walks touch the same element at the same point."""

    offset: int
    moved: Value | None
    strides: Shape
    itemsize: int
    indirect: bool = False


class KernelCall(NamedTuple):
    recipe: Hashable
    """All that the kernel's code depends on."""
    arguments: list[Argument]
    """All but the bounds of the grid."""
    grid: Grid
    reads: dict[Value, set[Walk]]
    writes: dict[Value, Walk | None]
    """The walk of each result, or None if a read along it could still see the write."""


def anywhere(operands: Iterable[Value]) -> dict[Value, set[Walk]]:
    """The `reads` of a kernel that may read any element of these at any time."""
    return {operand.base: {Walk(0, None, (), 0, indirect=True)} for operand in operands}


def located(value: Value) -> list[Argument]:
    """A value's address, and the offset in elements that comes with the request."""
    moved = value.inputs[1:] if value.op == "view" else ()
    return [Address(value.base, value.layout.offset * value.dtype.itemsize), *(moved or [0])]


def describe(group: Group, fusion: Fusion, target: Target) -> KernelCall:
    return _Description(group, fusion).finish(target)


class _Description:
    def __init__(self, group: Group, fusion: Fusion) -> None:
        self.group = group
        self.cheap = fusion.cheap
        self.params: list[tuple[DType, bool]] = []
        self.arguments: list[Argument] = []
        self.expressions: list[Expression] = []
        self.accesses: list[tuple[int | None, int | None, Shape]] = []
        self.reads: dict[Value, set[Walk]] = {}
        self.computed: dict[Value, int] = {}
        self.known: dict[tuple[Value, Map], int] = {}
        for value, axes in reversed(group.members.items()):
            self.computed[value] = self.compute(value, axes)

    def param(self, argument: Argument, dtype: DType = INT64, buffer: bool = False) -> int:
        self.params.append((dtype, buffer))
        self.arguments.append(argument)
        return len(self.params) - 1

    def add(self, op: str, dtype: DType, operands: tuple[int, ...] = (), detail: Any = None) -> int:
        self.expressions.append(Expression(op, dtype, operands, detail))
        return len(self.expressions) - 1

    def number(self, argument: Value | Number, dtype: DType) -> int:
        return self.add("number", dtype, (), self.param(argument, FLOAT64 if dtype == FLOAT64 else INT64))

    def walk(self, layout: Layout, moved: tuple[Value, ...], axes: Map, dtype: DType) -> Walk:
        strides = [0] * len(self.group.extents)
        for axis, stride in zip(axes, layout.strides):
            if axis >= 0:
                strides[axis] += stride
        return Walk(layout.offset, moved[0] if moved else None, tuple(strides), dtype.itemsize)

    def access(self, value: Value, walk: Walk, dtype: DType) -> int:
        pointer = self.param(Address(value, walk.offset * dtype.itemsize), dtype, buffer=True)
        self.accesses.append((pointer, None if walk.moved is None else self.param(walk.moved), walk.strides))
        return len(self.accesses) - 1

    def load(self, value: Value, axes: Map, indirect: tuple[int, ...] = ()) -> int:
        walk = self.walk(value.layout, value.inputs[1:] if value.op == "view" else (), axes, value.dtype)
        self.reads.setdefault(value.base, set()).add(walk._replace(indirect=True) if indirect else walk)
        return self.add("load", value.dtype, indirect, self.access(value.base, walk, value.dtype))

    def operand(self, value: Value, axes: Map) -> int:
        """The expression for a value that a member uses. Only cheap values, which are shallow, recurse."""
        if value in self.computed:
            return self.computed[value]
        key = value, axes
        if key not in self.known:
            base = value.base
            inner = axes
            if value is not base and (base in self.computed or base in self.cheap):
                through = map_through(value, axes)
                base, inner = (value, axes) if through is None else (base, through)
            if base in self.computed:
                self.known[key] = self.computed[base]
            elif base in self.cheap and base.op != "view":
                self.known[key] = self.compute(base, inner)
            else:
                self.known[key] = self.load(value, axes)
        return self.known[key]

    def compute(self, value: Value, axes: Map) -> int:
        op, inputs = value.op, value.inputs
        if op in ("scalar", "const"):
            return self.number(value if op == "scalar" else value.params, value.dtype)
        if op == "iota":
            self.accesses.append((None, None, self.walk(value.layout, (), axes, INT64).strides))
            return self.add("load", INT64, (), len(self.accesses) - 1)
        if op == "take":
            (source, indices), axis = inputs, value.params
            after = axis + indices.ndim
            position = (
                self.operand(indices, axes[axis:after]),
                self.number(source.layout.strides[axis], INT64),
            )
            return self.load(source, (*axes[:axis], -1, *axes[after:]), position)
        if op == "update":
            return self.operand(inputs[1], operand_map(inputs[1], axes))
        operands = tuple([self.operand(operand, operand_map(operand, axes)) for operand in inputs])
        if op == "bounded":
            limits = tuple([self.number(limit, value.dtype) for limit in value.params[:2]])
            return self.add(op, value.dtype, operands + limits, self.param(FaultWord(value), INT64, buffer=True))
        return self.add(op, value.dtype, operands, value.params[0] if op == "reduce" else None)

    def finish(self, target: Target) -> KernelCall:
        group = self.group
        loads = len(self.accesses)
        walks, stores = {}, []
        for value, axes in group.stores.items():
            if value.op == "update":
                layout, moved, dtype = value.params, value.inputs[2:], value.inputs[1].dtype
            else:
                layout, moved, dtype = Layout.contiguous(value.shape[len(value.shape) - len(axes) :]), (), value.dtype
            walks[value] = self.walk(layout, moved, axes, dtype)
            stores.append((self.computed[value], self.access(value, walks[value], dtype)))
        inner = {value for value, walk in walks.items() if any(walk.strides[axis] for axis in group.reduced)}
        writes = {
            value: walk if value in inner or not (inner or group.parts) else None for value, walk in walks.items()
        }

        strides = [row for _, _, row in self.accesses]
        in_memory = [i for i, (pointer, _, _) in enumerate(self.accesses) if pointer is not None]
        loops = _arrange(group, strides, sorted(in_memory, key=lambda i: i < loads), target)
        axes_found, large = loops.outer + loops.reduced, math.prod(group.extents) >= LARGE
        along = len(loops.outer if loops.mode == "columns" else axes_found) - 1 if large else None
        accesses = tuple([
            Access(pointer, offset, tuple([self.stride(axis[1][i], j == along) for j, axis in enumerate(axes_found)]))
            for i, (pointer, offset, _) in enumerate(self.accesses)
        ])  # fmt: skip
        sizes = len(self.params)
        for size in (*[dim for dim, _ in axes_found], *loops.tile, *loops.parts):
            self.param(size)
        recipe = Recipe(
            tuple(self.params), sizes, loops.mode, len(loops.outer), len(loops.reduced), bool(group.parts),
            tuple(self.expressions), accesses, tuple(stores),
        )  # fmt: skip
        cost = sum([8 if e.op in MATH or e.op == "fmod" else e.op != "number" for e in self.expressions]) + len(stores)
        grid = Grid(loops.tasks, loops.lanes, math.prod(group.extents) * cost)
        return KernelCall(recipe, self.arguments, grid, self.reads, writes)

    def stride(self, stride: int, of_lanes: bool) -> Stride:
        """A short stride of a large kernel's lanes is compiled in, so that they need no gather."""
        return str(stride) if 0 <= stride <= (4 if of_lanes else 1) else self.param(stride)


Axis = tuple[int, Shape]
"""An extent, and each access's stride."""


class _Loops(NamedTuple):
    mode: Mode
    outer: list[Axis]
    reduced: list[Axis]
    tile: tuple[int, int]
    parts: tuple[int, ...]
    tasks: int
    lanes: int


def _arrange(group: Group, strides: list[Shape], candidates: list[int], target: Target) -> _Loops:
    """Orders and merges the axes, so that lanes run along the memory that the kernel touches most."""
    extents = group.extents
    lead = max(candidates, key=lambda i: math.prod([dim for dim, step in zip(extents, strides[i]) if step]))

    def merged(axes: list[int]) -> list[Axis]:
        axes.sort(key=lambda axis: -abs(strides[lead][axis]) or -math.inf)
        return merge_axes([extents[axis] for axis in axes], [[row[axis] for axis in axes] for row in strides])

    outer = merged([axis for axis in range(len(extents)) if axis not in group.reduced])
    reduced = merged(list(group.reduced))
    large = math.prod(extents) >= LARGE
    mode: Mode = "rows" if reduced else "elementwise"
    if reduced and outer:
        across = abs(outer[-1][1][lead]) == 1 and abs(reduced[-1][1][lead]) != 1
        wide, long = (max(dim for dim, _ in axes) for axes in (outer, reduced))
        if large and min(wide, long) < target.min_lanes:
            across = wide > long
        mode = "columns" if across else "rows"
    along = reduced if mode == "rows" else outer
    if not along:
        along.append((1, (1,) * len(strides)))
    if large and along[-1][0] < target.min_lanes:
        along.append(along.pop(max(range(len(along)), key=lambda i: along[i][0])))

    tile, tasks, lanes = (1, 1), math.prod([dim for dim, _ in outer]), along[-1][0]
    if mode == "columns":
        tile = target.column_tile[0], _even_pieces(lanes, target.column_tile[1])
    elif mode == "elementwise":
        columns = _even_pieces(lanes, target.chunk)
        tile = max(target.chunk // columns, 1), columns
        crossing = [
            j for j in range(len(outer) - 1) for i in candidates if abs(outer[j][1][i]) == 1 < abs(outer[-1][1][i])
        ]
        if large and crossing:
            outer.insert(len(outer) - 2, outer.pop(crossing[0]))
            tile = target.transpose_tile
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
    return _Loops(mode, outer, reduced, tile, parts, tasks, lanes)


def _even_pieces(length: int, limit: int) -> int:
    """The size of pieces that are about equal, within the limit, and a whole number of vectors."""
    pieces = -(-length // limit)
    return length if pieces == 1 else -(-length // (pieces * 64)) * 64
