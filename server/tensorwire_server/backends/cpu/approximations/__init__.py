"""C's math functions, in arithmetic that vectorises. The tests hold them to 4 ulp, and `fmod` to the last bit."""

from collections.abc import Callable
from typing import NamedTuple

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64

from ....compiler.builder import Term
from . import circular, exact, exponential, logarithmic, power


class Approximation(NamedTuple):
    function: Callable[..., Term]
    domain: Callable[..., Term] | None = None
    """Where it holds, if not everywhere. A vector with any lane outside goes to the C library."""


_FUNCTIONS = {
    "exp": Approximation(exponential.exp),
    "expm1": Approximation(exponential.expm1),
    "sinh": Approximation(exponential.sinh),
    "cosh": Approximation(exponential.cosh),
    "tanh": Approximation(exponential.tanh),
    "erf": Approximation(exponential.erf),
    "log": Approximation(logarithmic.log),
    "log2": Approximation(lambda x: logarithmic.log(x, 2)),
    "log10": Approximation(lambda x: logarithmic.log(x, 10)),
    "log1p": Approximation(logarithmic.log1p),
    "asinh": Approximation(logarithmic.asinh),
    "acosh": Approximation(logarithmic.acosh),
    "atanh": Approximation(logarithmic.atanh),
    "sin": Approximation(circular.sin, circular.few_turns),
    "cos": Approximation(circular.cos, circular.few_turns),
    "tan": Approximation(circular.tan, circular.few_turns),
    "asin": Approximation(circular.asin),
    "acos": Approximation(circular.acos),
    "atan": Approximation(circular.atan),
    "atan2": Approximation(circular.atan2),
    "pow": Approximation(power.power),
    "hypot": Approximation(power.hypot),
    "fmod": Approximation(exact.fmod, exact.small_quotient),
}
APPROXIMATIONS = {(name, dtype): each for name, each in _FUNCTIONS.items() for dtype in (FLOAT32, FLOAT64)}
