"""The kernel of the `scatter` primitive. It goes along the axis in order, so duplicates give one result."""

import contextlib
from typing import NamedTuple

from tensorwire_schemas.dtypes import INT64, DType
from tensorwire_schemas.kernel import Kernel
from tensorwire_schemas.trace import Value

from ..backends.base import Target
from ..backends.commands import Grid
from .arithmetic import storage
from .builder import Builder, Term
from .recipe import Address, Argument, KernelCall, anywhere, located


class Scatter(NamedTuple):
    index_dtype: DType
    dtype: DType
    combine: str
    wide: bool
    """Whether the lanes are many, and so go inside the loop along the axis."""
    steps: tuple[int | None, ...]
    """Along the lanes, for the target, the indices and the values: 0, 1, or None for a parameter."""


def describe(root: Value, target: Target) -> KernelCall:
    (_, indices, values, check, *moved), (combine, layout) = root.inputs, root.params
    (outer, count, inner), size = indices.shape, layout.shape[1]
    strides = [layout.strides, indices.layout.strides, values.layout.strides]
    if combine == "place" and 1 in (outer, inner):  # the indices differ, so their axis can be a parallel one
        spare = 2 if inner == 1 else 0
        outer, count, inner = (outer, 1, count) if spare else (count, 1, inner)
        strides = [(*row[:spare], row[1] if i else 0, *row[spare + 1 :]) for i, row in enumerate(strides)]
    if inner == 1 and outer >= target.min_lanes >= 32:  # a device with such wide lanes would idle without them
        outer, inner, strides = inner, outer, [row[::-1] for row in strides]
    tile = min(inner, target.chunk, max(-(-inner * outer // target.tasks // 64) * 64, 256))
    arguments: list[Argument] = []
    places: list[list[Argument]] = [
        [Address(root, layout.offset * values.dtype.itemsize), moved[0] if moved else 0],
        located(indices),
        located(values),
    ]
    for place, row in zip(places, strides):
        arguments += *place, *row
    steps = tuple([row[2] if row[2] in (0, 1) else None for row in strides])
    grid = Grid(outer * -(-inner // tile), tile, 8 * indices.size)
    recipe = Scatter(indices.dtype, values.dtype, combine, inner >= 64, steps)
    return KernelCall(
        recipe, [*arguments, size, count, inner, tile], grid, anywhere([indices, values, check]), {root: None}
    )


def lower(recipe: Scatter, target: Target) -> Kernel:
    b = Builder()
    kernel = Kernel([], [], b.body)
    buffers, numbers = [], []
    for dtype in (recipe.dtype, recipe.index_dtype, recipe.dtype):
        buffers.append(buffer := b.buffer(storage(dtype)))
        kernel.params.append(buffer)
        numbers.append([b.parameter(kernel) for _ in range(4)])
    size, count, inner, tile = (b.parameter(kernel) for _ in range(4))
    result, indices, values = buffers

    with b.grid(kernel) as grid:
        tiles = (inner + tile - 1) / tile
        row, first = grid.index / tiles, grid.index % tiles * tile

        def place(operand: int, along: Term, lane: Term) -> Term:
            (offset, down, step, across), known = numbers[operand], recipe.steps[operand]
            start = offset + row * down + along * step
            return start if known == 0 else start + (lane if known == 1 else lane * across)

        def index_at(along: Term, lane: Term) -> Term:
            return b.load(indices, place(1, along, lane)).cast(INT64)

        def write(index: Term, along: Term, lane: Term, inside: Term | None) -> None:
            value, position = b.load(values, place(2, along, lane)), place(0, index, lane)
            if recipe.combine == "add":
                value = b.reload(result, position, inside) + value
            b.store(result, position, value, inside)

        stop = (first + tile).call("minimum", inner)
        if recipe.wide and recipe.steps[1] == 0:  # a whole run goes to one index, or is skipped
            with b.over("serial", count) as along:
                index = index_at(along, first)
                with b.over("lanes", index.below(size).choose(stop, first), first) as lane:
                    write(index, along, lane, None)
        else:
            across_lanes, along_axis = b.over("lanes", stop, first), b.over("serial", count)
            with contextlib.ExitStack() as loops:
                if recipe.wide:
                    along, lane = loops.enter_context(along_axis), loops.enter_context(across_lanes)
                else:
                    lane, along = loops.enter_context(across_lanes), loops.enter_context(along_axis)
                index = index_at(along, lane)
                write(index, along, lane, index.below(size))
    return kernel
