"""The rules of the primitives that read or write some places of a tensor.

A cotangent has the same bytes in the same places as its value, so a view in another dtype works on it too.
"""

import itertools
import math

from ..layout import Layout
from ..ops.creation import blank, filled, iota
from ..ops.elementwise import astype, equal, where
from ..ops.indexing import gathered, index_add
from ..ops.movement import along, broadcast_to, flip, permute_dims, region, reshape, written
from ..ops.pieces import part
from ..ops.reductions import sum
from ..trace import Value
from .table import Cotangents, primitive_rule

_UNROLLED = 256
"""Overlapping windows with up to this many taps are added one tap at a time."""


def zeros(like: Value) -> Value:
    return blank(like, 0, like.shape)


def _taps(layout: Layout) -> tuple[int, ...] | None:
    """The axes with the fewest indices, at each of which the rest of the layout does not overlap itself."""
    if not layout.may_overlap():
        return ()
    short = sorted([i for i, dim in enumerate(layout.shape) if 1 < dim <= _UNROLLED], key=layout.shape.__getitem__)
    choices = [
        (math.prod([layout.shape[i] for i in axes]), axes)
        for count in (1, 2, 3)
        for axes in itertools.combinations(short[:10], count)
        if not part(layout, axes, [slice(1)] * count).may_overlap()
    ]
    return min(choices)[1] if choices and min(choices)[0] <= _UNROLLED else None


def added_through_view(total: Value | None, g: Value, view: Value) -> Value:
    """The base's cotangent, if it has one so far, plus that of a view of it."""
    base, moved, layout = view.base, view.inputs[1:], view.layout
    if repeated := tuple([i for i, (dim, stride) in enumerate(zip(*layout[:2])) if dim > 1 and not stride]):
        g, layout = sum(g, axis=repeated, keepdims=True), part(layout, repeated, [slice(1)] * len(repeated))
    taps = _taps(layout)
    if taps == () and view.dtype == base.dtype and layout.size == base.size:
        g = flip(g, axis=tuple([i for i, stride in enumerate(layout.strides) if stride < 0]))
        g = permute_dims(g, axes=tuple(sorted(range(g.ndim), key=lambda i: -abs(layout.strides[i]))))
        g = reshape(g, shape=base.shape)
        return g if total is None else total + g
    if total is None and taps == ():
        return written(zeros(base), g, layout, moved)
    total = zeros(base) if total is None else total
    if taps is None:
        low, high = layout.span()
        span, places = Layout((high - low,), (1,), low), g.trace.lift(layout.offset - low)
        for axis, (dim, stride) in enumerate(zip(*layout[:2])):
            places = places + along(iota(g.trace, size=dim), axis, g.ndim) * stride
        flat = reshape(places, shape=(-1,)), reshape(g, shape=(-1,))
        return written(total, index_add(region(total, span, g.dtype, moved), *flat, axis=0), span, moved)
    for index in itertools.product(*[range(layout.shape[axis]) for axis in taps]):
        block = [slice(i, i + 1) for i in index]
        target, addend = part(layout, taps, block), g.view(part(g.layout, taps, block))
        total = written(total, region(total, target, g.dtype, moved) + addend, target, moved)
    return total


def added_through_take(total: Value | None, g: Value, take: Value) -> Value:
    """The same, for slices that were taken at some indices."""
    (x, indices), axis = take.inputs, take.params
    slices = reshape(g, shape=(*x.shape[:axis], indices.size, *x.shape[axis + 1 :]))
    return index_add(zeros(x) if total is None else total, reshape(indices, shape=(-1,)), slices, axis=axis)


@primitive_rule("update")
def _update(g: Value, y: Value, base: Value, values: Value, *moved: Value) -> Cotangents:
    return written(g, filled(values, 0, ()), y.params, moved), region(g, y.params, values.dtype, moved)


@primitive_rule("scatter")
def _scatter(g: Value, y: Value, base: Value, indices: Value, values: Value, check: Value, *moved: Value) -> Cotangents:
    combine, layout = y.params

    def set_in(target: Value, new: Value, layout: Layout, *moved: Value) -> Value:
        operands = target.memory(), indices, broadcast_to(new, shape=indices.shape), check, *moved
        result = g.trace.emit("scatter", operands, operands[0].dtype, operands[0].shape, (combine, layout))
        return result.view(Layout.contiguous(target.shape), target.dtype)

    turns = along(iota(g.trace, size=indices.shape[1]), 1, 3)
    counted = (indices >= 0) & (indices < layout.shape[1])
    places = astype(where(counted, indices, 0), dtype=turns.dtype)
    found = gathered(region(g, layout, values.dtype, moved), places, 1)
    if combine == "add":
        return g, None, where(counted, found, 0)
    if combine == "set":
        last = set_in(filled(turns, -1, layout.shape), turns, Layout.contiguous(layout.shape))
        counted = counted & equal(gathered(last, places, 1), turns)
    return set_in(g, filled(values, 0, ()), layout, *moved), None, where(counted, found, 0)
