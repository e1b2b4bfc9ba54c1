"""Matrix products."""

import math
from typing import NamedTuple

from ..dtypes import BOOL, FLOAT32, promote
from ..errors import ShapeError
from ..layout import Shape, broadcast_shapes
from ..limits import MAX_RANK
from ..trace import Value
from .creation import filled
from .elementwise import astype
from .movement import broadcast_to, expand_dims, reshape, squeeze
from .table import op


class Contraction(NamedTuple):
    """The params of the `matmul` primitive, in which each side of a matrix may be several axes.

    Its operands are (*batch, *rows, *inner) and (*batch, *inner, *columns), and its result (*batch, *rows, *columns).
    """

    rows: int = 1
    inner: int = 1

    def matrices(self, a: Shape, b: Shape) -> tuple[Shape, Shape]:
        """The operands' shapes with one axis for each side."""
        batch = len(a) - self.rows - self.inner
        m, k, n = (math.prod(dims) for dims in (a[batch : -self.inner], a[-self.inner :], b[batch + self.inner :]))
        return (*a[:batch], m, k), (*a[:batch], k, n)


def spread(a: Value, b: Value, contraction: Contraction) -> tuple[Value, ...]:
    """The operands as views that broadcast to (*batch, *rows, *columns, *inner)."""
    rows, inner = contraction
    batch = a.ndim - rows - inner
    columns = range(batch + inner, b.ndim)
    turned = b.layout.permute((*range(batch), *columns, *range(batch, batch + inner)))
    return (
        a.view(a.layout.expand(range(batch + rows, batch + rows + len(columns)))),
        b.view(turned.expand(range(batch, batch + rows))),
    )


def contracted(a: Value, b: Value, contraction: Contraction) -> Value:
    """The `matmul` primitive, unchecked, for operands of one dtype."""
    rows, inner = contraction
    shape, depth = a.shape[:-inner] + b.shape[a.ndim - rows :], math.prod(a.shape[-inner:])
    if a.dtype == BOOL:
        return astype(contracted(astype(a, dtype=FLOAT32), astype(b, dtype=FLOAT32), contraction), dtype=BOOL)
    if depth == 0:
        return filled(a, 0, shape)
    if depth == 1:
        left, right = (squeeze(x, axis=tuple(range(-inner, 0))) for x in spread(a, b, contraction))
        return left * right + 0  # a sum starts from 0, which -0.0 does not change
    return a.trace.emit("matmul", (a, b), a.dtype, shape, contraction)


@op
def matmul(x1: Value, x2: Value) -> Value:
    """x1 @ x2. Leading dimensions broadcast, and a vector stands for a row on the left or a column on the right."""
    if not x1.ndim or not x2.ndim:
        raise ShapeError(f"needs at least one dimension on each side, not shapes {x1.shape} and {x2.shape}")
    dtype = promote(x1.dtype, x2.dtype)
    a = astype(x1 if x1.ndim > 1 else expand_dims(x1, axis=0), dtype=dtype)
    b = astype(x2 if x2.ndim > 1 else expand_dims(x2, axis=1), dtype=dtype)
    (m, k), (inner, n) = a.shape[-2:], b.shape[-2:]
    if k != inner:
        raise ShapeError(f"shapes {x1.shape} and {x2.shape} do not align: {k} != {inner}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.ndim == 2:
        rows = a if a.ndim < MAX_RANK else reshape(a, shape=(math.prod(batch) * m, k))
        product = contracted(rows, b, Contraction(rows.ndim - 1))
    else:
        product = contracted(
            broadcast_to(a, shape=(*batch, m, k)), broadcast_to(b, shape=(*batch, k, n)), Contraction()
        )
    return reshape(product, shape=batch + (m,) * (x1.ndim > 1) + (n,) * (x2.ndim > 1))
