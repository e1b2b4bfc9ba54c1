"""Storage: candle's ops on a flat device buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INTEGERS, NAMES, Array, as_dtype
from tensorwire_schemas.enums import BinaryOp, CmpOp, ReduceOp, UnaryOp
from tensorwire_schemas.errors import DTypeError, ShapeError, quoted
from tensorwire_schemas.layout import Layout
from tensorwire_schemas.ops.quantized import BLOCK

from . import _custom, _record, _ug
from ._arguments import Axes, checked_layout, exact, integer, integers, member, pair, plain
from ._conv_params import ParamsConv1D, ParamsConv2D, ParamsConvTranspose1D, ParamsConvTranspose2D
from ._storage_buffer import StorageBuffer

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._custom import CustomOp


class Storage(StorageBuffer):
    """A flat, typed buffer on a device. Each op takes a `Layout` that says which elements it sees, in what shape.

    Calls are recorded in order and cost no round trip. Unless it is in place, an op gives a new row-major Storage of
    the same dtype. Operands must agree in dtype and shape: nothing is promoted or broadcast.
    """

    __slots__ = ()

    def _apply(self, name: str, l: Layout, *numbers: Any, **params: Any) -> Storage:
        return Storage(_record.apply(name, (self._plain(l, name), *numbers), params))

    def _other(self, other: Storage, l: Layout, op: str, same_dtype: bool = True) -> LazyBuffer:
        self.same_device(other, op)
        if same_dtype:
            self.same_dtype(other, op)
        return other._plain(l, op)

    def _paired(self, name: str, op: str, rhs: Storage, l: Layout, rhs_l: Layout) -> Storage:
        other = self._other(rhs, rhs_l, op)
        _same_shape(op, self._plain(l, op), other)
        return self._apply(name, l, other, op=op)

    def affine(self, l: Layout, mul: float, add: float) -> Storage:
        """x * mul + add, in the buffer's dtype. Integers need whole numbers."""
        return self._apply("affine", l, exact(mul, self.dtype()), exact(add, self.dtype()))

    def powf(self, l: Layout, e: float) -> Storage:
        """x ** e, for floats."""
        e = exact(e, FLOAT64)
        if self.dtype() in FLOATS and self.dtype().itemsize > 2 and e in (2, 3, -1):
            return Storage(self._plain(l, "powf") ** e)
        return self._apply("powf", l, e)

    def elu(self, l: Layout, alpha: float) -> Storage:
        """x where it is not negative, and alpha * (exp(x) - 1) elsewhere, for floats."""
        return self._apply("elu", l, exact(alpha, FLOAT64))

    def unary_impl(self, op: UnaryOp | str, l: Layout) -> Storage:
        """A function of each element."""
        return self._apply("unary_impl", l, op=member(UnaryOp, op))

    def binary_impl(self, op: BinaryOp | str, rhs: Storage, l: Layout, rhs_l: Layout) -> Storage:
        """A function of each pair of elements. Integers wrap; their `div` truncates, and gives 0 for a zero divisor."""
        return self._paired("binary_impl", member(BinaryOp, op), rhs, l, rhs_l)

    def cmp(self, op: CmpOp | str, rhs: Storage, l: Layout, rhs_l: Layout) -> Storage:
        """Compares each pair of elements, and gives uint8 0 or 1."""
        return self._paired("cmp", member(CmpOp, op), rhs, l, rhs_l)

    def reduce_op(self, op: ReduceOp | str, l: Layout, reduce_dims: Axes) -> Storage:
        """Reduces some dims, in the buffer's dtype. `argmin` and `argmax` take one dim, and give uint32."""
        return self._apply("reduce_op", l, op=member(ReduceOp, op), axis=integers(reduce_dims))

    def to_dtype(self, l: Layout, dtype: DTypeLike) -> Storage:
        """Converts, or decodes. To integers it truncates and saturates, with NaN as 0."""
        x = self._decoded(l, FLOAT32, "to_dtype")
        return Storage(_record.apply("to_dtype", (x,), {"dtype": NAMES[as_dtype(dtype)]}))

    def top_k(self, l: Layout, k: int, d: int = -1, largest: bool = True) -> Storage:
        """A bundle of the k largest or smallest elements along dim d, best first, and their uint32 indexes."""
        params = {"k": integer(k), "axis": integer(d), "largest": bool(largest), "index_dtype": "uint32"}
        return Storage._of(*_record.apply_bundled("top_k", (self._plain(l, "top_k"),), params))

    def where_cond(self, l: Layout, t: Storage, t_l: Layout, f: Storage, f_l: Layout) -> Storage:
        """t where this integer mask is not zero, and f elsewhere."""
        if self.dtype() not in INTEGERS and self.dtype() != BOOL:
            raise DTypeError(f"where_cond: the mask must be integers, not {self.dtype()}")
        yes, no = self._other(t, t_l, "where_cond", False), t._other(f, f_l, "where_cond")
        _same_shape("where_cond", self._plain(l, "where_cond"), yes, no)
        return self._apply("where", l, yes, no)

    def matmul(self, rhs: Storage, bmnk: Sequence[int], l: Layout, rhs_l: Layout) -> Storage:
        """b products of (m, k) and (k, n) matrices. The layouts have those as their last dims."""
        self.same_device(rhs, "matmul")
        dtype = next((side.dtype() for side in (self, rhs) if not side._stype), FLOAT32)
        x, y = self._decoded(l, dtype, "matmul"), rhs._decoded(rhs_l, dtype, "matmul")
        result = _ug.matmul(x, y)
        found = math.prod(result.shape[:-2]), *result.shape[-2:], x.shape[-1]
        if integers(bmnk) != found:
            raise ShapeError(
                f"matmul: shapes {x.shape} and {y.shape} have (b, m, n, k) = {found}, not {integers(bmnk)}"
            )
        (n, k), (*batch, down, across), start = found[2:], checked_layout(rhs_l, 1 << 62).strides, rhs_l.offset
        by_rows = (
            down == 1
            and (across == k or n == 1)
            and not any(batch)
            and found[:2] == (math.prod(x.shape[:-2]), x.shape[-2])
        )
        if rhs._stype and by_rows and k % BLOCK == start % BLOCK == 0:  # as weights lie; the rest is decoded whole
            blocks, format = rhs._blocks("matmul")
            weight = blocks[start // BLOCK : (start + n * k) // BLOCK].reshape(n, -1)
            result = _record.apply("quantized_matmul", (x, weight), {"format": format})
        return Storage(result)

    def _convolve(self, op: str, kind: type[Any], l: Layout, kernel: Storage, kernel_l: Layout, params: Any) -> Storage:
        if type(params) is not kind:
            raise DTypeError(f"{op}: expected {kind.__name__}, not {quoted(params)}")
        x, weight = self._plain(l, op), self._other(kernel, kernel_l, op)
        if (x.shape, weight.shape) != params.shapes():
            raise ShapeError(f"{op}: the params describe shapes {params.shapes()}, not {(x.shape, weight.shape)}")
        result = _record.apply(op, (x, weight), params.op_params())
        if result.shape[1] != params.c_out:
            raise ShapeError(f"{op}: {params.c_out} output channels do not divide into {params.groups} groups")
        return Storage(result)

    def conv1d(self, l: Layout, kernel: Storage, kernel_l: Layout, params: ParamsConv1D) -> Storage:
        """Cross-correlates (b, c_in, l_in) with a kernel (c_out, c_in / groups, k_size)."""
        return self._convolve("conv1d", ParamsConv1D, l, kernel, kernel_l, params)

    def conv2d(self, l: Layout, kernel: Storage, kernel_l: Layout, params: ParamsConv2D) -> Storage:
        """Cross-correlates (b, c_in, i_h, i_w) with a kernel (c_out, c_in / groups, k_h, k_w)."""
        return self._convolve("conv2d", ParamsConv2D, l, kernel, kernel_l, params)

    def conv_transpose1d(self, l: Layout, kernel: Storage, kernel_l: Layout, params: ParamsConvTranspose1D) -> Storage:
        """The transpose of `conv1d`, with a kernel (c_in, c_out / groups, k_size)."""
        return self._convolve("conv_transpose1d", ParamsConvTranspose1D, l, kernel, kernel_l, params)

    def conv_transpose2d(self, l: Layout, kernel: Storage, kernel_l: Layout, params: ParamsConvTranspose2D) -> Storage:
        """The transpose of `conv2d`, with a kernel (c_in, c_out / groups, k_h, k_w)."""
        return self._convolve("conv_transpose2d", ParamsConvTranspose2D, l, kernel, kernel_l, params)

    def avg_pool2d(self, l: Layout, kernel_size: Axes, stride: Axes) -> Storage:
        """The mean of each window of (b, c, h, w), for floats."""
        return self._apply("avg_pool2d", l, kernel_size=pair(kernel_size), stride=pair(stride))

    def max_pool2d(self, l: Layout, kernel_size: Axes, stride: Axes) -> Storage:
        """The largest element of each window of (b, c, h, w)."""
        return self._apply("max_pool2d", l, kernel_size=pair(kernel_size), stride=pair(stride))

    def upsample_nearest1d(self, l: Layout, sz: int) -> Storage:
        """Resizes (b, c, l) by repeating or dropping elements."""
        return self._apply("upsample_nearest1d", l, size=integer(sz))

    def upsample_nearest2d(self, l: Layout, h: int, w: int) -> Storage:
        """Resizes (b, c, h, w) by repeating or dropping elements."""
        return self._apply("upsample_nearest2d", l, size=integers((h, w)))

    def upsample_bilinear2d(
        self, l: Layout, h: int, w: int, align_corners: bool, scale_h: float | None = None, scale_w: float | None = None
    ) -> Storage:
        """Resizes (b, c, h, w) by linear blends, for floats."""
        scales = {name: plain(scale) for name, scale in (("scale_h", scale_h), ("scale_w", scale_w))}
        return self._apply("upsample_bilinear2d", l, size=integers((h, w)), align_corners=bool(align_corners), **scales)

    # The largest value of an index dtype means "none": it reads as 0, and is not written.

    def gather(self, l: Layout, indexes: Storage, indexes_l: Layout, d: int) -> Storage:
        """out[..., i, ...] = self[..., indexes[..., i, ...], ...] along dim d."""
        return self._apply("gather", l, self._other(indexes, indexes_l, "gather", False), axis=integer(d))

    def index_select(self, indexes: Storage, l: Layout, indexes_l: Layout, d: int) -> Storage:
        """The slices of dim d at a vector of indexes."""
        return self._apply("index_select", l, self._other(indexes, indexes_l, "index_select", False), axis=integer(d))

    def _scattered(
        self, op: str, l: Layout, indexes: Storage, indexes_l: Layout, source: Storage, source_l: Layout, d: int
    ) -> LazyBuffer:
        x, places, values = (
            self._plain(l, op),
            self._other(indexes, indexes_l, op, False),
            self._other(source, source_l, op),
        )
        result = _record.apply(op, (x, places, values), {"axis": integer(d)})
        wanted = (
            places.shape if op != "index_add" else (*x.shape[: d % x.ndim], places.size, *x.shape[d % x.ndim + 1 :])
        )
        if values.shape != wanted:
            raise ShapeError(f"{op}: the source needs shape {wanted}, not {values.shape}")
        return result

    def scatter_set(
        self, l: Layout, indexes: Storage, indexes_l: Layout, source: Storage, source_l: Layout, d: int
    ) -> None:
        """In place: self[..., indexes[..., i, ...], ...] = source[..., i, ...]. Of equal indexes, the last wins."""
        _record.write(self.array(l), self._scattered("scatter_set", l, indexes, indexes_l, source, source_l, d))

    def scatter_add(
        self, l: Layout, indexes: Storage, indexes_l: Layout, source: Storage, source_l: Layout, d: int
    ) -> None:
        """In place: self[..., indexes[..., i, ...], ...] += source[..., i, ...]."""
        _record.write(self.array(l), self._scattered("scatter_add", l, indexes, indexes_l, source, source_l, d))

    def index_add(
        self, l: Layout, indexes: Storage, indexes_l: Layout, source: Storage, source_l: Layout, d: int
    ) -> Storage:
        """A copy, with slice j of the source added to slice indexes[j] of dim d."""
        return Storage(self._scattered("index_add", l, indexes, indexes_l, source, source_l, d))

    # Writes

    def const_set(self, v: complex | np.generic, l: Layout) -> None:
        """In place: fills the layout's positions. A NumPy scalar must have the buffer's dtype."""
        if isinstance(v, np.generic) and v.dtype != self.dtype():
            raise DTypeError(f"const_set: the value is {v.dtype}, but the buffer is {self.dtype()}")
        target = self._plain(l, "const_set")
        layout = target.layout()
        once = tuple([dim if stride else min(dim, 1) for dim, stride in zip(layout.shape, layout.strides)])
        _record.write(_record.view(target, layout._replace(shape=once)), exact(v, self.dtype()))

    def _copy(self, op: str, dst: Storage, src_l: Layout, dst_l: Layout) -> None:
        _record.write(self._other(dst, dst_l, op), self._plain(src_l, op))

    def copy_strided_src(self, dst: Storage, dst_offset: int, src_l: Layout) -> None:
        """Writes the layout's elements, row-major, into dst from dst_offset."""
        self._copy("copy_strided_src", dst, src_l, Layout.contiguous(self.array(src_l).shape, dst_offset))

    def copy2d(self, dst: Storage, d1: int, d2: int, src_s: int, dst_s: int, src_o: int, dst_o: int) -> None:
        """dst[dst_o + i * dst_s + j] = self[src_o + i * src_s + j], for i below d1 and j below d2."""
        self._copy("copy2d", dst, Layout((d1, d2), (src_s, 1), src_o), Layout((d1, d2), (dst_s, 1), dst_o))

    def _in_place(self, op: str, c: CustomOp, l: Layout, *others: tuple[Storage, Layout]) -> None:
        operands = [self._plain(l, op), *[self._other(other, layout, op, False) for other, layout in others]]
        _record.write(operands[0], _custom.run(c, operands, 0, _call_on_host), "custom_ip")

    def inplace_op1(self, l: Layout, c: CustomOp) -> None:
        """In place: a kernel, an installed op or a callable changes the layout's elements."""
        self._in_place("inplace_op1", c, l)

    def inplace_op2(self, l1: Layout, t2: Storage, l2: Layout, c: CustomOp) -> None:
        """`inplace_op1`, with a second operand that is only read."""
        self._in_place("inplace_op2", c, l1, (t2, l2))

    def inplace_op3(self, l1: Layout, t2: Storage, l2: Layout, t3: Storage, l3: Layout, c: CustomOp) -> None:
        """`inplace_op1`, with two more operands that are only read."""
        self._in_place("inplace_op3", c, l1, (t2, l2), (t3, l3))


def _call_on_host(c: Any, arrays: list[Array]) -> object:
    if not hasattr(c, "fwd"):
        return c(*arrays)
    return c.fwd(*[item for array in arrays for item in (array.reshape(-1), Layout.contiguous(array.shape))])


def _same_shape(op: str, *arrays: LazyBuffer) -> None:
    if len({array.shape for array in arrays}) > 1:
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ShapeError(f"{op}: the layouts have shapes {shapes}; to broadcast one, use Layout.broadcast")
