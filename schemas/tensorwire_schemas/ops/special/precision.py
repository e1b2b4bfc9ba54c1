"""What the special functions share: the dtypes that they compute in and give, and polynomials to suit."""

from ...dtypes import FLOAT64, INEXACT, DType, promote
from ...trace import Value
from ..elementwise import astype, minimum, noncomplex

Series = tuple[tuple[float, ...], ...]


def result_dtype(*operands: Value) -> DType:
    """Integers give float64, however narrow."""
    dtype = promote(*[x.operand for x in operands])
    return dtype if dtype in INEXACT else FLOAT64


def in_float64(x: Value) -> tuple[Value, DType]:
    """x to compute with, and the dtype to round the result to."""
    return astype(noncomplex(x), dtype=FLOAT64), result_dtype(x)


def polynomial(series: Series, x: Value, dtype: DType) -> Value:
    """As precise as a result of that dtype needs."""
    first, second, *rest = series[0 if dtype == FLOAT64 else -1]
    total = x * first + second
    for coefficient in rest:
        total = total * x + coefficient
    return total


def at_most(x: Value, limit: float) -> Value:
    return minimum(x, x.trace.lift(limit))
