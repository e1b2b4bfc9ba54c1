"""An array as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from . import _record
from ._tracers import tracing_tape

if TYPE_CHECKING:
    from ._array import LazyBuffer

_PRINTED = 1000


def represent(x: LazyBuffer) -> str:
    """Shows the elements of a small array, and downloads nothing of a large one."""
    if x.size > _PRINTED or type(x._cell) is not _record.Cell or tracing_tape() or x.device._link.ended:
        return f"LazyBuffer(shape={x.shape}, dtype={x.dtype})"
    return f"LazyBuffer({np.array2string(x.numpy(), separator=', ', prefix='LazyBuffer(')}, dtype={x.dtype})"
