"""The table of routines, which give the `library` primitive its meanings."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorwire_schemas.errors import DeviceError, OutOfMemoryError, TensorwireError
from tensorwire_schemas.trace import Value

from ..failures import Faults

Routine = TypeVar("Routine", bound=Callable[..., None])

ROUTINES: dict[str, Callable[..., None]] = {}


def routine(function: Routine) -> Routine:
    """Declares `function(xp, out, *operands, **options)`, where `xp` is NumPy or CuPy.

    It must fill each of the row-major arrays in `out`, or raise a `TensorwireError`. It must not change its operands,
    which may have any strides.
    """
    ROUTINES[function.__name__] = function
    return function


def call(xp: Any, value: Value, operands: Sequence[Any], out: Any) -> None:
    """Computes a `library` primitive into a row-major array."""
    memory = out.reshape(-1).view("uint8")
    results = [memory[slot.byte_offset : slot.end].view(slot.dtype).reshape(slot.shape) for slot in value.params.slots]
    try:
        with contextlib.nullcontext() if xp is np else xp.checked():
            ROUTINES[value.params.routine](xp, results, *operands, **dict(value.params.options))
    except DeviceError:
        raise
    except TensorwireError as error:
        raise Faults({value: error.at(None)}) from None
    except MemoryError:
        raise Faults({value: OutOfMemoryError("the device has no room for a temporary")}) from None
