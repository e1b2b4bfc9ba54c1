"""Running sums and products. Narrow floats accumulate in float32."""

from ..buffer import Spec
from ..dtypes import BOOL, FLOAT32, INT64, NARROW, DType, DTypeName
from ..errors import ArgumentError
from ..layout import normalize_axis
from ..trace import Value
from .creation import filled
from .elementwise import astype
from .library import library
from .movement import concat, reshape
from .reductions import total_dtype
from .table import op


def _scan(routine: str, x: Value, axis: int | None, dtype: DType | None, initial: int | None) -> Value:
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"needs an axis for an array of shape {x.shape}")
    dtype = total_dtype(x, dtype)
    x = x if x.ndim else reshape(astype(x, dtype=x.dtype), shape=(1,))
    axis, wide = normalize_axis(axis or 0, x.ndim), INT64 if dtype == BOOL else FLOAT32 if dtype in NARROW else dtype
    if dtype != total_dtype(x, None) or dtype in NARROW:  # else the routine widens integers as it goes
        x = astype(astype(x, dtype=dtype), dtype=wide)
    x = x.contiguous()
    scratch = x.size * wide.itemsize
    (result,) = library(routine, [x], [Spec(wide, x.shape)], work=24 * x.size, scratch=scratch, axis=axis)
    result = astype(result, dtype=dtype)
    if initial is None:
        return result
    return concat(filled(result, initial, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), result, axis=axis)


@op
def cumulative_sum(
    x: Value, *, axis: int | None = None, dtype: DTypeName | None = None, include_initial: bool = False
) -> Value:
    """The sum of the elements up to and including each one, along an axis. A vector needs none."""
    return _scan("cumulative_sum", x, axis, dtype, 0 if include_initial else None)


@op
def cumulative_prod(
    x: Value, *, axis: int | None = None, dtype: DTypeName | None = None, include_initial: bool = False
) -> Value:
    """The product of the elements up to and including each one, along an axis. A vector needs none."""
    return _scan("cumulative_prod", x, axis, dtype, 1 if include_initial else None)
