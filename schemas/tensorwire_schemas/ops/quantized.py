"""GGML's block formats. A quantized tensor is uint8, and its last axis holds whole blocks of 32 elements.

q8_0    34 bytes: a float16 scale d, then 32 int8 values q. An element is d * q.
q4_0    18 bytes: d, then 16 bytes. Their low halves are elements 0 to 15, their high halves the rest, each
        d * (q - 8).
"""

import math
from typing import Literal

from ..dtypes import FLOAT16, FLOAT32, FLOATS, INT8, INT32, UINT8, DType, DTypeName
from ..errors import DTypeError, ShapeError
from ..layout import Layout, Shape
from ..trace import Value
from .candle import round_away
from .creation import iota
from .elementwise import abs, astype, bitwise_right_shift, equal, minimum, where, widened
from .indexing import gathered
from .movement import expand_dims, matrix_transpose, reshape, written
from .pieces import part, pieces, tap
from .products import matmul
from .reductions import argmax, max, sum
from .table import op

Format = Literal["q8_0", "q4_0"]

BLOCK = 32
BLOCK_BYTES: dict[str, int] = {"q8_0": 34, "q4_0": 18}
_FUSED_ROWS = 4


def decoded_shape(x: Value, format: Format) -> Shape:
    if x.dtype != UINT8:
        raise DTypeError(f"a quantized tensor is uint8, not {x.dtype}")
    if not x.ndim or x.shape[-1] % BLOCK_BYTES[format]:
        raise ShapeError(f"the last axis of {x.shape} is not whole {format} blocks of {BLOCK_BYTES[format]} bytes")
    return (*x.shape[:-1], x.shape[-1] // BLOCK_BYTES[format] * BLOCK)


def _places(blocks: int, format: Format) -> tuple[Layout, Layout]:
    """Where the scales lie, counted in float16, and the values, counted in bytes."""
    size = BLOCK_BYTES[format]
    return Layout((blocks, 1), (size // 2, 0)), Layout((blocks, size - 2), (size, 1), 2)


def _fields(x: Value, format: Format) -> tuple[Value, Value]:
    """Views of each block's scale and values."""
    memory, (scales, values) = x.memory(), _places(x.size // BLOCK_BYTES[format], format)
    return memory.view(scales, FLOAT16), memory.view(values, INT8 if format == "q8_0" else UINT8)


def _decode(scales: Value, values: Value, format: Format) -> Value:
    """float32 of shape (..., halves, elements of a half), in which a q8_0 block is one half."""
    scales, values = expand_dims(scales, axis=-2), astype(expand_dims(values, axis=-2), dtype=INT32)
    if format == "q4_0":
        shifts = astype(reshape(iota(values.trace, size=2), shape=(2, 1)) * 4, dtype=INT32)
        values = (bitwise_right_shift(values, shifts) & 15) - 8
    return astype(values, dtype=FLOAT32) * widened(scales)


def _floating(dtype: DType) -> DType:
    if dtype not in FLOATS:
        raise DTypeError(f"needs a floating-point dtype, not {dtype}")
    return dtype


@op
def dequantize(x: Value, *, format: Format, dtype: DTypeName = FLOAT32) -> Value:
    """The elements of a quantized tensor."""
    shape = decoded_shape(x, format)
    return reshape(astype(_decode(*_fields(x, format), format), dtype=_floating(dtype)), shape=shape)


@op
def quantize(x: Value, *, format: Format) -> Value:
    """Encodes the last axis, whose size is a multiple of 32, into the bytes that GGML would give."""
    _floating(x.dtype)
    if not x.ndim or x.shape[-1] % BLOCK:
        raise ShapeError(f"the last axis of {x.shape} is not a multiple of {BLOCK}")
    count = x.size // BLOCK
    blocks = astype(reshape(x, shape=(count, BLOCK)), dtype=FLOAT32)
    if format == "q8_0":
        scales = max(abs(blocks), axis=1, keepdims=True) / 127
    else:
        scales = gathered(blocks, argmax(abs(blocks), axis=1, keepdims=True), 1) / -8
    scaled = blocks * where(equal(scales, 0), 0, 1 / scales)
    if format == "q8_0":
        values = astype(round_away(scaled), dtype=INT8)
    else:
        halves = reshape(minimum(astype(scaled + 8.5, dtype=UINT8), x.trace.lift(15)), shape=(count, 2, BLOCK // 2))
        values = tap(halves, (1,), (0,)) + tap(halves, (1,), (1,)) * 16
    result = x.trace.new("empty", (), UINT8, (*x.shape[:-1], x.shape[-1] // BLOCK * BLOCK_BYTES[format]))
    for field, layout in zip((astype(scales, dtype=FLOAT16), values), _places(count, format)):
        result = written(result, field, layout)
    return result


@op
def quantized_matmul(x: Value, weight: Value, *, format: Format) -> Value:
    """x @ dequantize(weight).T, for a weight with a row for each output. It decodes a bounded part at a time."""
    shape = decoded_shape(weight, format)
    if len(shape) != 2 or x.shape[-1:] != shape[1:]:
        raise ShapeError(f"shape {x.shape} does not end in the length of a row of the weight, which holds {shape}")
    _floating(x.dtype)
    (n, k), m = shape, math.prod(x.shape[:-1])
    rows = reshape(widened(x), shape=(m, k))
    scales, values = (reshape(field, shape=(n, k // BLOCK, field.shape[1])) for field in _fields(weight, format))
    if m <= _FUSED_ROWS:
        decoded = _decode(scales, values, format)
        terms = reshape(rows, shape=(m, 1, *decoded.shape[1:])) * decoded
        # Summing over the blocks first keeps each block's elements in one vector.
        partial = x.trace.emit("reduce", (terms,), terms.dtype, (m, n, terms.shape[-1]), ("add", (2, 3)))
        result = sum(partial if k > BLOCK else terms, axis=-1 if k > BLOCK else (2, 3, 4))
    else:
        result = x.trace.new("empty", (), rows.dtype, (m, n))
        for block in pieces((n,), 4 * (k + m)):
            fields = (field.view(part(field.layout, (0,), block)) for field in (scales, values))
            decoded = _decode(next(fields), next(fields), format)
            product = matmul(rows, matrix_transpose(reshape(decoded, shape=(decoded.shape[0], k))))
            result = written(result, product, part(Layout.contiguous((m, n)), (1,), block))
    return reshape(astype(result, dtype=x.dtype), shape=(*x.shape[:-1], n))
