"""The small ops of a chain, for any array library."""

import operator
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

Step = tuple[str, str | float | None]
"""An op and its second operand: the name of an array, a number, or None."""


def operations(xp: ModuleType) -> dict[str, Callable[..., Any]]:
    return {
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "divide": operator.truediv,
        "negative": operator.neg,
        "abs": operator.abs,
        "tanh": xp.tanh,
    }


def follow(steps: Iterable[Step], ops: Mapping[str, Callable[..., Any]], arrays: Mapping[str, Any]) -> Any:
    """Applies the steps one by one, starting from the array named x."""
    y = arrays["x"]
    for op, operand in steps:
        y = ops[op](y) if operand is None else ops[op](y, arrays[operand] if type(operand) is str else operand)
    return y
