"""The convolution of two vectors."""

from typing import Literal

from ..dtypes import COMPLEX, promote
from ..errors import ShapeError
from ..layout import Layout
from ..trace import Value
from .complex_parts import joined, parts
from .creation import filled, iota
from .elementwise import astype, where, widened
from .movement import concat, expand_dims, flip, reshape
from .products import matmul
from .reductions import sum
from .table import op


def _windows(x: Value, length: int, count: int, first: int = 0) -> Value:
    _, (stride,), offset = x.layout
    return x.view(Layout((count, length), (stride, stride), offset + first * stride))


def _opening(x: Value, taps: Value, count: int) -> Value:
    """The last `count` results for which the taps begin before x. A tap that meets nothing adds nothing, even inf."""
    k = taps.size
    padded = concat(filled(x, 0, (count,)), x.sliced(0, slice(k - 1)))
    meets = expand_dims(iota(x.trace, size=count), axis=1) + iota(x.trace, size=k) >= count
    products = widened(_windows(padded, k, count)) * widened(taps)
    return astype(sum(where(meets, products, False), axis=1, dtype=products.dtype), dtype=x.dtype)


def _convolved(x: Value, v: Value, mode: str) -> Value:
    k, taps = v.size, flip(v).dense()
    middle = matmul(_windows(x, k, x.size - k + 1), taps)
    before, after = {"valid": (0, 0), "same": (k // 2, (k - 1) // 2), "full": (k - 1, k - 1)}[mode]
    return concat(_opening(x, taps, before), middle, flip(_opening(flip(x), v, after))) if before else middle


@op
def convolve(a: Value, v: Value, *, mode: Literal["full", "same", "valid"] = "full") -> Value:
    """The discrete convolution: wherever the vectors overlap, as long as the longer, or where they overlap fully."""
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(f"needs two vectors that are not empty, not shapes {a.shape} and {v.shape}")
    dtype = promote(a.dtype, v.dtype)
    a, v = (reshape(astype(x, dtype=dtype), shape=(-1,)) for x in ((a, v) if a.size >= v.size else (v, a)))
    if dtype not in COMPLEX:
        return _convolved(a, v, mode)
    # A library would copy the windows.
    rr, ri, ir, ii = [_convolved(x.dense(), y, mode) for x in parts(a) for y in parts(v)]
    return joined(rr - ii, ri + ir)
