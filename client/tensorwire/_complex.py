"""The parts of complex arrays. Each function also takes real ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tensorwire_schemas.dtypes import COMPLEX, NAMES, PARTS
from tensorwire_schemas.ops.complex_parts import part_layout

from . import _record
from ._elementwise import unary
from ._manipulation import broadcast_to
from ._operands import scalar

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

conj = unary("conj")
"""The complex conjugate."""


def _part(x: LazyBuffer, index: int) -> LazyBuffer:
    view = _record.view(x, part_layout(x.layout(), index), PARTS[x.dtype])
    return scalar(view.copy()) if x._is_scalar() else view


def real(x: Operand, /) -> LazyBuffer:
    """A view of the real parts. Of a real array, that array."""
    x = _record.as_array(x)
    return _part(x, 0) if x.dtype in COMPLEX else x


def imag(x: Operand, /) -> LazyBuffer:
    """A view of the imaginary parts. Of a real array, zeros that cannot be written to."""
    x = _record.as_array(x)
    if x.dtype in COMPLEX:
        return _part(x, 1)
    zero = _record.apply("full", (False,), {"shape": (), "dtype": NAMES[x.dtype]}, x.device)
    return broadcast_to(zero, x.shape)


def angle(z: Operand, /, deg: bool = False) -> LazyBuffer:
    """The angle from the positive real axis, in radians or degrees."""
    radians = _record.apply("angle", (z,))
    return _record.apply("rad2deg", (radians,)) if deg else radians
