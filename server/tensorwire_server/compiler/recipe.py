"""Describes a group as a recipe, which is free of sizes and so keys the kernel cache, and its arguments."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from tensorwire_schemas.dtypes import FLOAT64, INT64, DType
from tensorwire_schemas.kernel import MATH
from tensorwire_schemas.layout import Layout, Shape
from tensorwire_schemas.trace import Number, Value

from ..backends.base import Target
from ..backends.commands import Grid
from .fuse import Fusion, Group, Map, map_through, operand_map
from .loops import SHORT_STRIDE, Loops, Mode, Tiling, arrange, arrange_attention, arrange_product
from .matmuls import read_in_place
from .reductions import LARGE

Stride = str | int
"""A stride that the kernel is compiled for, in digits, or the number of the parameter that holds it."""


class Access(NamedTuple):
    """Parameter numbers for the element at `offset + sum(index * stride)` of a buffer."""

    pointer: int | None
    """None stands for the position itself: an iota."""
    offset: int | None
    strides: tuple[Stride, ...]
    """One for each outer axis, then one for each reduced axis."""
    streams: int | None = None
    """For a large result, the parameter that says whether its memory is other than an operand's."""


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
    """An expression and an access for each. A split kernel stores a result of each reduction for each part."""
    tiling: Tiling | None
    staged: int
    """If not 0, the side of the squares in which operands that lie across the lanes are transposed."""
    short: bool
    """Whether a row fits in scratch."""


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


class Fresh(NamedTuple):
    """An argument: 1 unless the value takes the place of one that its kernel reads."""

    value: Value


Argument = Address | FaultWord | Fresh | Value | Number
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

    def loads_anywhere(self, values: Sequence[Value], maps: Sequence[Map]) -> tuple[int, ...]:
        """Loads of operands that are still read after some results have been stored."""
        loads = tuple([self.load(value, operand_map(value, axes)) for value, axes in zip(values, maps)])
        for base, walks in anywhere(values).items():
            self.reads[base] |= walks
        return loads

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
        if op == "product":
            return self.add(op, value.dtype, self.loads_anywhere(inputs, [axes] * 2))
        if op == "attend":
            (*batch, query, feature), (key, depth) = axes, self.group.reduced
            maps = [(*batch, *sides) for sides in ((query, depth), (depth, key), (key, feature), (query, key))]
            *factors, values = self.loads_anywhere(inputs[:3], maps)
            terms = [self.add("product", value.dtype, tuple(factors))]
            terms += [self.operand(other, operand_map(other, maps[3])) for other in inputs[3:]]
            for step in value.params:
                terms.append(self.add(step.op, step.dtype, tuple([terms[i] for i in step.operands])))
            return self.add(op, value.dtype, (terms[-1], values))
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

        loops = self.arrange(loads, target)
        axes_found, large = loops.outer + loops.reduced, math.prod(group.extents) >= LARGE
        along = len(axes_found if loops.mode == "rows" else loops.outer) - 1 if large else None
        streamed = {
            access: self.param(Fresh(value))
            for (_, access), value in zip(stores, walks)
            if value.nbytes >= target.cache_bytes > 0 and value.op != "update" and loops.mode in ("elementwise", "rows")
        }
        accesses = []
        for i, (pointer, offset, _) in enumerate(self.accesses):
            steps = [self.stride(axis[1][i], j == along) for j, axis in enumerate(axes_found)]
            accesses.append(Access(pointer, offset, tuple(steps), streamed.get(i)))
        sizes = len(self.params)
        for size in (*[dim for dim, _ in axes_found], *loops.tile, *loops.parts):
            self.param(size)
        recipe = Recipe(
            tuple(self.params), sizes, loops.mode, len(loops.outer), len(loops.reduced), bool(group.parts),
            tuple(self.expressions), tuple(accesses), tuple(stores), loops.tiling, loops.staged, loops.short,
        )  # fmt: skip
        cost = sum([8 if e.op in MATH or e.op == "fmod" else e.op != "number" for e in self.expressions]) + len(stores)
        work = math.prod(group.extents) * cost
        if group.product is not None:
            read = sum([min(x.size, x.base.size) for x in group.product.inputs])
            if loops.mode == "attend":
                (features, _), (keys, _), (depth, _) = axes_found[-3:]
                work = read + loops.tasks * keys * loops.lanes * (cost + (features + depth) // 16)
            else:
                work = read + group.product.size * cost + math.prod(group.extents) // 24
        return KernelCall(recipe, self.arguments, Grid(loops.tasks, loops.lanes, work), self.reads, writes)

    def arrange(self, loads: int, target: Target) -> Loops:
        """The accesses from `loads` on are the stores."""
        group, strides = self.group, [row for _, _, row in self.accesses]
        if (product := group.product) is None:
            in_memory = [i for i, (pointer, _, _) in enumerate(self.accesses) if pointer is not None]
            return arrange(group, strides, sorted(in_memory, key=lambda i: i < loads), target)
        if product.op == "attend":
            return arrange_attention(group, strides, target)
        operands = [self.expressions[i].detail for i in self.expressions[self.computed[product]].operands]
        in_place = [read_in_place(operand, product.params[1], product.dtype) for operand in product.inputs]
        return arrange_product(group, strides, operands, in_place, loads, target)

    def stride(self, stride: int, of_lanes: bool) -> Stride:
        """A short stride of a large kernel's lanes is compiled in, so that they need no gather."""
        return str(stride) if stride in (range(-1, SHORT_STRIDE + 1) if of_lanes else (0, 1)) else self.param(stride)
