"""Chooses how each matrix product is computed: as a reduction, by a generated kernel, or by BLAS."""

import math

from tensorwire_schemas.dtypes import COMPLEX, FLOAT32, FLOAT64, NARROW, DType
from tensorwire_schemas.layout import Layout, Shape, merge_axes
from tensorwire_schemas.ops.elementwise import widened
from tensorwire_schemas.ops.movement import reshape, written
from tensorwire_schemas.ops.pieces import part, pieces
from tensorwire_schemas.ops.products import Contraction, spread
from tensorwire_schemas.trace import Value

from ..backends.base import Target, blas_order
from .reductions import LARGE, reduction
from .tiling import MAX_DEPTH, MAX_LENGTH


def rewrite_matmul(value: Value, target: Target) -> Value:
    """The newest primitive, which computes the same."""
    trace, (a, b), contraction = value.trace, value.inputs, value.params
    (m, k), (_, n) = (shape[-2:] for shape in contraction.matrices(a.shape, b.shape))
    wide = FLOAT32 if value.dtype in NARROW else value.dtype
    axes = tuple(range(value.ndim, value.ndim + contraction.inner))
    if wide not in COMPLEX and (
        min(m, n) == 1 or wide not in (FLOAT32, FLOAT64) or max(m, n) >= 1 << 31 or k > MAX_LENGTH
    ):
        # A product with a vector is bound by memory, and gains from fusion.
        result = reduction(value.shape, tuple(map(widened, spread(a, b, contraction))), "dot", axes, target)
    elif wide not in COMPLEX and _suits_registers(value, target):
        operands = spread(a, b, contraction)
        if not any(read_in_place(x, axes, wide) for x in operands):
            operands = spread(_widened_once(a), _widened_once(b), contraction)
        if not any(read_in_place(x, axes, wide) for x in operands):
            operands = spread(widened(a).dense(), b, contraction)
        result = trace.new("product", operands, wide, value.shape, ("dot", axes))
    else:
        result = _by_library(value, target)
    return result if result.dtype == value.dtype else trace.new("cast", (result,), value.dtype, value.shape)


def read_in_place(operand: Value, axes: Shape, dtype: DType) -> bool:
    """Whether a `product` can take this operand's elements straight from memory, with one stride along the depth."""
    shape, strides, _ = operand.layout
    return operand.dtype == dtype and len(merge_axes([shape[i] for i in axes], [[strides[i] for i in axes]])) == 1


def _suits_registers(value: Value, target: Target) -> bool:
    """BLAS is left with a large product in which neither operand lies along the depth."""
    (a, b), contraction = value.inputs, value.params
    depth = [dim for dim in a.shape[-contraction.inner :] if dim > 1]
    if target.registers is None or math.prod(depth[1:]) > MAX_DEPTH:
        return False
    along = 1 in (x.layout.strides[-1] for x in spread(a, b, contraction))
    return along or contraction.inner > 1 or math.prod(depth) * value.size < 256 * LARGE or depth[0] <= 64


def _by_library(value: Value, target: Target) -> Value:
    """Where the columns must be copied, as a convolution's windows are, it takes a bounded block at a time."""
    trace, (a, b), contraction = value.trace, value.inputs, value.params
    left, right = contraction.matrices(a.shape, b.shape)
    a, count = _for_blas(reshape(a, shape=left), target), b.ndim - len(left) + 2 - contraction.inner

    def product(columns: Value) -> Value:
        matrices = _for_blas(reshape(columns, shape=(*right[:-1], -1)), target)
        shape = value.shape[: value.ndim - count] + columns.shape[b.ndim - count :]
        return trace.new("matmul", (a, matrices), a.dtype, shape, Contraction())

    unit = math.prod(right[:-1]) * a.dtype.itemsize
    blocks = [] if b.layout.reshape(right) else [*pieces(b.shape[b.ndim - count :], unit)]
    if len(blocks) <= 1:
        return product(b)
    result = trace.new("empty", (), a.dtype, value.shape)
    for block in blocks:
        columns = b.view(part(b.layout, range(b.ndim - count, b.ndim), block))
        result = written(result, product(columns), part(result.layout, range(value.ndim - count, value.ndim), block))
    return result


def _for_blas(x: Value, target: Target) -> Value:
    if x.dtype in COMPLEX:
        return x
    x = x if x.dtype in target.gemm_dtypes else _widened_once(x)
    return x if blas_order(x.layout) else _repeated(_unrepeated(x).dense(), x)


def _unrepeated(x: Value) -> Value:
    """A batch of matrices without the repeats that broadcasting made."""
    shape, strides, offset = x.layout
    batch = tuple([dim if stride else 1 for dim, stride in zip(shape[:-2], strides)])
    return x.view(Layout(batch + shape[-2:], strides, offset))


def _repeated(dense: Value, like: Value) -> Value:
    return dense.view(dense.layout.broadcast(like.shape))


def _widened_once(x: Value) -> Value:
    """Windows overlap, so for them it is the base that is widened."""
    if x.dtype not in NARROW:
        return x
    if _unrepeated(x).size > x.base.size and x.base.dtype == x.dtype:
        return x.trace.emit("view", (widened(x.base), *x.inputs[1:]), FLOAT32, x.shape, x.layout)
    return _repeated(widened(_unrepeated(x)), x)
