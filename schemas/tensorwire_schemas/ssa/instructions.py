"""The instructions of a custom kernel. Every thread of every block runs them in order.

A variable is the number of the line that defines it. An operand is a variable or a `Const`. Offsets count
elements. On the wire an instruction is a list of its name and its fields, and a constant is [value, dtype].
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BeforeValidator, StrictBool, StrictFloat, StrictInt, StrictStr, TypeAdapter, ValidationError

from ..dtypes import BOOL, FLOAT32, INT32, INTEGERS, NAMES, DTypeName, as_dtype
from ..errors import KernelError, explain, quoted

_NON_FINITE = ("NaN", "Infinity", "-Infinity")

Number = Annotated[
    StrictBool | StrictInt | StrictFloat, BeforeValidator(lambda value: float(value) if value in _NON_FINITE else value)
]

Integer = Annotated[
    StrictInt, BeforeValidator(lambda value: int(value) if type(value) is float and value.is_integer() else value)
]
"""JSON does not tell 1 from 1.0."""


@dataclass(frozen=True)
class Const:
    """Without a dtype, a Python int is int32, a float is float32, and a NumPy scalar keeps its own."""

    value: Number
    dtype: DTypeName | None = None

    def __post_init__(self) -> None:
        value: Any = self.value
        natural = getattr(value, "dtype", {bool: BOOL, int: INT32}.get(type(value), FLOAT32))
        object.__setattr__(self, "dtype", as_dtype(natural if self.dtype is None else self.dtype))
        value = value.item() if isinstance(value, np.generic) else value
        whole = self.dtype in INTEGERS and isinstance(value, float) and value.is_integer() and abs(value) < 1 << 53
        object.__setattr__(self, "value", int(value) if whole else value)


def _constant(pair: Any) -> Any:
    return dict(zip(("value", "dtype"), pair)) if isinstance(pair, list | tuple) and len(pair) == 2 else pair


Constant = Annotated[Const, BeforeValidator(_constant)]
Operand: TypeAlias = Integer | Constant


@dataclass(frozen=True)
class DefineGlobal:
    """The kernel's argument of that number."""

    index: Integer
    dtype: DTypeName


@dataclass(frozen=True)
class DefineLocal:
    """An array that a block's threads share. It starts as zeros."""

    size: Integer
    dtype: DTypeName


@dataclass(frozen=True)
class DefineAcc:
    """A variable that `Assign` may change."""

    value: Constant

    def __post_init__(self) -> None:
        if not isinstance(self.value, Const):
            object.__setattr__(self, "value", Const(self.value))


@dataclass(frozen=True)
class Assign:
    """Gives a `DefineAcc` a new value."""

    dst: Integer
    src: Operand


@dataclass(frozen=True)
class Unary:
    """`dtype` is the result's. Only "cast" may change it."""

    op: StrictStr
    arg: Operand
    dtype: DTypeName


@dataclass(frozen=True)
class Binary:
    """An op on two operands of that dtype."""

    op: StrictStr
    lhs: Operand
    rhs: Operand
    dtype: DTypeName


@dataclass(frozen=True)
class Compare:
    """Gives a bool."""

    op: StrictStr
    lhs: Operand
    rhs: Operand


@dataclass(frozen=True)
class Select:
    """`yes` if `cond` is not zero, else `no`."""

    cond: Operand
    yes: Operand
    no: Operand


@dataclass(frozen=True)
class Length:
    """The elements in a global or local, as an int64."""

    src: Integer


@dataclass(frozen=True)
class Load:
    """One element of a global or local."""

    src: Integer
    offset: Operand
    dtype: DTypeName


@dataclass(frozen=True)
class Store:
    """Writes one element of a global or local."""

    dst: Integer
    offset: Operand
    value: Operand
    dtype: DTypeName


@dataclass(frozen=True)
class Range:
    """A loop, and its counter. `step` is a plain number. `end_idx` is the line of its `EndRange`, or the next."""

    lo: Operand
    up: Operand
    step: Integer
    end_idx: Integer


@dataclass(frozen=True)
class EndRange:
    """Closes the `Range` on that line."""

    start_idx: Integer


@dataclass(frozen=True)
class If:
    """Runs the lines up to its `EndIf` if `cond` is not zero. `end_idx` is that line, or the next."""

    cond: Operand
    end_idx: Integer


@dataclass(frozen=True)
class EndIf:
    """Closes the innermost `If`."""


@dataclass(frozen=True)
class Special:
    """The thread's or the block's number, or how many of them there are."""

    kind: Literal["ThreadIdx", "BlockIdx", "BlockDim", "GridDim"]
    dtype: DTypeName = INT32


@dataclass(frozen=True)
class Barrier:
    """Waits for all the threads of the block, and for their stores."""


@dataclass(frozen=True)
class ReduceLocal:
    """The "sum", "max" or "min" over the block's threads, given to each. It is also a barrier."""

    op: StrictStr
    arg: Operand
    dtype: DTypeName


Instr: TypeAlias = (
    Const | DefineGlobal | DefineLocal | DefineAcc | Assign | Unary | Binary | Compare | Select | Length | Load | Store
    | Range | EndRange | If | EndIf | Special | Barrier | ReduceLocal
)  # fmt: skip

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in Instr.__args__}


def _fields(instr: Instr) -> tuple[Any, ...]:
    values = []
    for name, value in vars(instr).items():
        if isinstance(value, Const):
            value = _fields(value)
        elif name == "dtype":
            value = NAMES[as_dtype(value)]
        values.append(str(value) if isinstance(value, str) else value)
    return tuple(values)


def encode(instrs: Sequence[Instr]) -> tuple[tuple[Any, ...], ...]:
    return tuple([(type(instr).__name__, *_fields(instr)) for instr in instrs])


@functools.cache
def _adapter(name: str) -> TypeAdapter[Instr]:
    return TypeAdapter(_KINDS[name])


def decode(line: int, entry: Sequence[Any]) -> Instr:
    name, *values = entry or [None]
    if not isinstance(name, str) or name not in _KINDS:
        raise KernelError(f"line {line}: there is no instruction {quoted(name)}")
    names = [field.name for field in dataclasses.fields(_KINDS[name])]
    if len(values) > len(names):
        raise KernelError(f"line {line}: {name} takes only {names}")
    try:
        return _adapter(name).validate_python(dict(zip(names, values)))
    except ValidationError as error:
        raise KernelError(f"line {line}: {name}: {explain(error)}") from None


class LaunchConfig(NamedTuple):
    """How many threads run a kernel."""

    grid_dim: int = 1
    """Blocks."""
    block_dim: int = 1
    """Threads in each."""
    shared_mem: int = 0
    """Unused: the kernel's `DefineLocal`s say what it needs."""
