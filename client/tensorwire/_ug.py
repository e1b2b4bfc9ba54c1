"""The methods that `LazyBuffer` has from ug. Dims may be negative, and dtypes must match: nothing is promoted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from enum import StrEnum
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorwire_schemas.dtypes import FLOAT32, INT32, Array, DType, as_dtype
from tensorwire_schemas.enums import BinaryOp, ReduceOp, UnaryOp
from tensorwire_schemas.errors import ArgumentError, DTypeError, IndexingError, ShapeError, quoted
from tensorwire_schemas.layout import Layout, Shape, normalize_axis
from tensorwire_schemas.ops import OPS

from . import _array, _custom, _device, _manipulation, _methods, _record, _storage
from ._arguments import Axes, checked_layout, host_array, integer, integers, member
from ._tracers import example, is_traced, step

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._custom import CustomOp
    from ._device import Device
    from ._storage import Storage
    from .ssa import Kernel

_ids = itertools.count(1)


class Op(StrEnum):
    """The kind of operation that gave an array its present value."""

    Value, Const, Unary, Binary, MatMul, Reduce = "value", "const", "unary", "binary", "matmul", "reduce"
    Layout, Reshape, Custom, CustomIp, Ssa, Set = "layout", "reshape", "custom", "custom_ip", "ssa", "set"


_KINDS = {kind.value: kind for kind in Op} | {"full": Op.Const, "iota": Op.Const, "eye": Op.Const, "update": Op.Set}
_KINDS |= {"kernel": Op.Ssa, "concat": Op.Set, "stack": Op.Set, "reduce_op": Op.Reduce}
_MODULES = {"reductions": Op.Reduce, "movement": Op.Reshape}


def _natural(data: Any, array: Array) -> DType:
    """Python's numbers are int32 and float32, as a bare literal is to ug."""
    defaults = {"i": INT32, "f": FLOAT32}
    return as_dtype(array.dtype if hasattr(data, "dtype") else defaults.get(array.dtype.kind, array.dtype))


def _on(device: Device | None) -> Device:
    return device or _device.default_device()


def cst(c: complex | np.generic, shape: Axes, device: Device | None = None) -> LazyBuffer:
    """A constant. A Python int is int32 and a float is float32; a NumPy scalar keeps its dtype."""
    return _on(device).filled(shape, c, _natural(c, host_array(c)))


def _upload(data: ArrayLike, shape: Axes, device: Device | None = None) -> LazyBuffer:
    """Uploads row-major data. A list of Python ints is int32, and one of floats float32."""
    array = host_array(data)
    dtype = _natural(data, array)
    return _on(device).make_tensor(host_array(data, dtype).reshape(-1), shape, dtype=dtype)


class Copy:
    """`LazyBuffer.copy(data, shape, device)` uploads, as in ug. `x.copy()` is NumPy's: later writes do not reach it."""

    def __get__(self, x: LazyBuffer | None, owner: type) -> Callable[..., LazyBuffer]:
        return _upload if x is None else MethodType(_methods.copy, x)


def from_slice(slice: Storage, shape: Axes) -> LazyBuffer:
    """A row-major view of a whole Storage."""
    if not isinstance(slice, _storage.Storage):
        raise DTypeError(f"expected a Storage, not {quoted(slice)}; LazyBuffer.copy uploads host data")
    layout = Layout.contiguous(integers(shape))
    if layout.size != slice.elem_count():
        raise ShapeError(f"shape {layout.shape} needs {layout.size} elements, but the Storage has {slice.elem_count()}")
    return slice.array(layout)


def alloc_uninit(dtype: DTypeLike, shape: Axes, device: Device | None = None) -> LazyBuffer:
    """An array that has no memory yet. It reads as zeros, never as someone's old data."""
    result = _on(device).zeros(shape, dtype)
    result._cell.origin = "alloc_uninit"
    return result


def maybe_allocate_uninit(x: LazyBuffer, /) -> None:
    """Gives it memory, unless it has some."""
    if not realized(x):
        x.realize()


def id(x: LazyBuffer, /) -> int:
    """A number from 1 that no other array of this process has."""
    if not hasattr(x, "_id"):
        x._id = next(_ids)
    return x._id


def op(x: LazyBuffer, /) -> Op:
    """What gave it its present value. An op that ug lacks is Unary or Binary by its operands, or else Custom."""
    origin, layout = x._cell.origin, x._layout
    if layout is not None and origin not in ("update", "custom_ip"):
        return Op.Reshape if layout.is_contiguous() and x.size == math.prod(x._cell.spec.shape) else Op.Layout
    if origin in _KINDS or origin not in OPS:
        return _KINDS.get(origin, {"alloc_uninit": Op.Value, "element": Op.Layout}.get(origin, Op.Custom))
    module = OPS[origin].function.__module__.partition(".ops.")[2].partition(".")[0]
    by_operands = {1: Op.Unary, 2: Op.Binary} if module in ("elementwise", "candle") else {}
    return _MODULES.get(module) or by_operands.get(OPS[origin].max_inputs, Op.Custom)


def in_place_op(x: LazyBuffer, /) -> bool:
    """Whether its present value came from a write."""
    return x._cell.origin in ("update", "custom_ip")


def realized(x: LazyBuffer, /) -> bool:
    """Whether its value was uploaded, or has been sent to be computed."""
    cell = x._cell
    return cell.origin == "value" or cell.handle not in cell.device._link.tape.made


def clone(x: LazyBuffer, /) -> LazyBuffer:
    """The same array, as in ug. For one that is independent of it, use `copy`."""
    return x


def data(x: LazyBuffer, /) -> Storage | None:
    """Its elements as a Storage, or None if it is not realized."""
    return _storage.Storage(x) if realized(x) else None


def data_vec(x: LazyBuffer, /, dtype: DTypeLike | None = None) -> Array:
    """Downloads a flat, row-major copy. `dtype` must be the array's."""
    if dtype is not None and as_dtype(dtype) != x.dtype:
        raise DTypeError(f"the array is {x.dtype}, not {as_dtype(dtype)}")
    return x.numpy().reshape(-1)


def dims(x: LazyBuffer, /) -> Shape:
    """The shape."""
    return x.shape


def rank(x: LazyBuffer, /) -> int:
    """The number of dimensions."""
    return x.ndim


def elem_count(x: LazyBuffer, /) -> int:
    """The number of elements."""
    return x.size


def _of_rank(x: LazyBuffer, rank: int) -> Shape:
    if x.ndim != rank:
        raise ShapeError(f"expected {rank} dimensions, not shape {x.shape}")
    return x.shape


def dims0(x: LazyBuffer, /) -> None:
    """Raises unless it has no dimensions."""
    _of_rank(x, 0)


def dims1(x: LazyBuffer, /) -> int:
    """The length of a vector."""
    return _of_rank(x, 1)[0]


def dims2(x: LazyBuffer, /) -> Shape:
    """The shape, which must have two dimensions."""
    return _of_rank(x, 2)


def dims3(x: LazyBuffer, /) -> Shape:
    """The shape, which must have three dimensions."""
    return _of_rank(x, 3)


def dims4(x: LazyBuffer, /) -> Shape:
    """The shape, which must have four dimensions."""
    return _of_rank(x, 4)


def unary(x: LazyBuffer, /, op: UnaryOp | str, dtype: DTypeLike | None = None) -> LazyBuffer:
    """A function of each element; or with "cast" and a dtype, a conversion."""
    if (op == "cast") != (dtype is not None):
        raise ArgumentError('"cast" needs a dtype, and no other op takes one')
    return _record.apply("unary_impl", (x,), {"op": member(UnaryOp, op)}) if dtype is None else cast(x, dtype)


def cast(x: LazyBuffer, /, dtype: DTypeLike) -> LazyBuffer:
    """`astype`, or the array itself if it has that dtype."""
    return x.astype(as_dtype(dtype), copy=False)


def binary(x: LazyBuffer, /, op: BinaryOp | str, rhs: LazyBuffer) -> LazyBuffer:
    """A function of two arrays of one dtype, which broadcast. Integer `div` and `mod` truncate, as in C."""
    return _record.apply("binary_impl", (x, rhs), {"op": member(BinaryOp, op)})


def reduce(x: LazyBuffer, /, op: ReduceOp | str, dim: int) -> LazyBuffer:
    """A reduction in the array's dtype, which leaves the dim with size 1."""
    return _record.apply("reduce_op", (x,), {"op": member(ReduceOp, op), "axis": integer(dim)})


def same_dtype(x: LazyBuffer, other: LazyBuffer, op: str) -> None:
    if strays := [each for each in (x, other) if type(each) is not _array.LazyBuffer]:
        raise DTypeError(f"{op}: expected a LazyBuffer, not {quoted(strays[0])}")
    if x.dtype != other.dtype:
        raise DTypeError(f"{op}: the operands are {x.dtype} and {other.dtype}; convert one")


def matmul(x: LazyBuffer, /, rhs: LazyBuffer) -> LazyBuffer:
    """x @ rhs on matrices of one dtype. Batches of equal count pair up in order, in x's shape; others broadcast."""
    same_dtype(x, rhs, "matmul")
    if min(x.ndim, rhs.ndim) < 2:
        raise ShapeError(f"matmul: needs two dimensions or more on each side, not shapes {x.shape} and {rhs.shape}")
    if math.prod(x.shape[:-2]) == math.prod(rhs.shape[:-2]):
        rhs = rhs.reshape(x.shape[:-2] + rhs.shape[-2:])
    return x @ rhs


def matmul_t(x: LazyBuffer, /, rhs: LazyBuffer) -> LazyBuffer:
    """`matmul` with a right side of shape (..., n, k)."""
    same_dtype(x, rhs, "matmul")
    return matmul(x, rhs.mT if rhs.ndim > 1 else rhs)


def matmul_(x: LazyBuffer, /, rhs: LazyBuffer, transpose: bool) -> LazyBuffer:
    """`matmul_t` or `matmul`."""
    return matmul_t(x, rhs) if transpose else matmul(x, rhs)


def split_dim(x: LazyBuffer, /, dim: int, a: int, b: int) -> LazyBuffer:
    """A view with one dim as two, of sizes a and b."""
    dim, a, b = normalize_axis(integer(dim), x.ndim), integer(a), integer(b)
    if min(a, b) < 0 or a * b != x.shape[dim]:
        raise ShapeError(f"cannot split a dim of size {x.shape[dim]} into {a} and {b}")
    return x.reshape(*x.shape[:dim], a, b, *x.shape[dim + 1 :])


def merge_dims(x: LazyBuffer, /, dim: int) -> LazyBuffer:
    """Joins a dim with the next."""
    dim = normalize_axis(integer(dim), x.ndim)
    return x.reshape((*x.shape[:dim], x.shape[dim] * x.shape[normalize_axis(dim + 1, x.ndim)], *x.shape[dim + 2 :]))


def unsqueeze(x: LazyBuffer, /, dim: int) -> LazyBuffer:
    """A view with a new dim of size 1. -1 appends it."""
    return _manipulation.expand_dims(x, integer(dim))


def broadcast(x: LazyBuffer, /, shape: Axes) -> LazyBuffer:
    """A read-only view that repeats it to fill a shape."""
    return _manipulation.broadcast_to(x, shape)


def narrow(x: LazyBuffer, /, dim: int, offset: int, length: int) -> LazyBuffer:
    """A view of `length` indices of a dim, from `offset`. Writes go through it."""
    dim, first, length = normalize_axis(integer(dim), x.ndim), integer(example(offset)), integer(length)
    if min(first, length) < 0 or first + length > x.shape[dim]:
        raise IndexingError(f"{length} indices from {first} do not lie in a dim of size {x.shape[dim]}")
    if is_traced(offset):
        start = step("within", offset, 0, x.shape[dim] - length)
        return x[(*[slice(None)] * dim, slice(start, start + length))]
    return x if length == x.shape[dim] else _record.view(x, x.layout().slice(dim, slice(first, first + length)))


def get_on_dim(x: LazyBuffer, /, dim: int, i: int) -> LazyBuffer:
    """A view of one index of a dim, without that dim."""
    return narrow(x, dim, i, 1).squeeze(dim)


def get(x: LazyBuffer, /, i: int) -> LazyBuffer:
    """A view of one index of the first dim."""
    return get_on_dim(x, 0, i)


def cat(args: Sequence[LazyBuffer], dim: int) -> LazyBuffer:
    """Joins arrays of one dtype along a dim. A lone array is returned as it is."""
    if not len(args):
        raise ArgumentError("cat needs at least one array")
    for other in args:
        same_dtype(args[0], other, "cat")
    normalize_axis(integer(dim), args[0].ndim)
    return args[0] if len(args) == 1 else _manipulation.concat(args, dim)


def set(x: LazyBuffer, /, values: LazyBuffer) -> LazyBuffer:
    """Writes values of the same shape and dtype, now, and returns the array."""
    same_dtype(x, values, "set")
    if values.shape != x.shape:
        raise ShapeError(f"set: the array has shape {x.shape}, but the values {values.shape}")
    _record.write(x, values)
    return x


def set_l(x: LazyBuffer, /, values: LazyBuffer, dst_layout: Layout) -> LazyBuffer:
    """Writes values at the layout's positions among the array's row-major elements, and returns the array."""
    same_dtype(x, values, "set_l")
    storage = _storage.Storage(x)
    layout = checked_layout(dst_layout, x.size)
    if layout.size != values.size:
        raise ShapeError(f"set_l: the layout has {layout.size} positions, but there are {values.size} values")
    target = storage.array(layout)
    _record.write(target, values.reshape(layout.shape))
    if target._cell is not x._cell:
        _record.write(x, storage.array(Layout.contiguous(x.shape)))
    return x


def custom(
    f: CustomOp, args: Sequence[LazyBuffer], shape: Axes, dtype: DTypeLike, device: Device | None = None
) -> LazyBuffer:
    """A new array, which starts as zeros, written by a kernel, an installed op or a callable.

    A kernel has the args and then the result as its operands. An installed op, given by name, takes the args and gives
    the result. A callable runs in this process, on a list of flat NumPy arrays: the args, and then the result.
    """
    device = _record.common_device(args, device)
    out = device.zeros(shape, dtype)
    result = _custom.run(
        f, [*args, out], len(args), lambda function, arrays: function([a.reshape(-1) for a in arrays]), False
    )
    result = result.copy()
    result._cell.origin = "custom"
    return result


def ssa(
    kernel: Kernel, args: Sequence[LazyBuffer], shape: Axes, dtype: DTypeLike, device: Device | None = None
) -> LazyBuffer:
    """A new array, which starts as zeros, written by a kernel whose globals are the args and then that array."""
    result = custom(kernel, args, shape, dtype, device)
    result._cell.origin = "ssa"
    return result


def custom_ip(x: LazyBuffer, /, f: CustomOp, args: Sequence[LazyBuffer] = ()) -> LazyBuffer:
    """`custom` in place: the array follows the args, for an installed op too. Returns the array."""
    result = _custom.run(f, [*args, x], len(args), lambda function, arrays: function([a.reshape(-1) for a in arrays]))
    _record.write(x, result, "custom_ip")
    return x
