"""Names that the mirrored APIs give as enums. Each member equals its lower-case name, which serves in its place."""

from enum import StrEnum


class UnaryOp(StrEnum):
    Id, Neg, Sign, Abs, Sqr, Relu = "id", "neg", "sign", "abs", "sqr", "relu"
    Floor, Ceil, Round = "floor", "ceil", "round"
    Exp, Log, Sin, Cos, Tanh, Sqrt, Recip = "exp", "log", "sin", "cos", "tanh", "sqrt", "recip"
    Erf, Silu, Gelu, GeluErf = "erf", "silu", "gelu", "gelu_erf"


class BinaryOp(StrEnum):
    Add, Sub, Mul, Div, Mod = "add", "sub", "mul", "div", "mod"
    Maximum, Minimum, Max, Min = "maximum", "minimum", "max", "min"


class CmpOp(StrEnum):
    Eq, Ne, Lt, Le, Gt, Ge = "eq", "ne", "lt", "le", "gt", "ge"


class ReduceOp(StrEnum):
    Sum, Min, Max, ArgMin, ArgMax = "sum", "min", "max", "argmin", "argmax"


class MemoryOrder(StrEnum):
    RowMajor, ColumnMajor = "row_major", "column_major"


class Ownership(StrEnum):
    Owned, Borrowed = "owned", "borrowed"
