"""Carries a cotangent back through primitives."""

from collections.abc import Sequence

from ..dtypes import INEXACT
from ..errors import LimitError, UnsupportedError
from ..ops.creation import filled
from ..ops.movement import region
from ..trace import Value
from .places import added_through_take, added_through_view
from .table import PRIMITIVE_RULES, ROUTINE_RULES, Cotangents, fitted

_MAX_PRIMITIVES = 1 << 15
"""For one op, whose expansion cannot be interrupted."""

_ONTO = {"view": added_through_view, "take": added_through_take}
"""Rules that add to the first input's cotangent where it lies, as they may touch little of it."""


def _dependents(values: Sequence[Value], x: Value) -> set[Value]:
    """The values that vary smoothly with x, or are made from its bits. A bundle of any dtype may hold some."""
    smooth, bits = {x}, set[Value]()
    for value in values:
        from_smooth, from_bits = not smooth.isdisjoint(value.inputs), not bits.isdisjoint(value.inputs)
        if value.dtype in INEXACT:
            if from_smooth or (from_bits and value.op == "bitcast"):
                smooth.add(value)
        elif from_smooth and value.op in ("update", "library", "view") and value.dtype == value.base.dtype:
            smooth.add(value)
        elif from_bits or (from_smooth and value.op == "bitcast"):
            bits.add(value)
    return smooth


def _through(value: Value, g: Value) -> Cotangents:
    if value.op in PRIMITIVE_RULES:
        return PRIMITIVE_RULES[value.op](g, value, *value.inputs)
    if value.op == "library" and value.params.routine in ROUTINE_RULES:
        call = value.params
        gs, results = ([region(whole, slot.in_bundle, slot.dtype) for slot in call.slots] for whole in (g, value))
        return ROUTINE_RULES[call.routine](gs, results, *value.inputs, **dict(call.options))
    what = {"kernel": "a custom kernel", "bitcast": "a float that is made from bits"}.get(value.op)
    raise UnsupportedError(
        f"there is no gradient rule for {what or getattr(value.params, 'routine', value.op)}; "
        "to treat it as a constant, give it tw.stop_gradient(x)"
    )


def added(total: Value | None, g: Value | None, x: Value) -> Value | None:
    """Two cotangents of x as one. `g` is as a rule gives it."""
    if g is None:
        return total
    return fitted(g, x) if total is None else total + fitted(g, x)


def cotangent(x: Value, y: Value, g: Value, total: Value | None = None) -> Value:
    """The cotangent of x, if that of y is g, plus `total`. No view may lead past x to other memory."""
    values = x.trace.values[x.index + 1 : y.index + 1]
    varying = _dependents(values, x)
    found = {y: g} if total is None else {y: g, x: total + g if y is x else total}
    for value in reversed(values):
        if value not in found or value not in varying or not value.size:
            continue
        if len(x.trace.values) > _MAX_PRIMITIVES:
            raise LimitError(f"its gradient would expand to over {_MAX_PRIMITIVES} primitives")
        g = found.pop(value)
        if value.op in _ONTO:
            if (source := value.inputs[0]) in varying:
                found[source] = _ONTO[value.op](found.get(source), g, value)
            continue
        for i, (operand, part) in enumerate(zip(value.inputs, _through(value, g))):
            carries = operand.dtype in INEXACT or (value.op, i) == ("update", 0)
            if carries and operand in varying and (summed := added(found.get(operand), part, operand)) is not None:
                found[operand] = summed
    return found[x] if x in found else filled(x, 0, x.shape)
