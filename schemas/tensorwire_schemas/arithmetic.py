"""Python's arithmetic on a program's plain numbers, which gives its offsets and scalar operands before it runs.

Some steps only check a number, and pass it on. Whichever end replays the steps gets the same answers and errors.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .errors import ArgumentError, DTypeError, IndexingError, RangeError, TensorwireError, quoted
from .trace import Number

_TYPES: dict[str, type] = {"bool": bool, "int": int, "float": float}
_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(base, float) and not isinstance(exponent, float):
        if exponent < 0:
            raise ArgumentError(
                f"integers cannot be raised to a negative power, such as {exponent}; "
                "make the base a float, as in 10.0**-i"
            )
        if abs(base) > 1 and exponent > 64:
            raise OverflowError
    return base**exponent


def _left_shift(value: int, places: int) -> int:
    return value << min(places, 64)


def _index(index: int, size: int) -> int:
    if not -size <= index < size:
        raise IndexingError(f"index {index} is out of bounds for an axis of size {size}")
    return index % size


def _slice(start: int, stop: int, step: int, size: int, length: int) -> int:
    picked = range(size)[start:stop:step]
    if len(picked) != length:
        raise IndexingError(
            f"the slice {start}:{stop} of an axis of size {size} has length {len(picked)}, "
            f"but the program was traced with length {length}, and its shapes cannot change"
        )
    return picked.start if length else 0


def _within(value: int, low: int, high: int) -> int:
    if not low <= value <= high:
        raise RangeError(f"{value} is out of bounds ({low} to {high})")
    return value


def _expect(value: Number, traced: Number) -> Number:
    # Only the text tells that NaN is NaN, and that 0.0 is not -0.0.
    if repr(value) != repr(traced) if isinstance(value, float) else value != traced:
        what = "a condition" if isinstance(value, bool) else "a number"
        raise ArgumentError(f"{what} is {value}, but the program was traced with {traced} and holds only for that")
    return value


class Operation(NamedTuple):
    function: Callable[..., Any]
    operands: int
    gives: str
    """A kind of number; or "wider", "bits" or "first", for one that depends on the operands' kinds."""
    whole: bool = False
    """Whether it refuses floats."""


OPERATIONS = {
    "add": Operation(operator.add, 2, "wider"),
    "subtract": Operation(operator.sub, 2, "wider"),
    "multiply": Operation(operator.mul, 2, "wider"),
    "divide": Operation(operator.truediv, 2, "float"),
    "floor_divide": Operation(operator.floordiv, 2, "wider"),
    "remainder": Operation(operator.mod, 2, "wider"),
    "pow": Operation(_power, 2, "wider"),
    "negative": Operation(operator.neg, 1, "wider"),
    "positive": Operation(operator.pos, 1, "wider"),
    "abs": Operation(abs, 1, "wider"),
    "floor": Operation(math.floor, 1, "int"),
    "ceil": Operation(math.ceil, 1, "int"),
    "trunc": Operation(math.trunc, 1, "int"),
    "round": Operation(round, 1, "int"),
    "bitwise_and": Operation(operator.and_, 2, "bits", True),
    "bitwise_or": Operation(operator.or_, 2, "bits", True),
    "bitwise_xor": Operation(operator.xor, 2, "bits", True),
    "bitwise_invert": Operation(lambda value: -1 - value, 1, "int", True),
    "bitwise_left_shift": Operation(_left_shift, 2, "int", True),
    "bitwise_right_shift": Operation(operator.rshift, 2, "int", True),
    "equal": Operation(operator.eq, 2, "bool"),
    "not_equal": Operation(operator.ne, 2, "bool"),
    "less": Operation(operator.lt, 2, "bool"),
    "less_equal": Operation(operator.le, 2, "bool"),
    "greater": Operation(operator.gt, 2, "bool"),
    "greater_equal": Operation(operator.ge, 2, "bool"),
    "index": Operation(_index, 2, "int", True),
    "slice": Operation(_slice, 5, "int", True),
    "within": Operation(_within, 3, "int", True),
    "expect": Operation(_expect, 2, "first"),
}


def result_kind(name: str, kinds: Sequence[str]) -> str:
    """Checks a use of an operation on numbers of those kinds."""
    if name not in OPERATIONS:
        raise ArgumentError(f"{quoted(name)} is not one of {', '.join(OPERATIONS)}")
    _, operands, gives, whole = OPERATIONS[name]
    if len(kinds) != operands:
        raise ArgumentError(f"{name} takes {operands} numbers, but was given {len(kinds)}")
    if "tensor" in kinds or (whole and "float" in kinds):
        raise DTypeError(f"{name} takes plain {'integers' if whole else 'numbers'}, not {' and '.join(kinds)}")
    if gives == "wider":
        return "float" if "float" in kinds else "int"
    if gives == "bits":
        return "bool" if set(kinds) == {"bool"} else "int"
    return kinds[0] if gives == "first" else gives


def calculate(name: str, kind: str, operands: Sequence[Number]) -> Number:
    """The result of an operation, which `result_kind` has found to be of that kind."""
    try:
        result: Number = OPERATIONS[name].function(*operands)
        if kind != "float" and not _LOWEST <= result <= (_HIGHEST if kind != "uint" else result):
            raise OverflowError
        return result if kind == "uint" else _TYPES[kind](result)
    except TensorwireError:
        raise
    except OverflowError:
        raise RangeError(f"{name} of {quoted(tuple(operands))} does not fit in 64 bits") from None
    except (ArithmeticError, ValueError, TypeError):
        raise ArgumentError(f"{name} of {quoted(tuple(operands))} has no real result") from None


class Step(NamedTuple):
    """An operation that reads and writes places in a list of values."""

    place: int
    name: str
    kind: str
    operands: Sequence[int]
    about: str = ""
    """What its error begins with."""


def replay(steps: Sequence[Step], values: list[Any]) -> None:
    """An error's `node` is the place of the step at fault."""
    for place, name, kind, operands, about in steps:
        try:
            values[place] = calculate(name, kind, [values[i] for i in operands])
        except TensorwireError as error:
            raise error.at(place, about) from None
