"""Sums of products: einsum, and the functions that are special cases of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import COMPLEX
from tensorwire_schemas.errors import ArgumentError, ShapeError, quoted
from tensorwire_schemas.layout import Layout, normalize_axes, normalize_axis
from tensorwire_schemas.ops.einsum import LETTERS, arranged, parse

from . import _record
from ._arguments import Axes, dtype_name, integer, integers
from ._manipulation import expand_dims, flip, moveaxis, read_only, reshape, stack, together

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


def conjugated(x: LazyBuffer) -> LazyBuffer:
    return _record.apply("conj", (x,)) if x.dtype in COMPLEX else x


def _subscripts(sublist: Sequence[Any]) -> str:
    if not isinstance(sublist, list | tuple | range):
        raise ArgumentError(f"einsum: expected a list of labels after each operand, not {quoted(sublist)}")
    if not all(label is Ellipsis or 0 <= integer(label) < len(LETTERS) for label in sublist):
        raise ArgumentError(f"einsum: labels go from 0 to {len(LETTERS) - 1}, not {quoted(sublist)}")
    return "".join(["..." if label is Ellipsis else LETTERS[label] for label in sublist])


def einsum(*operands: Any, dtype: DTypeLike | None = None, optimize: object = True) -> LazyBuffer:
    """`einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`. With nothing to sum, it gives a view.

    The order of contraction is always optimized, whatever `optimize` says.
    """
    if len(operands) < 2:
        raise ArgumentError("einsum: needs subscripts and at least one operand")
    if isinstance(operands[0], str):
        subscripts, inputs = operands[0], together(operands[1:])
    else:
        subscripts, inputs = ",".join(map(_subscripts, operands[1::2])), together(operands[:-1:2])
        subscripts += f"->{_subscripts(operands[-1])}" if len(operands) % 2 else ""
    if dtype is not None:
        inputs = [_record.apply("astype", (x,), {"dtype": dtype_name(dtype)}) for x in inputs]
    if len(inputs) == 1:
        (term,), output, _ = parse(subscripts, [inputs[0].shape])
        if output and set(term) == set(output):
            return _record.view(inputs[0], arranged(inputs[0].layout(), term, output))
    return _record.apply("einsum", inputs, {"subscripts": subscripts})


def tensordot(x1: Operand, x2: Operand, /, axes: int | Sequence[Axes] = 2) -> LazyBuffer:
    """Sums products over the last `axes` axes of x1 and the first of x2, or over two lists of axes."""
    a, b = together((x1, x2))
    if not isinstance(axes, Sequence) and not getattr(axes, "shape", ()):
        if not 0 <= (count := integer(axes)) <= min(a.ndim, b.ndim):
            raise ShapeError(f"tensordot: cannot sum over {count} axes of shapes {a.shape} and {b.shape}")
        axes = range(-count, 0), range(count)
    if len(pair := [*map(integers, axes)]) != 2:  # type: ignore[arg-type]
        raise ArgumentError(f"tensordot: axes must be a count or a pair, not {quoted(axes)}")
    left, right = normalize_axes(pair[0], a.ndim), normalize_axes(pair[1], b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ShapeError(f"axes {left} of shape {a.shape} do not match axes {right} of shape {b.shape}")
    fresh = iter(range(a.ndim, a.ndim + b.ndim))
    labels = [left[right.index(i)] if i in right else next(fresh) for i in range(b.ndim)]
    return einsum(a, range(a.ndim), b, labels)


def dot(a: Operand, b: Operand, /) -> LazyBuffer:
    """Sums products over the last axis of a and the second last of b, or its only one."""
    x, y = together((a, b))
    return tensordot(x, y, (-1, -min(y.ndim, 2)) if x.ndim and y.ndim else 0)


def inner(a: Operand, b: Operand, /) -> LazyBuffer:
    """Sums products over the last axis of both."""
    x, y = together((a, b))
    return tensordot(x, y, (-1, -1) if x.ndim and y.ndim else 0)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> LazyBuffer:
    """The sum of conj(x1) * x2 along an axis. The other axes broadcast."""
    a, b = (moveaxis(x, integer(axis), -1) for x in together((x1, x2)))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: the vectors have {a.shape[-1]} and {b.shape[-1]} elements")
    return einsum("...i,...i", conjugated(a), b)


def vdot(a: Operand, b: Operand, /) -> LazyBuffer:
    """`vecdot` of the flattened arrays."""
    return vecdot(*[reshape(x, -1) for x in together((a, b))])


def outer(a: Operand, b: Operand, /) -> LazyBuffer:
    """The matrix of each element of a times each of b."""
    x, y = (reshape(x, -1) for x in together((a, b)))
    return expand_dims(x, 1) * y


def kron(a: Operand, b: Operand, /) -> LazyBuffer:
    """The Kronecker product: a block for each element of a, which is b times that element."""
    x, y = together((a, b))
    rank = max(x.ndim, y.ndim)
    left, right = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x, y = reshape(x, [n for dim in left for n in (dim, 1)]), reshape(y, [n for dim in right for n in (1, dim)])
    return reshape(x * y, [m * n for m, n in zip(left, right)])


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> LazyBuffer:
    """A read-only view of a diagonal in the plane of two axes, which becomes the last axis."""
    x, offset = moveaxis(x, (axis1, axis2), (-2, -1)), integer(offset)
    corner = x.layout().slice(x.ndim - 1 - (offset < 0), slice(abs(offset), None))
    (*batch, rows, columns), (*strides, down, across), start = corner
    length = min(rows, columns)
    return read_only(x, Layout((*batch, length), (*strides, down + across if length > 1 else 0), start))


def trace(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None) -> LazyBuffer:
    """The sum of a `diagonal`."""
    return diagonal(x, offset, axis1, axis2).sum(-1, dtype)


def cross(
    a: Operand, b: Operand, /, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> LazyBuffer:
    """The cross product of vectors of 3 elements. `axis` stands for those of a, b and the result."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = (moveaxis(each, at, -1) for each, at in zip(together((a, b)), (axisa, axisb)))
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise ShapeError(f"cross: needs vectors of 3 elements, not of {x.shape[-1]} and {y.shape[-1]}")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, normalize_axis(integer(axisc), parts[0].ndim + 1))


def convolve(a: Operand, v: Operand, /, mode: str = "full") -> LazyBuffer:
    """The convolution of two vectors: "full", the "same" length as the longer, or only the "valid" part."""
    return _record.apply("convolve", together((a, v)), {"mode": str(mode)})


def correlate(a: Operand, v: Operand, /, mode: str = "valid") -> LazyBuffer:
    """The sum of a[n + k] * conj(v[n]) for each shift k. The modes are those of `convolve`."""
    x, y = together((a, v))
    if x.size < y.size:  # NumPy then centres mode "same" from the other end
        return flip(convolve(conjugated(y), flip(x), mode))
    return convolve(x, flip(conjugated(y)), mode)
