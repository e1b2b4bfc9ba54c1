"""The rules of the elementwise ops that work on the bits of floats."""

import math

from ..trace import Value
from .table import Cotangents, op_rule, scaled


@op_rule("cbrt")
def _cbrt(g: Value, y: Value, x: Value) -> Cotangents:
    return [scaled(g, 1 / (3 * y * y))]


@op_rule("exp2")
def _exp2(g: Value, y: Value, x: Value) -> Cotangents:
    return [scaled(g, y * math.log(2))]


@op_rule("nextafter")
def _nextafter(g: Value, y: Value, x1: Value, x2: Value) -> Cotangents:
    return g, None
