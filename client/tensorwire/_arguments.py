"""Users' shapes, axes and dtypes, in the plain form in which params travel."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterable, Iterator, MappingView, Sequence, Set
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np

from tensorwire_schemas.dtypes import FLOATS, NAMES, Array, DType, as_dtype, float_info
from tensorwire_schemas.errors import (
    ArgumentError,
    DTypeError,
    IndexingError,
    RangeError,
    ShapeError,
    TensorwireError,
    TracingError,
    quoted,
)
from tensorwire_schemas.layout import Layout, Shape, checked_size

from ._host import unwrapped
from ._tracers import concrete

Axes: TypeAlias = int | Sequence[int]


def integer(value: object) -> int:
    try:
        return int(plain(operator.index(value)))  # type: ignore[arg-type]
    except TracingError:
        raise
    except TypeError:
        raise DTypeError(f"expected an integer, not {quoted(value)}") from None


def integers(values: object) -> Shape:
    """One integer, or several."""
    if isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "shape", None) != ():
        return tuple([value if type(value) is int else integer(value) for value in values])
    return (integer(values),)


def optional_axes(axes: object) -> Shape | None:
    return None if axes is None else integers(axes)


def optional_integer(value: object) -> int | None:
    return None if value is None else integer(value)


def numpy_dtype(dtype: object) -> DType:
    """For NumPy's functions, whose users may write NumPy's codes. Those count bytes, where short names count bits."""
    if isinstance(dtype, str):
        if dtype in ("i8", "u8"):
            small = as_dtype(dtype).name
            raise DTypeError(f"{dtype!r} is {small} to candle but {np.dtype(dtype)} to NumPy; write the one you mean")
        with contextlib.suppress(DTypeError):
            return as_dtype(dtype)
        with contextlib.suppress(TypeError, SyntaxError):
            dtype = np.dtype(dtype)
    return as_dtype(dtype)


def dtype_name(dtype: object) -> str | None:
    return None if dtype is None else NAMES[numpy_dtype(dtype)]


def host_array(obj: Any, dtype: DType | None = None) -> Array:
    """`numpy.asarray`, with typed errors. A numeric array keeps its dtype, and is converted as it is sent."""
    obj = unwrapped(obj)
    if isinstance(obj, np.ma.MaskedArray):
        raise DTypeError("a masked array would lose its mask; pass obj.filled(...)")
    try:
        array = np.asarray(obj, None if isinstance(obj, np.ndarray) and obj.dtype.kind not in "OSU" else dtype)
    except OverflowError as error:
        raise RangeError(str(error)) from None
    except (ValueError, TypeError) as error:
        if isinstance(error, TensorwireError):
            raise
        raise (ShapeError if isinstance(error, ValueError) else DTypeError)(f"cannot make an array: {error}") from None
    if array.dtype.kind in "OSU":
        found = "object" if array.dtype.kind == "O" else "text"
        raise DTypeError(
            f"{found} is not a supported dtype, so there is no array for this {type(obj).__name__}: {_remedy(obj)}"
        )
    as_dtype(array.dtype)
    return array


def _remedy(obj: object) -> str:
    if hasattr(obj, "toarray"):
        return "remote arrays are dense, so pass its .toarray()"
    if isinstance(obj, Iterator | Set | MappingView):
        return "make a list of it first"
    return "give numbers, or lists or arrays of numbers. For a Decimal, or an int past 64 bits, add dtype=float"


def pair(value: Axes) -> Shape:
    """One integer for both axes, or one for each."""
    values = integers(value)
    return values * 2 if len(values) == 1 else values


def plain(value: Any) -> Any:
    """Any param, as it travels."""
    value = concrete(value)
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, np.dtype | type):
        return NAMES[as_dtype(value)]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        raise RangeError(f"{quoted(value)} does not fit in 64 bits")
    if value is None or isinstance(value, int | float | str):
        return value
    raise DTypeError(f"a param must be a number, a string, a dtype or a list of them, not {quoted(value)}")


def member(kind: type[StrEnum], value: object) -> str:
    """The name of an enum's member, given as that or as its name."""
    try:
        return kind(value).value  # type: ignore[arg-type]
    except ValueError:
        raise ArgumentError(f"{quoted(value)} is not a {kind.__name__}; use one of {', '.join(kind)}") from None


def exact(value: Any, dtype: DType) -> Any:
    """A number for a tensor of that dtype, as a Python number. For integers it must be whole."""
    number = value.item() if isinstance(value, np.generic) else concrete(value)
    if not isinstance(number, int | float | complex):
        raise DTypeError(f"expected a number, not {quoted(value)}")
    if dtype.kind not in "iub":
        real = dtype in FLOATS and not isinstance(number, complex)
        if real and float(float_info(dtype).max) * 1.001 < abs(number) < math.inf:
            raise RangeError(f"{quoted(number)} does not fit {dtype}")
        return float(number) if isinstance(number, int) else number
    if dtype.kind == "b" and number not in (0, 1):
        raise RangeError(f"{quoted(number)} does not fit {dtype}")
    if isinstance(number, complex) or (isinstance(number, float) and not number.is_integer()):
        raise DTypeError(f"{number} is not a whole number, so it cannot be used with {dtype}")
    return int(number)


def checked_layout(layout: Layout, length: int) -> Layout:
    """A user's layout, which must stay inside that many elements."""
    if not isinstance(layout, Layout):
        raise DTypeError(f"expected a Layout, not {quoted(layout)}")
    return _checked_layout(integers(layout.shape), integers(layout.strides), integer(layout.offset), length)


@functools.lru_cache(maxsize=4096)
def _checked_layout(shape: Shape, strides: Shape, offset: int, length: int) -> Layout:
    if len(shape) != len(strides):
        raise ShapeError(f"shape has {len(shape)} dimensions but strides has {len(strides)}")
    if not checked_size(shape, 1):
        return Layout.contiguous(shape)
    layout = Layout(shape, tuple([stride if dim > 1 else 0 for dim, stride in zip(shape, strides)]), offset)
    low, high = layout.span()
    if low < 0 or high > length:
        raise IndexingError(f"the layout reaches elements {low} to {high - 1}, outside a buffer of {length}")
    return layout
