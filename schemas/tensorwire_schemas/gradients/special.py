"""The rules of the special functions. `digamma` needs none: the derivative of its polynomials is as good."""

import math
from collections.abc import Callable

from ..dtypes import FLOAT64
from ..layout import normalize_axes
from ..ops.elementwise import astype, equal, exp, log, log1p, sign, where, widened
from ..ops.movement import Axes, expand_dims
from ..ops.nn.layers import sigmoid
from ..ops.reductions import max, sum
from ..ops.special.bessel import i0, i0e, i1, i1e
from ..ops.special.gamma import digamma, smooth_gamma
from ..ops.special.gaussian import erfcx
from ..trace import Value
from .table import Cotangents, op_rule, scaled

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)


def _erfcx(x: Value, y: Value) -> Value:
    """Far out, the two terms of the formula cancel, and its asymptotic series takes over."""
    t = 1 / (x * x)
    series = t * (1 - t * (1.5 - t * (3.75 - t * 13.125))) / -_ROOT_PI
    return where(x > 60, series, 2 * x * (y if y.dtype == FLOAT64 else erfcx(x)) - 2 / _ROOT_PI)


def _log_ndtr(x: Value, y: Value) -> Value:
    return where(x < -1, 2 / _ROOT_TAU / erfcx(x * -math.sqrt(0.5)), exp(-0.5 * x * x - y) / _ROOT_TAU)


def _over_x(odd: Value, x: Value) -> Value:
    return where(equal(x, 0), 0.5, odd / x)


def _ratio(x: Value, y: Value) -> Value:
    """The slope of x * log(y) in y. The function is flat where x is 0."""
    return x / where(equal(x, 0) & equal(y, 0), 1, y)


_SLOPES: dict[str, Callable[..., tuple[Value, ...]]] = {
    "erfc": lambda y, x: (exp(-x * x) * (-2 / _ROOT_PI),),
    "erfcx": lambda y, x: (_erfcx(x, y),),
    "ndtr": lambda y, x: (exp(-0.5 * x * x) / _ROOT_TAU,),
    "log_ndtr": lambda y, x: (_log_ndtr(x, y),),
    "erfinv": lambda y, x: (exp(widened(y) * y) * (_ROOT_PI / 2),),
    "erfcinv": lambda y, x: (exp(widened(y) * y) * (-_ROOT_PI / 2),),
    "ndtri": lambda y, x: (exp(0.5 * widened(y) * y) * _ROOT_TAU,),
    "gamma": lambda y, x: (smooth_gamma(x, FLOAT64) * digamma(x),),
    "gammaln": lambda y, x: (digamma(x),),
    "betaln": lambda y, a, b: (digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)),
    "i0": lambda y, x: (i1(x),),
    "i1": lambda y, x: (i0(x) - _over_x(i1(x), x),),
    "i0e": lambda y, x: (i1e(x) - sign(x) * i0e(x),),
    "i1e": lambda y, x: (i0e(x) - sign(x) * i1e(x) - _over_x(i1e(x), x),),
    "log_expit": lambda y, x: (sigmoid(-x),),
    "logit": lambda y, x: (1 / (x * (1 - x)),),
    "entr": lambda y, x: (-1 - log(x),),
    "xlogy": lambda y, a, b: (log(b), _ratio(a, b)),
    "xlog1py": lambda y, a, b: (log1p(b), _ratio(a, 1 + b)),
    "rel_entr": lambda y, a, b: (log(a) - log(b) + 1, -_ratio(a, b)),
}
"""The derivative in each input, given the function's value and the inputs, the real ones in float64."""


def _rule(slopes: Callable[..., tuple[Value, ...]]) -> Callable[..., Cotangents]:
    def rule(g: Value, y: Value, *inputs: Value) -> Cotangents:
        wide = [x if x.dtype.kind == "c" else astype(x, dtype=FLOAT64) for x in inputs]
        return [scaled(g, slope) for slope in slopes(y, *wide)]

    return rule


for _name, _slopes in _SLOPES.items():
    op_rule(_name)(_rule(_slopes))


@op_rule("logsumexp")
def _logsumexp(g: Value, y: Value, x: Value, *, axis: Axes | None, keepdims: bool) -> Cotangents:
    if not x.size:
        return [None]
    weights = exp(widened(x) - max(x, axis=axis, keepdims=True))
    g = g if keepdims else expand_dims(g, axis=normalize_axes(axis, x.ndim))
    return [scaled(g, weights / sum(weights, axis=axis, keepdims=True))]
