"""Runs a function on a trace of its own, where its inputs are dense and distinct, and then adds its result to theirs.

Primitives that the inputs' trace has already are used again, so a gradient shares the work of the op that it is of.
"""

from collections.abc import Callable, Sequence

from .errors import LimitError
from .layout import Layout, merge_axes, row_major
from .limits import MAX_NODES
from .trace import SCALARS, Trace, Value

_KINDS = {dtype: kind for kind, dtype in SCALARS.items()}


def _composed(inner: Layout, outer: Layout) -> Layout | None:
    """One layout for `outer`, which counts the elements of `inner` in row-major order, if strides can express it."""
    runs = merge_axes(inner.shape, [inner.strides])
    weights = row_major(tuple([dim for dim, _ in runs]))

    def index(position: int) -> list[int]:
        return [position // weight % dim for weight, (dim, _) in zip(weights, runs)]

    def distance(steps: Sequence[int]) -> int:
        return sum([step * stride for step, (_, (stride,)) in zip(steps, runs)])

    first = index(outer.offset)
    moves = [
        [b - a for a, b in zip(first, index(outer.offset + stride * (dim > 1)))] for dim, stride in zip(*outer[:2])
    ]
    for axis, (dim, _) in enumerate(runs):
        low, high = Layout(outer.shape, tuple([move[axis] for move in moves]), first[axis]).span()
        if low < 0 or high > dim:
            return None
    return Layout(outer.shape, tuple(map(distance, moves)), inner.offset + distance(first))


def _view(value: Value, base: Value, moved: Sequence[Value]) -> Value:
    if moved:
        return base.trace.emit("view", (base.memory(), *moved), value.dtype, value.shape, value.params)
    if not base.whole and value.size and value.dtype == base.dtype and (layout := _composed(base.layout, value.params)):
        return base.view(layout)
    return base.memory().view(value.params, value.dtype)


def _copied(trace: Trace, value: Value, inputs: list[Value]) -> Value:
    if value.op == "const":
        return trace.lift(value.params)
    if value.op == "view":
        return _view(value, inputs[0], inputs[1:])
    add = trace.emit if value.trace.shares(value) else trace.new
    if value.op not in ("update", "scatter", "kernel"):
        return add(value.op, tuple(inputs), value.dtype, value.shape, value.params)
    base, others = inputs[0].memory(), inputs[1:]
    if value.op == "kernel":
        others = [x if x.layout.is_contiguous() else x.dense() for x in others]
    result = add(value.op, (base, *others), base.dtype, base.shape, value.params)
    return result.view(Layout.contiguous(value.shape), value.dtype)


def apart(function: Callable[..., Value], inputs: Sequence[Value]) -> Value:
    trace, own = inputs[0].trace, Trace()
    standins = [
        own.scalar(_KINDS[x.dtype], i) if x.op in ("scalar", "const") else own.new("input", (), x.dtype, x.shape)
        for i, x in enumerate(inputs)
    ]
    result = function(*standins)
    if len(own.values) > MAX_NODES:
        raise LimitError(f"it would expand to over {MAX_NODES} primitives")
    for slot, low, high, meaning in own.bounds:
        trace.require(inputs[slot], low, high, meaning)
    needed = {result}
    for value in reversed(own.values):
        if value in needed:
            needed.update(value.inputs)
    copies = dict(zip(standins, inputs))
    for value in own.values[len(inputs) :]:
        if value in needed:
            copies[value] = _copied(trace, value, [copies[operand] for operand in value.inputs])
    return copies[result]
