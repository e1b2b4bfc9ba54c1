"""Rewrites primitives into the forms that suit a device, before they are fused.

It adds two forms of `reduce`: with the op "dot" and two operands, the sum of their products; and with a
third param, `parts`, that many partial results along a new first axis.
"""

import math
from collections.abc import Sequence

from tensorwire_schemas.dtypes import COMPLEX, FLOAT32, FLOAT64, NARROW
from tensorwire_schemas.kernel import ARITHMETIC
from tensorwire_schemas.layout import Layout, Shape, broadcast_shapes, merge_axes
from tensorwire_schemas.ops.elementwise import widened
from tensorwire_schemas.trace import Trace, Value

from ..backends.base import Target, blas_order

LARGE = 1 << 16
"""Elements from which the shape of the work matters. Smaller kernels do not vary with their sizes."""

ELEMENTWISE = ARITHMETIC | {"cast", "bitcast", "where", "bounded"}
UNFUSED = frozenset({"matmul", "sort", "argsort", "scatter", "kernel"})
"""Primitives that are a step of their own, with their operands in memory."""
WRITES = frozenset({"update", "scatter", "kernel"})
"""Primitives that change a part of their first operand, where it lies if nothing needs it later."""

_MIN_PART = 1 << 12


def live(values: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """The values that the outputs need, in order. An empty value needs nothing."""
    needed = set(outputs)
    for value in reversed(values):
        if value in needed and value.size:
            needed.update(value.inputs)
    return [value for value in values if value in needed]


def prepare(trace: Trace, outputs: Sequence[Value], target: Target) -> set[Value]:
    """Rewrites the trace in place, and returns the values that must be in memory before they are used."""
    values, trace.values = trace.values, []
    trace.forget()
    needed = set(live(values, outputs))
    apart: set[Value] = set()
    late = _late_reads([value for value in values if value in needed and value.size], outputs)
    saved: dict[Value, Value] = {}
    for value in values:
        if value in needed and value.size:
            if saved and value.op != "view":
                value.inputs = tuple([saved.get(operand, operand) for operand in value.inputs])
            for view in late.get(value, ()):
                saved[view] = _saved(view)
                apart.add(saved[view].base)
            if value.op == "update" and _reads_elsewhere(value):
                # Computing the new elements first costs their size; otherwise the whole base is copied.
                written = value.inputs[1]
                written = trace.new("cast", (written,), written.dtype, written.shape)
                value.inputs = (value.inputs[0], written, *value.inputs[2:])
                apart.add(written)
            elif value.op == "matmul" and value.dtype not in COMPLEX:
                _choose_matmul(value, target)
            elif value.op == "reduce" and value.dtype not in COMPLEX:
                _become(value, _reduction(value, value.inputs, value.params[0], value.params[1], target))
        value.index = len(trace.values)
        trace.values.append(value)
    return apart


def _late_reads(values: Sequence[Value], outputs: Sequence[Value]) -> dict[Value, dict[Value, None]]:
    """For a write: the views of the old value that are read after it, if copying those is the cheaper way."""
    writes: dict[Value, Value] = {}
    late: dict[Value, dict[Value, None]] = {}
    for value in values:
        if writes and value.op != "view":
            for operand in value.inputs:
                if operand.base in writes:
                    late.setdefault(writes[operand.base], {})[operand] = None
        if value.op in WRITES:
            writes.setdefault(value.inputs[0], value)
    kept = {output.base for output in outputs}
    return {
        write: views
        for write, views in late.items()
        if write.inputs[0] not in kept
        and sum([_distinct(view.layout).size * view.dtype.itemsize for view in views]) < write.nbytes
    }


def _distinct(layout: Layout) -> Layout:
    """Without the repeats that broadcasting made."""
    return layout._replace(shape=tuple([dim if stride else 1 for dim, stride in zip(*layout[:2])]))


def _saved(view: Value) -> Value:
    """The view's elements, in a copy that is made now."""
    trace, layout = view.trace, _distinct(view.layout)
    source = trace.new("view", view.inputs, view.dtype, layout.shape, layout)
    copy = trace.new("cast", (source,), view.dtype, layout.shape)
    return copy.view(copy.layout.broadcast(view.shape))


def _reads_elsewhere(update: Value) -> bool:
    """Whether a short search finds that the new elements come from other places in the same tensor."""
    base, written, *offset = update.inputs
    pending = [written]
    for _ in range(64):
        if not pending:
            break
        value = pending.pop()
        if value.base is base:
            if (value.layout, list(value.inputs[1:])) != (update.params, offset):
                return True
        elif value.index > base.index and value.op not in UNFUSED | WRITES:
            pending += value.inputs
    return False


def _become(value: Value, other: Value) -> None:
    """Makes `value` compute what `other`, the newest primitive, does."""
    value.op, value.inputs, value.params = other.op, other.inputs, other.params
    assert value.trace.values[-1] is other
    value.trace.values.pop()


def _choose_matmul(value: Value, target: Target) -> None:
    """BLAS is best at whole matrices. A product with a vector is bound by memory, and gains from fusion."""
    trace, (a, b) = value.trace, value.inputs
    (m, k), n = a.shape[-2:], b.shape[-1]
    wide = FLOAT32 if value.dtype in NARROW else value.dtype
    if min(m, n) == 1 or wide not in (FLOAT32, FLOAT64) or max(m, n, k) >= 1 << 31:
        rank = value.ndim
        rows = a.view(a.layout.expand(-2))
        columns = b.view(b.layout.permute((*range(rank - 2), -1, -2)).expand(-3))
        result = _reduction(value, (widened(rows), widened(columns)), "dot", (rank,), target)
    else:
        operands = [x if x.dtype in target.gemm_dtypes else _widened_once(x) for x in (a, b)]
        operands = [x if blas_order(x.layout) else _compact(x) for x in operands]
        result = trace.new("matmul", tuple(operands), operands[0].dtype, value.shape)
    if result.dtype != value.dtype:
        result = trace.new("cast", (result,), value.dtype, value.shape)
    _become(value, result)


def _unrepeated(x: Value) -> Value:
    """A batch of matrices without the repeats that broadcasting made."""
    shape, strides, offset = x.layout
    batch = tuple([dim if stride else 1 for dim, stride in zip(shape[:-2], strides)])
    return x.view(Layout(batch + shape[-2:], strides, offset))


def _compact(x: Value) -> Value:
    dense = _unrepeated(x).dense()
    return dense.view(dense.layout.broadcast(x.shape))


def _widened_once(x: Value) -> Value:
    dense = widened(_unrepeated(x))
    return dense.view(dense.layout.broadcast(x.shape))


def reduction_domain(operands: Sequence[Value]) -> Shape:
    return broadcast_shapes(*[operand.shape for operand in operands])


def _leading_layout(operands: Sequence[Value]) -> Layout:
    """The layout of the memory that a reduction will mostly read, going by its largest operands."""
    shape = reduction_domain(operands)
    for _ in range(32):
        value = max(operands, key=lambda x: _distinct(x.layout).size)
        if value.shape != shape:
            break
        if value.op not in ELEMENTWISE:
            return value.layout
        operands = value.inputs
    return Layout.contiguous(shape)


def _reduction(like: Value, operands: tuple[Value, ...], combine: str, axes: Shape, target: Target) -> Value:
    """A reduction; or two, if it is large and has too few results to keep the device busy."""
    trace, dtype = like.trace, operands[0].dtype
    shape = reduction_domain(operands)
    if math.prod(shape) >= LARGE:
        strides = _leading_layout(operands).strides
        kept = [i for i in range(len(shape)) if i not in axes]
        width = next((shape[i] for i in kept if abs(strides[i]) == 1 and shape[i] >= target.min_lanes), 1)
        tasks = like.size // width * -(-width // target.column_tile[1])
        runs = merge_axes([shape[i] for i in axes], [[strides[i] for i in axes]])
        longest = max((dim for dim, _ in runs), default=1)
        wanted = target.tasks * (1 + math.prod(shape) // target.slice_work)  # a long kernel runs in slices
        parts = min(-(-wanted // tasks), longest // 64, math.prod(shape) // tasks // _MIN_PART)
        if parts > 1:
            operands = (trace.new("reduce", operands, dtype, (parts, *like.shape), (combine, axes, parts)),)
            combine, axes = "add" if combine == "dot" else combine, (0,)
    return trace.new("reduce", operands, dtype, like.shape, (combine, axes))
