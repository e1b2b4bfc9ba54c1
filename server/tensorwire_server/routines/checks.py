"""Conditions on the data."""

from collections.abc import Sequence
from typing import Any

from tensorwire_schemas.errors import ArgumentError

from .table import routine


@routine
def require(xp: Any, out: Sequence[Any], holds: Any, *, message: str) -> None:
    if not holds:
        raise ArgumentError(message)
    out[0][...] = True
