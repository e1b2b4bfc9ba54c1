"""Special functions, under SciPy's names. They take real numbers, and integers give float64."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.dtypes import FLOAT64
from tensorwire_schemas.layout import normalize_axes

from . import _elementwise, _manipulation, _record
from ._arguments import Axes, optional_axes
from ._elementwise import binary, unary

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

__all__ = [
    "betaln", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx", "erfinv", "expit", "gamma", "gammaln", "i0", "i0e",
    "i1", "i1e", "log_expit", "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr", "ndtri", "psi", "rel_entr",
    "softmax", "xlog1py", "xlogy",
]  # fmt: skip

erfc = unary("erfc")
"""1 - erf(x)."""
erfcx = unary("erfcx")
"""exp(x**2) * erfc(x)."""
erfinv = unary("erfinv")
"""The inverse of erf."""
erfcinv = unary("erfcinv")
"""The inverse of erfc."""
ndtr = unary("ndtr")
"""The standard normal distribution function."""
log_ndtr = unary("log_ndtr")
"""log(ndtr(x))."""
ndtri = unary("ndtri")
"""The inverse of ndtr."""
gamma = unary("gamma")
"""The gamma function, which is (x - 1)! at whole numbers."""
gammaln = unary("gammaln")
"""log(abs(gamma(x)))."""
digamma = unary("digamma")
"""The derivative of gammaln."""
betaln = binary("betaln")
"""log(abs(gamma(a) * gamma(b) / gamma(a + b))), without the cancellation of that formula at large arguments."""
log_expit = unary("log_expit")
"""log(1 / (1 + exp(-x))), accurate in both tails."""
logit = unary("logit")
"""log(x / (1 - x))."""
entr = unary("entr")
"""-x * log(x); 0 at 0, and -inf below."""
xlogy = binary("xlogy")
"""x * log(y), and 0 where x is 0."""
xlog1py = binary("xlog1py")
"""x * log1p(y), and 0 where x is 0."""
rel_entr = binary("rel_entr")
"""x * log(x / y) if both are positive; 0 if x is 0 and y is not negative; and otherwise inf."""
i0 = unary("i0")
"""The modified Bessel function of order 0."""
i0e = unary("i0e")
"""exp(-abs(x)) * i0(x)."""
i1 = unary("i1")
"""The modified Bessel function of order 1."""
i1e = unary("i1e")
"""exp(-abs(x)) * i1(x)."""
psi = digamma
"""The derivative of gammaln."""


def _inexact(x: Operand) -> LazyBuffer:
    x = _record.as_array(x)
    return x.astype(FLOAT64) if x.dtype.kind in "biu" else x


def erf(x: Operand, /) -> LazyBuffer:
    """The error function."""
    return _record.apply("erf", (_inexact(x),))


def expit(x: Operand, /) -> LazyBuffer:
    """1 / (1 + exp(-x))."""
    return _record.apply("sigmoid", (_inexact(x),))


def logsumexp(
    a: Operand, axis: Axes | None = None, b: Operand | None = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))) over the given axes, or all. With `return_sign`, that of its magnitude, and its sign."""
    over = {"axis": optional_axes(axis), "keepdims": bool(keepdims)}
    if b is None and not return_sign:
        return _record.apply("logsumexp", (a,), over)
    result, sign = _record.apply_several("signed_logsumexp", (a, 1 if b is None else b), over)
    return (result, sign) if return_sign else _elementwise.where(sign < 0, math.nan, result)


def _over_axes(op: str, x: Operand, axis: Axes | None) -> LazyBuffer:
    """Applies an op of one axis to several, as one."""
    x = _inexact(x)
    axes = normalize_axes(optional_axes(axis), x.ndim)
    if len(axes) == 1:
        return _record.apply(op, (x,), {"axis": axes[0]})
    last, kept = range(x.ndim - len(axes), x.ndim), x.ndim - len(axes)
    moved = _manipulation.moveaxis(x, axes, last)
    rows = moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:])) if kept else moved.reshape(-1)
    return _manipulation.moveaxis(_record.apply(op, (rows,)).reshape(moved.shape), last, axes)


def softmax(x: Operand, axis: Axes | None = None) -> LazyBuffer:
    """exp(x), scaled to sum to 1 over the given axes, or all."""
    return _over_axes("softmax", x, axis)


def log_softmax(x: Operand, axis: Axes | None = None) -> LazyBuffer:
    """log(softmax(x)), without underflow on the way."""
    return _over_axes("log_softmax", x, axis)
