"""Which threads are tracing, and the plain numbers that a traced function is given."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorwire_schemas.errors import TensorwireError, TracingError
from tensorwire_schemas.ops import OPS

from . import _array, _trees

if TYPE_CHECKING:
    from ._tracing import TracingTape

TRACING: dict[int, TracingTape] = {}
"""The innermost tape of each thread that is tracing. While it is empty, nothing else need be asked."""

_NEUTRAL = {"add": 0, "multiply": 1}
_UFUNCS = {"power": "pow", "absolute": "abs", "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"}
"""NumPy's names for the ops that have another."""


def tracing_tape() -> TracingTape | None:
    return TRACING.get(get_ident())


def refuse_while_tracing(action: str = "read an array's value") -> None:
    if TRACING and get_ident() in TRACING:
        raise TracingError(
            f"cannot {action} while tw.jit or tw.loop traces a function, which runs once and not at each call. "
            "Do it outside the function; inside, choose with tw.where and repeat with tw.loop."
        )


def is_traced(value: object) -> bool:
    return type(value) is Scalar


def is_number(value: object) -> bool:
    """Whether it is one of Python's own numbers, of a size that a program can calculate with."""
    kind = type(value)
    return kind is float or kind is bool or kind is Scalar or (kind is int and -(1 << 63) <= value < 1 << 63)  # type: ignore[operator]


def concrete(value: Any) -> Any:
    """A `Scalar`'s number, to which the trace is then tied. Anything else stays as it is."""
    return value.concrete() if type(value) is Scalar else value


def example(value: Any) -> Any:
    """A `Scalar`'s number in this one run, for a caller that records its own checks."""
    return value.value if type(value) is Scalar else value


def assume(value: Any) -> Any:
    """`concrete`, also for a number that comes from a loop's index and is expected to stay the same."""
    return step("expect", value, value.value).value if type(value) is Scalar else value


def varies(value: object) -> bool:
    """Whether it is a number that comes from a loop's index."""
    return type(value) is Scalar and value.tape.parent is not None


def step(name: str, *operands: Any) -> Scalar:
    """Records one of `arithmetic.OPERATIONS`, on the outermost tape that knows all its operands."""
    tapes = [operand.tape.checked() for operand in operands if type(operand) is Scalar]
    try:
        return max(tapes, key=lambda tape: tape.depth).step(name, operands)
    except TensorwireError:
        tie(operands if name != "expect" else ())
        raise


def tie(numbers: Iterable[Any]) -> None:
    """For numbers that cause an error. The function may catch it, and what it does next holds only for them."""
    for number in numbers:
        if not varies(number):
            concrete(number)


def holds_scalars(obj: object) -> bool:
    """Whether it is a `Scalar`, or a flat list of numbers with one among them."""
    if type(obj) is list or type(obj) is tuple:
        return Scalar in map(type, obj) and all(map(is_number, obj))
    return type(obj) is Scalar


def all_concrete(tree: Any) -> Any:
    leaves: list[Any] = []
    return _trees.unflatten(_trees.flatten(tree, leaves), map(concrete, leaves))


def _on_device(name: str, operands: Sequence[Any]) -> Any:
    """NumPy cannot calculate with a loop's index, so the device does, and gives an array."""
    from . import _record  # it needs this module

    return _record.apply(name, operands)


def _calculated(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    if all(map(is_number, operands)):
        first, last = operands[0], operands[-1]
        if type(last) is int and last == _NEUTRAL.get(name) and first.kind == "int":
            return first
        try:
            return step(name, *operands)
        except TensorwireError:
            if any(map(varies, operands)):
                raise
    elif any(map(varies, operands)) and any([isinstance(x, np.generic | np.ndarray) for x in operands]):
        return _on_device(name, operands)
    return function(*map(concrete, operands))  # Python's own result, or its own error


def _unary(name: str, function: Callable[[Any], Any]) -> Callable[[Scalar], Any]:
    return lambda self: _calculated(name, function, self)


def _binary(name: str, function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if other is None or type(other) is _array.LazyBuffer or getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented  # a remote array or a kernel's line takes it as an operand
        return _calculated(name, function, *((other, self) if reflected else (self, other)))

    return method


def _both(name: str, function: Callable[[Any, Any], Any]) -> tuple[Callable[[Scalar, Any], Any], ...]:
    return _binary(name, function), _binary(name, function, True)


def _needs_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: function(self.concrete(), *arguments)


class Scalar:
    """Stands for a Python number while a function is traced.

    Arithmetic on it is recorded, and replayed for each call. Where Python needs the number itself it gets it, and the
    trace then serves only calls in which that number is the same.
    """

    __slots__ = ("inputs", "place", "tape", "value")

    def __init__(self, tape: TracingTape, place: int, value: float) -> None:
        self.tape = tape
        self.place = place
        """In the tape's list of numbers."""
        self.value = value
        self.inputs: tuple[str, ...] = ()
        """The inputs of a named program that it comes from."""

    # `isinstance` believes this. A real subclass of int would be read by C code with no one the wiser.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def kind(self) -> str:
        self.tape.checked()
        return type(self.value).__name__

    def concrete(self) -> Any:
        if self.tape.checked().parent is not None:
            raise TracingError(
                "this number comes from a loop's index, so it has no one value for `if`, `range`, a shape or a "
                "conversion. Use it in arithmetic, as an array's operand, as an index or as the start of a slice."
            )
        return assume(self)

    def __repr__(self) -> str:
        known = self.tape.parent is None and self.tape.thread == get_ident()
        return repr(self.concrete()) if known else f"<a traced {type(self.value).__name__}>"

    def __bool__(self) -> bool:
        return bool((self if type(self.value) is bool else step("not_equal", self, 0)).concrete())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return getattr(self.concrete(), name)

    def __copy__(self) -> Scalar:
        return self

    def __deepcopy__(self, memo: object) -> Scalar:
        return self

    def __round__(self, ndigits: int | None = None) -> Any:
        return _calculated("round", round, self) if ndigits is None else round(self.concrete(), ndigits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        if modulus is None:
            return _binary("pow", operator.pow)(self, other)
        return pow(self.concrete(), concrete(other), concrete(modulus))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.concrete(), dtype)

    # Given the numbers themselves, NumPy promotes them as weakly as it would have.
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if _array.LazyBuffer in map(type, (*inputs, *options.get("out", ()))):
            return NotImplemented
        name = _UFUNCS.get(ufunc.__name__, ufunc.__name__)
        if any(map(varies, inputs)) and method == "__call__" and not options and name in OPS:
            return _on_device(name, inputs)
        return getattr(ufunc, method)(*map(concrete, inputs), **all_concrete(options))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if _array.LazyBuffer in types:
            return NotImplemented
        return function(*all_concrete(args), **all_concrete(kwargs))

    __index__, __int__, __float__ = _needs_value(operator.index), _needs_value(int), _needs_value(float)
    __complex__, __str__, __format__ = _needs_value(complex), _needs_value(str), _needs_value(format)
    __hash__ = _needs_value(hash)

    __neg__, __pos__ = _unary("negative", operator.neg), _unary("positive", operator.pos)
    __abs__, __invert__ = _unary("abs", abs), _unary("bitwise_invert", operator.invert)
    __floor__, __ceil__, __trunc__ = _unary("floor", math.floor), _unary("ceil", math.ceil), _unary("trunc", math.trunc)

    __add__, __radd__ = _both("add", operator.add)
    __sub__, __rsub__ = _both("subtract", operator.sub)
    __mul__, __rmul__ = _both("multiply", operator.mul)
    __truediv__, __rtruediv__ = _both("divide", operator.truediv)
    __floordiv__, __rfloordiv__ = _both("floor_divide", operator.floordiv)
    __mod__, __rmod__ = _both("remainder", operator.mod)
    __rpow__ = _binary("pow", operator.pow, True)
    __and__, __rand__ = _both("bitwise_and", operator.and_)
    __or__, __ror__ = _both("bitwise_or", operator.or_)
    __xor__, __rxor__ = _both("bitwise_xor", operator.xor)
    __lshift__, __rlshift__ = _both("bitwise_left_shift", operator.lshift)
    __rshift__, __rrshift__ = _both("bitwise_right_shift", operator.rshift)

    __eq__, __ne__ = _binary("equal", operator.eq), _binary("not_equal", operator.ne)
    __lt__, __le__ = _binary("less", operator.lt), _binary("less_equal", operator.le)
    __gt__, __ge__ = _binary("greater", operator.gt), _binary("greater_equal", operator.ge)
