"""The op that gradients are made of."""

from typing import Annotated, Any

from pydantic import Field

from ..dtypes import INEXACT
from ..errors import ArgumentError, DTypeError, LimitError, ShapeError
from ..gradients.backward import added, cotangent
from ..gradients.table import OP_RULES
from ..graft import apart
from ..limits import MAX_GRADIENT_ORDER
from ..trace import Value
from .creation import filled
from .table import lookup, op


def _check_order(params: object) -> None:
    for _ in range(MAX_GRADIENT_ORDER):
        if not isinstance(params, dict):
            return
        params = params.get("params")
    raise LimitError(f"gradients may be nested {MAX_GRADIENT_ORDER} deep")


@op
def pullback(
    *operands: Value,
    op: Annotated[str, Field(max_length=256)],
    params: dict[str, Any] | None = None,
    wrt: Annotated[int, Field(ge=0)] = 0,
    onto: bool = False,
) -> Value:
    """The gradient of `sum(g * op(*inputs, **params))` with respect to input number `wrt`.

    Its operands are the op's inputs, then g, and with `onto` a tensor that the gradient is added to.
    """
    _check_order(params)
    count, differentiated = len(operands) - 1 - onto, lookup(op)
    if wrt >= count:
        raise ArgumentError(f"needs input {wrt} of {op}, then the gradient of its result{', then a total' * onto}")

    def gradient(*given: Value) -> Value:
        inputs, g, total = given[:count], given[count], given[-1] if onto else None
        x, y = inputs[wrt], differentiated.apply(g.trace, inputs, params or {})
        if x.op != "input" or (x.dtype not in INEXACT and op not in ("view", "update")):
            raise DTypeError(f"only a floating-point or complex tensor has a gradient, not input {wrt} of {op}")
        for found, wanted in ((g, y), (total or x, x)):
            if (found.op, found.dtype, found.shape) != ("input", wanted.dtype, wanted.shape):
                raise ShapeError(f"needs a gradient of {wanted.dtype} {wanted.shape}, not {found.dtype} {found.shape}")
        if op in OP_RULES and y.size:
            parts = OP_RULES[op](g, y, *inputs, **differentiated.params.model_validate(params or {}).__dict__)
            if wrt < len(parts):
                return added(total, parts[wrt], x) or filled(x, 0, x.shape)
        return cotangent(x, y, g, total)

    return apart(gradient, operands)
