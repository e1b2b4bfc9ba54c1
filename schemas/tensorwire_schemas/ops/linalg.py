"""Matrix products."""

import math

from ..dtypes import BOOL, FLOAT32, promote
from ..errors import ShapeError
from ..layout import broadcast_shapes
from ..trace import Value
from .creation import filled
from .elementwise import astype
from .movement import broadcast_to, expand_dims, reshape
from .table import op


@op
def matmul(x1: Value, x2: Value) -> Value:
    """x1 @ x2. Leading dimensions broadcast, and a vector stands for a row on the left or a column on the right."""
    if not x1.ndim or not x2.ndim:
        raise ShapeError(f"needs at least one dimension on each side, not shapes {x1.shape} and {x2.shape}")
    dtype = promote(x1.dtype, x2.dtype)
    a = astype(x1 if x1.ndim > 1 else expand_dims(x1, axis=0), dtype=dtype)
    b = astype(x2 if x2.ndim > 1 else expand_dims(x2, axis=1), dtype=dtype)
    if dtype == BOOL:
        a, b = astype(a, dtype=FLOAT32), astype(b, dtype=FLOAT32)
    (m, k), (inner, n) = a.shape[-2:], b.shape[-2:]
    if k != inner:
        raise ShapeError(f"shapes {x1.shape} and {x2.shape} do not align: {k} != {inner}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if k == 0:
        product = filled(a, 0, (*batch, m, n))
    elif k == 1:
        product = a * b + 0  # a sum starts from 0, which -0.0 does not change
    elif b.ndim == 2:
        rows = reshape(a, shape=(math.prod(batch) * m, k))
        product = a.trace.emit("matmul", (rows, b), a.dtype, (rows.shape[0], n))
    else:
        operands = broadcast_to(a, shape=(*batch, m, k)), broadcast_to(b, shape=(*batch, k, n))
        product = a.trace.emit("matmul", operands, a.dtype, (*batch, m, n))
    return reshape(astype(product, dtype=dtype), shape=batch + (m,) * (x1.ndim > 1) + (n,) * (x2.ndim > 1))
