"""The primitive graph that every op expands to.

An op is a function from `Value`s to a `Value`. Running it gives the op's shape and dtype, which is all
that the client wants, and its primitives, which the server runs. Every value is pure and, unless it is
a `view`, dense and row-major. The primitives, with their params:

    input                              a tensor
    scalar (slot)                      a number that comes with each request
    const (value)                      a number that an op supplies
    iota                               0, 1, 2, ... as int64
    empty                              memory that `update`s go on to fill
    view base [offset] (layout)        a strided view of the base's bytes, read as the view's dtype
    update base values [offset] (layout)   the base, with values written at the layout's positions, which
                                       count elements of the values' dtype
    scatter base indices values check [offset] (combine, layout)   the base, with each value set at or added
                                       to its index along the layout's axis, in order; all three are (outer,
                                       axis, inner). It skips an index out of range, and runs after `check`. To
                                       "place" is to set at indices that are known to differ, in any order
    kernel base operands... (call)     the base, after a custom kernel has written to it
    library operands... (call)         the results of a routine that NumPy or CuPy runs, side by side
    take x indices (axis)              indices must be in range
    bounded x (low, high, kind)        x; an element out of range fails the request
    reduce x (op, axes)                the axes are dropped
    matmul a b                         equal batch dimensions
    cast, bitcast, where, and kernel.ARITHMETIC     elementwise; operands broadcast and share one dtype
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .bundle import OutputView
from .dtypes import BOOL, FLOAT64, INT64, UINT64, DType, Operand, integer_range
from .errors import RangeError, TensorwireError
from .layout import Layout, Shape, checked_size

Number: TypeAlias = bool | int | float

SCALARS: dict[str, DType] = {"bool": BOOL, "int": INT64, "uint": UINT64, "float": FLOAT64}
"""The kinds of Python number. "uint" is for integers that only uint64 holds."""

OPERATORS: dict[str, Callable[..., "Value"]] = {}
"""The functions of the op table by name, for `Value`'s operators."""

_size = functools.lru_cache(maxsize=4096)(checked_size)


def scalar_kind(value: Number) -> str:
    if isinstance(value, float):
        return "float"
    if isinstance(value, bool):
        return "bool"
    if not -(1 << 63) <= value < 1 << 64:
        raise RangeError("an integer must fit in 64 bits; write a larger number as a float")
    return "int" if value < 1 << 63 else "uint"


class Bound(NamedTuple):
    """The range that an integer scalar must lie in. Plans are shared by all scalars, so each run checks it."""

    slot: int
    low: int
    high: int
    meaning: str

    def error(self, value: int) -> TensorwireError:
        return RangeError(f"{value} is out of bounds for {self.meaning} ({self.low} to {self.high})")


def _operator(name: str, reflected: bool = False) -> Callable[["Value", "Value | Number"], "Value"]:
    def method(self: "Value", other: "Value | Number") -> "Value":
        operand = self.trace.lift(other)
        return OPERATORS[name](operand, self) if reflected else OPERATORS[name](self, operand)

    return method


class Value:
    """One primitive and its result. Values compare by identity; use the `equal` op for their elements."""

    __slots__ = ("dtype", "index", "inputs", "op", "params", "shape", "size", "trace", "weak")

    def __init__(
        self, trace: "Trace", op: str, inputs: tuple["Value", ...], dtype: DType, shape: Shape, params: Any
    ) -> None:
        self.trace = trace
        self.op = op
        self.inputs = inputs
        self.dtype = dtype
        self.shape = shape
        self.params = params
        self.size = _size(shape, dtype.itemsize)
        self.index = len(trace.values)
        self.weak = False
        """True for a Python int or float, which takes its dtype from the other operands."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def operand(self) -> Operand:
        return self.dtype if not self.weak else float if self.dtype == FLOAT64 else int

    @property
    def layout(self) -> Layout:
        """How it reads `base`, leaving aside an offset that comes with the request."""
        layout: Layout = self.params if self.op == "view" else Layout.contiguous(self.shape)
        return layout

    @property
    def base(self) -> "Value":
        return self.inputs[0] if self.op == "view" else self

    @property
    def whole(self) -> bool:
        """Whether it is all the bytes of `base`, in order."""
        return self.op != "view" or (self.nbytes == self.base.nbytes and self.layout.is_contiguous())

    def view(self, layout: Layout, dtype: DType | None = None) -> "Value":
        """Another view of `base`, given a layout derived from `self.layout`. Only a whole value may change dtype."""
        base, dtype = self.base, self.dtype if dtype is None else dtype
        if layout.shape == base.shape and dtype == base.dtype and layout.is_contiguous():
            return base
        inputs = self.inputs if self.op == "view" else (self,)
        return self.trace.emit("view", inputs, dtype, layout.shape, layout)

    def sliced(self, axis: int, part: slice) -> "Value":
        """A view of part of one axis, which is counted from 0."""
        return self.view(self.layout.slice(axis, part))

    def contiguous(self) -> "Value":
        """The same elements, side by side in row-major order. It may still be a view."""
        return self if self.layout.is_contiguous() else self.dense()

    def memory(self) -> "Value":
        """A value that is not a view, and whose bytes are these elements in row-major order."""
        return self.base if self.whole else self.dense()

    def dense(self) -> "Value":
        """The same elements in memory of their own."""
        return self.trace.emit("cast", (self,), self.dtype, self.shape) if self.op == "view" else self

    def __neg__(self) -> "Value":
        return OPERATORS["negative"](self)

    def __invert__(self) -> "Value":
        return OPERATORS["bitwise_invert"](self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


class Trace:
    """Primitives in an order in which they can run. Equal ones are recorded once."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.bounds: list[Bound] = []
        self.slots: dict[Value, tuple[OutputView, ...]] = {}
        """For each value that is a bundle."""
        self._seen: dict[object, Value] = {}

    def new(self, op: str, inputs: tuple[Value, ...], dtype: DType, shape: Shape, params: Any = None) -> Value:
        value = Value(self, op, inputs, dtype, shape, params)
        self.values.append(value)
        return value

    def emit(self, op: str, inputs: tuple[Value, ...], dtype: DType, shape: Shape, params: Any = None) -> Value:
        key = (op, inputs, dtype, shape, params)
        value = self._seen.get(key)
        if value is None:
            value = self._seen[key] = self.new(op, inputs, dtype, shape, params)
        return value

    def shares(self, value: Value) -> bool:
        """Whether `emit` would give it again."""
        return self._seen.get((value.op, value.inputs, value.dtype, value.shape, value.params)) is value

    def forget(self) -> None:
        """Stops reusing the values recorded so far, for a pass that changes or reorders them."""
        self._seen.clear()

    def scalar(self, kind: str, slot: int) -> Value:
        value = self.new("scalar", (), SCALARS[kind], (), slot)
        value.weak = kind != "bool"
        return value

    def lift(self, number: Value | Number) -> Value:
        if isinstance(number, Value):
            return number
        key = repr(number)  # tells 0.0 from -0.0, and 1 from 1.0
        if key not in self._seen:
            kind = scalar_kind(number)
            self._seen[key] = self.new("const", (), SCALARS[kind], (), number)
            self._seen[key].weak = kind != "bool"
        return self._seen[key]

    def require(self, number: Value, low: int, high: int, meaning: str) -> None:
        """Demands that an integer `scalar` or `const` lies in a range."""
        if number.op == "const":
            if not low <= number.params <= high:
                raise Bound(0, low, high, meaning).error(number.params)
        elif (low, high) != integer_range(number.dtype):
            self.bounds.append(Bound(number.params, low, high, meaning))
