"""The protocols by which other libraries take an array's elements to the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import ArgumentError

if TYPE_CHECKING:
    from ._array import LazyBuffer


def to_numpy(x: LazyBuffer, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    if copy is False:
        raise ArgumentError("a remote array cannot be read without a copy")
    return np.asarray(x.numpy(), dtype)


def to_dlpack(x: LazyBuffer, /, **options: Any) -> Any:
    return x.numpy().__dlpack__(**options)


def dlpack_device(x: LazyBuffer, /) -> tuple[int, int]:
    return 1, 0
