"""Names that the mirrored APIs give as enums. Each member equals its lower-case name, which serves in its place."""

from enum import StrEnum


class UnaryOp(StrEnum):
    """An elementwise op on one operand."""

    Id, Neg, Sign, Abs, Sqr, Relu = "id", "neg", "sign", "abs", "sqr", "relu"
    Floor, Ceil, Round = "floor", "ceil", "round"
    Exp, Log, Sin, Cos, Tanh, Sqrt, Recip = "exp", "log", "sin", "cos", "tanh", "sqrt", "recip"
    Erf, Silu, Gelu, GeluErf = "erf", "silu", "gelu", "gelu_erf"


class BinaryOp(StrEnum):
    """An elementwise op on two operands."""

    Add, Sub, Mul, Div, Mod = "add", "sub", "mul", "div", "mod"
    Maximum, Minimum, Max, Min = "maximum", "minimum", "max", "min"


class CmpOp(StrEnum):
    """An elementwise comparison."""

    Eq, Ne, Lt, Le, Gt, Ge = "eq", "ne", "lt", "le", "gt", "ge"


class ReduceOp(StrEnum):
    """A reduction over axes."""

    Sum, Min, Max, ArgMin, ArgMax = "sum", "min", "max", "argmin", "argmax"


class MemoryOrder(StrEnum):
    """Whether the last index or the first varies fastest in memory."""

    RowMajor, ColumnMajor = "row_major", "column_major"


class Ownership(StrEnum):
    """Whether a host tensor keeps its memory alive, or only views it."""

    Owned, Borrowed = "owned", "borrowed"
