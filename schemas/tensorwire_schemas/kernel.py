"""The kernel language: what the compiler produces and each back end renders.

Users' kernels are translated into it from the thread-level form in `ssa`.

A kernel is a tree of loops around single-assignment instructions on scalars. It says which loops are
parallel, and the renderer decides what a thread is:

    grid     iterations are independent: CPU threads, or CUDA blocks. A kernel has exactly one, outermost.
    lanes    neighbouring iterations run together: SIMD lanes, or the threads of a block. They do not
             nest, and each one finishes before the next statement starts.
    serial   iterations run in order. Inside `lanes`, each lane may have its own stop; a lane may then run
             on past it, so the body must be masked.

Sizes, strides and numbers are parameters, so one kernel serves every length. Arithmetic is defined on
bool, integers, float32 and float64; float16 can only be moved, and cast to and from float32.
"""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .dtypes import FLOATS, DType, integer_range

MATH = frozenset({
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "erf", "exp", "expm1",
    "hypot", "log", "log10", "log1p", "log2", "pow", "sin", "sinh", "tan", "tanh",
})  # fmt: skip
"""C's functions of these names, on floats, to 4 ulp."""

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})

ARITHMETIC = MATH | COMPARISONS | {
    "add", "subtract", "multiply", "negative", "abs", "maximum", "minimum", "divide", "fmod",
    "sqrt", "floor", "ceil", "trunc", "rint", "copysign",
    "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift",
}  # fmt: skip
"""Ops whose operands share a dtype. Integers wrap; `maximum` and `minimum` propagate NaN.

Integer `divide` and `fmod` truncate. The kernel must not give them a zero divisor or let them overflow,
nor shift by the dtype's width or more. `Apply` also takes `fma`, `where`, `bitcast`, and `cast`, which
saturates from floats to integers and makes NaN 0.
"""


def identity(combine: str, dtype: DType) -> int | float:
    """What a reduction starts from."""
    low, high = (-math.inf, math.inf) if dtype in FLOATS else integer_range(dtype)
    return {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[combine]


@dataclass(eq=False, slots=True)
class Var:
    """A scalar. As a parameter it is an int64 or a float64."""

    id: int
    dtype: DType


@dataclass(eq=False, slots=True)
class Buffer:
    """Flat memory: a parameter, or with a `size`, scratch that belongs to one iteration of the grid."""

    id: int
    dtype: DType
    size: int | None = None
    private: bool = False
    """Scratch in which each lane touches only its own index. Every `lanes` loop then runs over all of it."""


@dataclass(slots=True)
class Const:
    out: Var
    value: bool | int | float


@dataclass(slots=True)
class Apply:
    out: Var
    op: str
    args: tuple[Var, ...]


@dataclass(slots=True)
class Load:
    out: Var
    buffer: Buffer
    index: Var
    mask: Var | None = None
    """Where it is false, memory is not touched and the result is zero."""


@dataclass(slots=True)
class Store:
    buffer: Buffer
    index: Var
    value: Var
    mask: Var | None = None
    streams: Var | None = None
    """A hint, the same in all lanes, that the element will leave the caches before it is read."""


@dataclass(slots=True)
class Prefetch:
    """A hint that the element, which need not exist, will soon be read."""

    buffer: Buffer
    index: Var


@dataclass(slots=True)
class Transpose:
    """Copies a square of scratch, whose side is a power of two, with rows and columns exchanged. Not in `lanes`."""

    destination: Buffer
    to: Var
    destination_pitch: int
    source: Buffer
    at: Var
    source_pitch: int
    side: int


@dataclass(slots=True)
class Check:
    """Where `ok` is false, writes 1 and the int64 `value` to `fault`. The kernel goes on."""

    ok: Var
    fault: Buffer
    value: Var


@dataclass(slots=True)
class Accumulator:
    """A variable that a loop carries, starting at `start` and changed by `Assign`.

    In a `lanes` loop each lane has its own, so `start` must be the identity of `combine`, which joins
    them when the loop ends. After the loop `var` holds the result.
    """

    var: Var
    start: Var
    combine: str


@dataclass(slots=True)
class Assign:
    """Sets the value that an accumulator of the enclosing loop has in the next iteration. It comes last."""

    var: Var
    value: Var


@dataclass(slots=True)
class Loop:
    """Runs `body` for each int64 `index` from `start` up to `stop`."""

    kind: Literal["grid", "lanes", "serial"]
    index: Var
    start: Var
    stop: Var
    accumulators: list[Accumulator] = field(default_factory=list)
    body: list["Statement"] = field(default_factory=list)
    fence: bool = False
    """For `lanes`: what follows may read what other lanes have stored to a parameter."""
    halt: Buffer | None = None
    """The loop may end early once the host has made this int64 nonzero. Its results are then of no use."""


Statement: TypeAlias = Const | Apply | Load | Store | Prefetch | Transpose | Check | Assign | Loop


@dataclass(slots=True)
class Kernel:
    params: list[Var | Buffer]
    scratch: list[Buffer]
    body: list[Statement]
    bulky: bool = False
    """It is so long that a renderer should spare compile time rather than run time."""
