"""Users' shapes, axes and dtypes, in the plain form in which params travel."""

import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tensorwire_schemas.dtypes import NAMES, as_dtype
from tensorwire_schemas.errors import DTypeError, quoted
from tensorwire_schemas.layout import Shape

Axes: TypeAlias = int | Sequence[int]


def integer(value: object) -> int:
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise DTypeError(f"expected an integer, not {quoted(value)}") from None


def integers(values: object) -> Shape:
    """One integer, or several."""
    if isinstance(values, Iterable) and getattr(values, "shape", None) != ():
        return tuple([value if type(value) is int else integer(value) for value in values])
    return (integer(values),)


def optional_axes(axes: object) -> Shape | None:
    return None if axes is None else integers(axes)


def optional_integer(value: object) -> int | None:
    return None if value is None else integer(value)


def dtype_name(dtype: object) -> str | None:
    return None if dtype is None else NAMES[as_dtype(dtype)]
