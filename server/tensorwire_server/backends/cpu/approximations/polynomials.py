"""Polynomials whose coefficients are worked out, on first use, from the function that they stand for."""

import decimal
import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from tensorwire_schemas.dtypes import FLOAT32

from ....compiler.builder import Term
from .floats import fma

PI = Decimal("3.1415926535897932384626433832795028841971693993751058209749445923078")
Target = Callable[[Decimal], tuple[Decimal, Decimal]]
"""Gives the value that a polynomial should have at a point, and how much an error there matters."""


def series(z: Decimal, ratio: Callable[[int], tuple[int, int]]) -> Decimal:
    """The sum of a power series that starts with 1. Term k is the one before, times z and the fraction `ratio(k)`."""
    total = term = Decimal(1)
    for above, below in map(ratio, itertools.count(1)):
        term *= z * above / below
        if total + term == total:
            break
        total += term
    return total


@dataclass(frozen=True)
class Polynomial:
    target: Target
    low: float
    high: float
    single: int
    double: int
    """The numbers of terms for float32 and float64."""

    def __call__(self, x: Term) -> Term:
        *rest, highest = _coefficients(self, self.single if x.dtype == FLOAT32 else self.double)
        return functools.reduce(lambda total, c: fma(total, x, c), reversed(rest), x.like(highest))


def fitted(low: float, high: float, single: int, double: int) -> Callable[[Target], Polynomial]:
    return lambda target: Polynomial(target, low, high, single, double)


@functools.cache
def _coefficients(polynomial: Polynomial, terms: int) -> list[float]:
    """Weighted least squares at Chebyshev's nodes, which comes close to the least maximum error."""
    low, high, count = polynomial.low, polynomial.high, 2 * terms
    with decimal.localcontext(decimal.Context(prec=60)):
        samples = []
        for node in range(count):
            x = Decimal(low + (high - low) * math.sin(math.pi * (node + 0.5) / count / 2) ** 2)
            value, weight = polynomial.target(x)
            samples.append([weight * x**k for k in range(terms)] + [weight * value])
        columns = [*zip(*samples)]
        rows = [[sum(map(operator.mul, a, b)) for b in columns] for a in columns[:-1]]
        for k in range(terms):  # Gauss-Jordan elimination of the normal equations
            pivot = [entry / rows[k][k] for entry in rows[k]]
            rows = [pivot if i == k else [a - row[k] * b for a, b in zip(row, pivot)] for i, row in enumerate(rows)]
        return [float(row[-1]) for row in rows]
