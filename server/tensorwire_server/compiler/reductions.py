"""Shapes a reduction for a device."""

import math
from collections.abc import Sequence

from tensorwire_schemas.kernel import ARITHMETIC
from tensorwire_schemas.layout import Layout, Shape, broadcast_shapes, merge_axes, row_major
from tensorwire_schemas.trace import Value

from ..backends.base import Target

LARGE = 1 << 16
"""Elements from which the shape of the work matters. Smaller kernels do not vary with their sizes."""

ELEMENTWISE = ARITHMETIC | {"cast", "bitcast", "where", "bounded"}

_MIN_PART = 1 << 12


def distinct(layout: Layout) -> Layout:
    """Without the repeats that broadcasting made."""
    return layout._replace(shape=tuple([dim if stride else 1 for dim, stride in zip(*layout[:2])]))


def reduction_domain(operands: Sequence[Value]) -> Shape:
    return broadcast_shapes(*[operand.shape for operand in operands])


def leading(operands: Sequence[Value]) -> Value | None:
    """The value in memory that a reduction will mostly read, going by its largest operands."""
    shape = reduction_domain(operands)
    for _ in range(32):
        value = max(operands, key=lambda x: distinct(x.layout).size)
        if value.shape != shape:
            break
        if value.op not in ELEMENTWISE:
            return value
        operands = value.inputs
    return None


def reduction(result: Shape, operands: tuple[Value, ...], combine: str, axes: Shape, target: Target) -> Value:
    """A reduction to that shape; or several, if it is large and has too few results to keep the device busy."""
    trace, dtype = operands[0].trace, operands[0].dtype
    shape = reduction_domain(operands)
    longest, *others = sorted([i for i in axes if shape[i] > 1] or axes, key=lambda i: -shape[i])
    if others and math.prod([shape[i] for i in axes]) > 4 * target.slice_work:
        # Parts divide one axis, which may be too short to leave them brief. So this takes some axes at a time.
        first = [longest]
        while math.prod([shape[i] for i in (*first, others[0])]) <= target.slice_work:
            first.append(others.pop(0))
        left = [i for i in range(len(shape)) if i not in first]
        some = reduction(tuple([shape[i] for i in left]), operands, combine, tuple(sorted(first)), target)
        rest = tuple([left.index(i) for i in axes if i not in first])
        return reduction(result, (some,), "add" if combine == "dot" else combine, rest, target)
    if math.prod(shape) >= LARGE:
        strides = lead.layout.strides if (lead := leading(operands)) else row_major(shape)
        kept = [i for i in range(len(shape)) if i not in axes]
        down = min([abs(strides[i]) or math.inf for i in axes if shape[i] > 1])
        across = [
            (abs(strides[i]), shape[i]) for i in kept if 0 < abs(strides[i]) < down and shape[i] >= target.min_lanes
        ]
        width = min(across, default=(0, 1))[1]
        tasks = math.prod(result) // width * -(-width // target.column_tile[1])
        runs = merge_axes([shape[i] for i in axes], [[strides[i] for i in axes]])
        run = max((dim for dim, _ in runs), default=1)
        wanted = target.tasks * (1 + math.prod(shape) // target.slice_work)  # a long kernel runs in slices
        parts = min(-(-wanted // tasks), run // 64, math.prod(shape) // tasks // _MIN_PART)
        if parts > 1:
            operands = (trace.new("reduce", operands, dtype, (parts, *result), (combine, axes, parts)),)
            combine, axes = "add" if combine == "dot" else combine, (0,)
    return trace.new("reduce", operands, dtype, result, (combine, axes))
