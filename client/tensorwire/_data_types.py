"""Questions about dtypes. The client answers them itself."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import (
    BOOL,
    COMPLEX,
    FLOAT16,
    FLOATS,
    INEXACT,
    INTEGERS,
    LATE,
    NARROW,
    PARTS,
    SIGNED,
    UNSIGNED,
    DType,
    float_info,
    integer_range,
    promote,
)
from tensorwire_schemas.errors import ArgumentError, DTypeError, quoted

from ._arguments import numpy_dtype

_KINDS = {
    "bool": {BOOL},
    "signed integer": SIGNED,
    "unsigned integer": UNSIGNED,
    "integral": INTEGERS,
    "real floating": FLOATS,
    "complex floating": COMPLEX,
}


@dataclass(frozen=True, slots=True)
class FloatInfo:
    """The limits of a floating dtype, as Python numbers. For a complex dtype they are those of its parts."""

    dtype: DType
    bits: int
    eps: float
    epsneg: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float
    precision: int
    nmant: int
    nexp: int
    maxexp: int
    minexp: int


@dataclass(frozen=True, slots=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    dtype: DType
    bits: int
    min: int
    max: int


def _dtype_of(x: object) -> DType:
    own = getattr(x, "dtype", None)
    return numpy_dtype(own if isinstance(own, np.dtype) else x)


@functools.cache
def _float_info(dtype: DType) -> FloatInfo:
    info = float_info(dtype)
    fields = list(FloatInfo.__annotations__.items())[1:]
    return FloatInfo(dtype, *[kind(getattr(info, name)) for name, kind in fields])


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating dtype, or of an array's."""
    dtype = _dtype_of(type)
    if dtype not in INEXACT:
        raise DTypeError(f"finfo is for floating dtypes, not {dtype}; see iinfo")
    return _float_info(PARTS.get(dtype, dtype))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    dtype = _dtype_of(type)
    if dtype not in INTEGERS:
        raise DTypeError(f"iinfo is for integer dtypes, not {dtype}; see finfo")
    return IntegerInfo(dtype, dtype.itemsize * 8, *integer_range(dtype))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral" or "real floating", or a tuple of those."""
    kind = ("integral", "real floating", "complex floating") if type(kind) is str and kind == "numeric" else kind
    if isinstance(kind, tuple):
        return any([isdtype(dtype, each) for each in kind])
    if isinstance(kind, str) and kind not in _KINDS:
        raise ArgumentError(f"{quoted(kind)} is not a kind of dtype; use 'numeric', {', '.join(map(repr, _KINDS))}")
    # Libraries also ask about the dtypes of host arrays, such as labels that are strings.
    asked = dtype.newbyteorder("=") if isinstance(dtype, np.dtype) and not dtype.isnative else dtype
    asked = asked if isinstance(asked, np.dtype) and asked.name not in LATE.values() else numpy_dtype(asked)
    return asked in _KINDS[kind] if isinstance(kind, str) else asked == numpy_dtype(kind)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype to which arrays, dtypes and Python numbers promote together."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type needs at least one array, dtype or number")
    weak = bool, int, float, complex
    return promote(*[x.__class__ if x.__class__ in weak else _dtype_of(x) for x in arrays_and_dtypes])


def can_cast(from_: Any, to: Any, /, casting: str = "safe") -> bool:
    """Whether a dtype, or an array's, promotes to another; or may be converted under another of NumPy's rules."""
    source, target = _dtype_of(from_), numpy_dtype(to)
    match casting:
        case "no" | "equiv":
            return source == target
        case "safe":
            return promote(source, target) == target
        case "same_kind" | "unsafe":
            source, target = [FLOAT16 if dtype in NARROW else dtype for dtype in (source, target)]
            return np.can_cast(source, target, casting)
    raise ArgumentError(f"casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {quoted(casting)}")
