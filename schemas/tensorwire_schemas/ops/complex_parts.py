"""Complex values as pairs of floats. Kernels have no complex numbers, but they can compute on the parts."""

from collections.abc import Callable

from ..dtypes import COMPLEX, COMPLEX64, COMPLEX128, FLOAT32, PARTS
from ..layout import Layout, broadcast_shapes
from ..trace import Value


def part_layout(layout: Layout, index: int) -> Layout:
    """Where the real (0) or imaginary (1) parts of a complex layout lie, counted in floats."""
    return Layout(layout.shape, tuple([2 * stride for stride in layout.strides]), 2 * layout.offset + index)


def parts(z: Value) -> tuple[Value, Value]:
    """Views of the real and the imaginary parts."""
    assert z.dtype in COMPLEX
    dtype = PARTS[z.dtype]
    if z.size == 0:
        nothing = z.trace.new("empty", (), dtype, z.shape)
        return nothing, nothing
    if z.op == "view" and len(z.inputs) > 1:  # an offset that comes with the request counts complex elements
        z = z.dense()
    return z.view(part_layout(z.layout, 0), dtype), z.view(part_layout(z.layout, 1), dtype)


def joined(real: Value, imag: Value) -> Value:
    """real + i * imag, for parts that are both float32 or both float64. They are broadcast."""
    layout = Layout.contiguous(broadcast_shapes(real.shape, imag.shape))
    pairs = real.trace.new("empty", (), real.dtype, (2 * layout.size,))
    for index, part in enumerate((real, imag) if layout.size else ()):
        pairs = real.trace.emit("update", (pairs, part), pairs.dtype, pairs.shape, part_layout(layout, index))
    return pairs.view(layout, COMPLEX64 if real.dtype == FLOAT32 else COMPLEX128)


def partwise(function: Callable[[Value], Value], z: Value) -> Value:
    """Applies an elementwise function to all the parts, which it gets as one vector: real, imaginary, real, ..."""
    if z.size == 0:
        return z
    floats = function(z.memory().view(Layout.contiguous((2 * z.size,)), PARTS[z.dtype]))
    return floats.memory().view(Layout.contiguous(z.shape), z.dtype)
