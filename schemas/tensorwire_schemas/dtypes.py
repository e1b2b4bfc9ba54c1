"""The dtypes that tensorwire carries, and NumPy 2's promotion rules for them.

Importing ml_dtypes takes longer than all the rest of the client, so `BFLOAT16` and `FLOAT8` are loaded when they are
first asked for, and only then join `NAMES` and the sets of floats. No module may keep a copy of those.
"""

import functools
import re
from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from .errors import DTypeError, quoted

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT8: DType
BFLOAT16: DType
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

SIGNED = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED = frozenset({UINT8, UINT16, UINT32, UINT64})
INTEGERS = SIGNED | UNSIGNED
NARROW = {FLOAT16}
"""Floats that are computed in float32 and rounded after each op."""
FLOATS = NARROW | {FLOAT32, FLOAT64}
COMPLEX = frozenset({COMPLEX64, COMPLEX128})
INEXACT = FLOATS | COMPLEX
ORDERED = FLOATS | INTEGERS
"""The real numbers."""
PARTS = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}
"""The dtype of a complex dtype's real and imaginary parts."""

NAMES: dict[DType, str] = {dtype: dtype.name for dtype in (BOOL, *INTEGERS, *FLOATS, *COMPLEX)}

LATE = {"BFLOAT16": "bfloat16", "FLOAT8": "float8_e4m3fn"}
"""The dtypes that come from ml_dtypes."""
ALL_NAMES = sorted({*NAMES.values(), *LATE.values()})
"""With those that have not been loaded yet."""

_SPELLINGS = (
    {name: name for name in ALL_NAMES}
    | {f"{dtype.kind}{dtype.itemsize * 8}": name for dtype, name in NAMES.items() if dtype.kind in "iufc"}
    | {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn"}
)
_ALIASES = (
    {"half": "float16", "single": "float32", "float": "float64", "double": "float64", "int": "int64", "long": "int64"}
    | {"complex": "complex128", "boolean": "bool", "bool_": "bool", "f8_e4m3": "float8_e4m3fn"}
    | {f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)}
    | {dtype.str: name for dtype, name in NAMES.items()}
    | {code: np.dtype(code).name for code in ("i1", "i2", "i4", "u1", "u2", "u4", "f2", "f4")}
    | _SPELLINGS
)
"""Other libraries' names, in lower case. NumPy's "f8" is left out, as "i8" and "u8" count bits here."""
_LIBRARY = re.compile(r"^(np|numpy|jnp|torch|tf|tw)\.")
_BY_NAME = {name: dtype for dtype, name in NAMES.items()}


@functools.cache
def _late(name: str) -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    for kind in (NARROW, FLOATS, INEXACT, ORDERED):
        kind.add(dtype)
    NAMES[dtype] = name
    return dtype


def __getattr__(name: str) -> DType:
    if name not in LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _late(LATE[name])


def as_dtype(value: object) -> DType:
    """The dtype for a NumPy dtype or type, or for a name such as "float32" or "f32" (short names count bits)."""
    name = None
    if isinstance(value, str):
        name = _SPELLINGS.get(value) or _ALIASES.get(_LIBRARY.sub("", value[:40].lower()))
    elif value is not None:
        try:
            dtype = np.dtype(value).newbyteorder("=")  # type: ignore[call-overload]
            name = NAMES.get(dtype) or (dtype.name if dtype.name in LATE.values() else None)
        except (TypeError, ValueError):
            pass
    if name is None:
        raise DTypeError(f"{quoted(value)} is not a supported dtype; use one of {', '.join(ALL_NAMES)}")
    return _BY_NAME[name] if name in _BY_NAME else _late(name)


def float_info(dtype: DType) -> Any:
    """`numpy.finfo`, for the narrow floats too."""
    if dtype.name not in LATE.values():
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _named_dtype(name: object) -> DType:
    try:
        return as_dtype(name if isinstance(name, str) else quoted(name))
    except DTypeError as error:
        raise ValueError(error.detail) from None


DTypeName = Annotated[
    DType, PlainValidator(_named_dtype), WithJsonSchema({"type": "string", "enum": sorted(_SPELLINGS)})
]
"""A dtype in a pydantic model, written as its name."""


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer dtype."""
    bits = dtype.itemsize * 8
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype in SIGNED else (0, (1 << bits) - 1)


Operand: TypeAlias = DType | type[int] | type[float] | type[complex]
"""An operand's dtype, or the type of a Python number, which adapts to the other operands."""


def _to_numpy(operand: Operand) -> Operand:
    return FLOAT16 if operand in NARROW else operand


def _from_numpy(dtype: DType, operands: Iterable[Operand]) -> DType:
    """NumPy resolves every narrow float as float16; this picks the one that was meant."""
    narrow = NARROW.intersection(operands)
    if dtype != FLOAT16 or not narrow:
        return dtype
    if len(narrow) == 1:
        return next(iter(narrow))
    return FLOAT32 if FLOAT16 in narrow else _late("bfloat16")


def promote(*operands: Operand) -> DType:
    """The dtype that holds all the operands, as `numpy.result_type` gives it."""
    samples = (operand() if isinstance(operand, type) else _to_numpy(operand) for operand in operands)
    return _from_numpy(np.result_type(*samples), operands)


@functools.lru_cache(maxsize=4096, typed=True)
def resolve(ufunc: np.ufunc, *operands: Operand) -> tuple[DType, ...]:
    """The dtypes that `ufunc` converts its operands to, then that of its result."""
    try:
        loop = ufunc.resolve_dtypes((*map(_to_numpy, operands), None))
        return tuple(as_dtype(_from_numpy(dtype, operands)) for dtype in loop)
    except TypeError:
        names = " and ".join(o.__name__ if isinstance(o, type) else o.name for o in operands)
        raise DTypeError(f"not defined for {names}") from None
