"""Rewrites primitives into the forms that suit a device, before they are fused.

It adds these primitives:

    reduce a b ("dot", axes)          the sum of their products
    reduce ... (op, axes, parts)      that many partial results, along a new first axis
    product a b ("dot", axes)         the same as the first, computed in tiles from operands in memory
    attend ...                        see `attention`

A `matmul` that remains is for a library. Its operands are batches of matrices, whatever the shape of its result.
"""

from collections.abc import Sequence

from tensorwire_schemas.dtypes import COMPLEX
from tensorwire_schemas.trace import Trace, Value

from ..backends.base import Target
from .attention import find_attention
from .matmuls import rewrite_matmul
from .reductions import distinct, reduction

UNFUSED = frozenset({"matmul", "library", "scatter", "kernel"})
"""Primitives that are a step of their own, with their operands in memory."""
TILED = frozenset({"product", "attend"})
"""Primitives with their operands in memory, whose kernel also computes what follows them."""
WRITES = frozenset({"update", "scatter", "kernel"})
"""Primitives that change a part of their first operand, where it lies if nothing needs it later."""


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
    if target.registers is not None:
        find_attention(live(values, outputs), outputs)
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
            elif value.op == "matmul":
                _become(value, rewrite_matmul(value, target))
            elif value.op == "reduce" and value.dtype not in COMPLEX:
                _become(value, reduction(value.shape, value.inputs, value.params[0], value.params[1], target))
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
        and sum([distinct(view.layout).size * view.dtype.itemsize for view in views]) < write.nbytes
    }


def _saved(view: Value) -> Value:
    """The view's elements, in a copy that is made now."""
    trace, layout = view.trace, distinct(view.layout)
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
        elif value.index > base.index and value.op not in UNFUSED | WRITES | TILED:
            pending += value.inputs
    return False


def _become(value: Value, other: Value) -> None:
    """Makes `value` compute what `other`, the newest primitive, does."""
    value.op, value.inputs, value.params = other.op, other.inputs, other.params
    assert value.trace.values[-1] is other
    value.trace.values.pop()
