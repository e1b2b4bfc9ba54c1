"""The array type."""

import array
import math
from collections.abc import Callable, Coroutine, Generator, Iterator
from numbers import Number
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import SIGNED, UNSIGNED, Array, DType
from tensorwire_schemas.enums import MemoryOrder
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError, quoted
from tensorwire_schemas.layout import Layout, Shape

from . import _elementwise, _host, _indexing, _manipulation, _methods, _moving, _printing, _reading, _record, _ug
from . import _numpy_methods as _like
from ._arguments import Axes
from ._complex import imag, real
from ._dispatch import array_function, store
from ._tracers import TRACING, tracing_tape
from ._ufuncs import array_ufunc
from ._watching import unwatched

if TYPE_CHECKING:
    from ._device import Device

Operand: TypeAlias = "LazyBuffer | ArrayLike"

_API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"
_GIVE_ARRAYS = frozenset({"value", "full", "copy", "astype", "where", "update", "custom_ip"})
_OPERANDS = (int, float, complex, list, tuple, np.ndarray, np.generic, Number, range, memoryview, array.array)


def _is_operand(other: object) -> bool:
    """Types with their own way with ufuncs go first. Leaving out any other array would make `==` quietly False."""
    return isinstance(other, _OPERANDS) or (hasattr(other, "__array__") and not hasattr(other, "__array_ufunc__"))


def _binary(op: str, reflected: bool = False) -> Callable[["LazyBuffer", Operand], "LazyBuffer"]:
    def operator(self: "LazyBuffer", other: Operand) -> "LazyBuffer":
        if type(other) not in (LazyBuffer, float, int) and not _is_operand(other):
            return NotImplemented  # type: ignore[no-any-return]
        return _record.apply(op, (other, self) if reflected else (self, other))

    return operator


def _power(self: "LazyBuffer", other: Operand) -> "LazyBuffer":
    if type(other) is not LazyBuffer and not _is_operand(other):
        return NotImplemented  # type: ignore[no-any-return]
    return _elementwise.pow(self, other)


def _in_place(
    compute: Callable[["LazyBuffer", Operand], "LazyBuffer"],
) -> Callable[["LazyBuffer", Operand], "LazyBuffer"]:
    def operator(self: "LazyBuffer", other: Operand) -> "LazyBuffer":
        result = compute(self, other)
        if result is NotImplemented or self._is_scalar():
            return result
        if result._spec != self._spec:
            if result.shape != self.shape:
                raise ShapeError(f"cannot write a result of shape {result.shape} in place of shape {self.shape}")
            return store(self, result)
        _record.write(self, result)
        return self

    return operator


class LazyBuffer:
    """An array on a server's device, with NumPy's semantics.

    Operations are recorded, and run when a value is read; their shape and dtype are known at once.
    Slices, transposes and reshapes are views, and writes go through them.
    """

    __slots__ = ("__weakref__", "_cell", "_frozen", "_id", "_layout", "_spec")
    _id: int

    __array_ufunc__, __array_function__ = array_ufunc, array_function
    __array_priority__ = 100.0  # above NumPy's matrices and masked arrays, which would download it

    def __init__(self, cell: "_record.Cell", spec: Spec, layout: Layout | None = None, frozen: bool = False) -> None:
        """Not for users: arrays come from `asarray` and the other functions."""
        self._cell = cell
        self._spec = spec
        self._layout = layout
        self._frozen = frozen

    def _is_scalar(self) -> bool:
        """Whether NumPy would have given a scalar, which cannot change, in place of this 0-d array."""
        return not self._spec.shape and self._layout is None and self._cell.origin not in _GIVE_ARRAYS

    @property
    def shape(self) -> Shape:
        """The size of each axis. It is known without asking the server."""
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        """The type of its elements, as a NumPy dtype."""
        return self._spec.dtype

    @property
    def device(self) -> "Device":
        """The connection whose server holds it."""
        return self._cell.device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._spec.shape)

    @property
    def nbytes(self) -> int:
        """Bytes in its elements."""
        return self.size * self.dtype.itemsize

    @property
    def itemsize(self) -> int:
        """Bytes in one element."""
        return self.dtype.itemsize

    @property
    def strides(self) -> Shape:
        """In bytes, as in NumPy. Those of `layout()` count elements."""
        return tuple([stride * self.itemsize for stride in self.layout().strides])

    @property
    def T(self) -> "LazyBuffer":
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> "LazyBuffer":
        """A view with the last two axes swapped."""
        return _manipulation.matrix_transpose(self)

    @property
    def real(self) -> "LazyBuffer":
        """A view of the real parts."""
        return real(self)

    @real.setter
    def real(self, values: Operand) -> None:
        real(self)[...] = values

    @property
    def imag(self) -> "LazyBuffer":
        """A view of the imaginary parts."""
        return imag(self)

    @imag.setter
    def imag(self, values: Operand) -> None:
        imag(self)[...] = values

    @property
    def flat(self) -> "_methods.Flat":
        """Its elements in row-major order, to index, write and iterate over."""
        return _methods.Flat(self)

    @flat.setter
    def flat(self, values: Operand) -> None:
        self.flat[...] = values

    def layout(self) -> Layout:
        """Where its elements lie in the storage that it shares with its views."""
        return self._layout or Layout.contiguous(self._spec.shape)

    def numpy(self) -> Array:
        """Computes the array and downloads a copy, in one round trip."""
        return self._cell.device._link.run(lambda tape: (_record.position(tape, self),), True)[0]

    def realize(self) -> "LazyBuffer":
        """Computes the array and keeps it on the device. Returns it when that is done."""
        realize(self)
        return self

    def numpy_async(self) -> Coroutine[Any, Any, Array]:
        """`numpy`, to await. It takes the value that the array has at this call. `await x` is short for it."""
        return _reading.start([self], "numpy_async", True, lambda arrays: arrays[0])

    def __await__(self) -> Generator[Any, None, Array]:
        return self.numpy_async().__await__()

    def realize_async(self) -> Coroutine[Any, Any, "LazyBuffer"]:
        """`realize`, to await."""
        return _reading.start([self], "realize_async", False, lambda _: self)

    def tolist(self) -> Any:
        """Downloads it as nested lists of Python numbers."""
        return self.numpy().tolist()

    __array__, __dlpack__, __dlpack_device__ = _host.to_numpy, _host.to_dlpack, _host.dlpack_device
    __repr__, __str__ = _printing.represent, _printing.to_text
    to_device, __reduce__ = _moving.to_device, _moving.pickled

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        import tensorwire

        if api_version is not None and api_version not in _API_VERSIONS:
            raise ArgumentError(f"{quoted(api_version)} is not among the Array API's versions {_API_VERSIONS}")
        return tensorwire

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype not in SIGNED | UNSIGNED:
            raise DTypeError(f"only a 0-d integer array can be an index, not {self.dtype} {self.shape}")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("a 0-d array has no length, and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator["LazyBuffer"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool((self == value).any())

    def __format__(self, spec: str) -> str:
        with unwatched():
            return format(self.item(), spec) if spec else str(self)

    def __deepcopy__(self, memo: object) -> "LazyBuffer":
        return self.copy()

    def __copy__(self) -> "LazyBuffer":
        return self.copy()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __divmod__(self, other: Operand) -> tuple["LazyBuffer", "LazyBuffer"]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple["LazyBuffer", "LazyBuffer"]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def order(self) -> MemoryOrder:
        """Column-major if its elements lie densely in that order and not by row; else row-major."""
        by_column = not self.layout().is_contiguous() and self.T.layout().is_contiguous()
        return MemoryOrder.ColumnMajor if by_column else MemoryOrder.RowMajor

    def swapaxes(self, axis1: int, axis2: int) -> "LazyBuffer":
        """A view with those two axes swapped."""
        return _manipulation.swapaxes(self, axis1, axis2)

    def squeeze(self, axis: Axes | None = None) -> "LazyBuffer":
        """A view without the given axes of size 1, or without any."""
        return _manipulation.squeeze(self, axis)

    def __getitem__(self, key: Any) -> "LazyBuffer":
        return _indexing.read(self, key)

    def __setitem__(self, key: Any, values: Operand) -> None:
        _indexing.write(self, key, values)

    astype, reshape, ravel, flatten = _methods.astype, _methods.reshape, _methods.ravel, _methods.flatten
    transpose, view, fill, sort = _methods.transpose, _methods.view, _methods.fill, _methods.sort
    tobytes, conj, conjugate, clip = _methods.tobytes, _methods.conj, _methods.conj, _methods.clip
    item, put, partition, argpartition = _methods.item, _methods.put, _methods.partition, _like.argpartition

    sum, prod, mean, var, std = _like.sum, _like.prod, _like.mean, _like.var, _like.std
    max, min, argmax, argmin = _like.max, _like.min, _like.argmax, _like.argmin
    any, all, cumsum, cumprod = _like.any, _like.all, _like.cumsum, _like.cumprod
    take, repeat, round, dot = _like.take, _like.repeat, _like.round, _like.dot
    argsort, searchsorted, nonzero = _like.argsort, _like.searchsorted, _methods.nonzero
    trace, diagonal = _like.trace, _like.diagonal

    copy = _ug.Copy()
    """An array that later writes to this one do not reach. `LazyBuffer.copy(data, shape, device)` uploads, as in ug."""
    cst, from_slice, alloc_uninit = staticmethod(_ug.cst), staticmethod(_ug.from_slice), staticmethod(_ug.alloc_uninit)
    cat, custom, ssa = staticmethod(_ug.cat), staticmethod(_ug.custom), staticmethod(_ug.ssa)
    id, op, in_place_op, realized, clone = _ug.id, _ug.op, _ug.in_place_op, _ug.realized, _ug.clone
    data, data_vec, maybe_allocate_uninit = _ug.data, _ug.data_vec, _ug.maybe_allocate_uninit
    dims, rank, elem_count = _ug.dims, _ug.rank, _ug.elem_count
    dims0, dims1, dims2, dims3, dims4 = _ug.dims0, _ug.dims1, _ug.dims2, _ug.dims3, _ug.dims4
    unary, cast, binary, reduce = _ug.unary, _ug.cast, _ug.binary, _ug.reduce
    matmul, matmul_t, matmul_ = _ug.matmul, _ug.matmul_t, _ug.matmul_
    split_dim, merge_dims, unsqueeze, broadcast = _ug.split_dim, _ug.merge_dims, _ug.unsqueeze, _ug.broadcast
    narrow, get_on_dim, get = _ug.narrow, _ug.get_on_dim, _ug.get
    set, set_l, custom_ip = _ug.set, _ug.set_l, _ug.custom_ip

    __neg__, __pos__ = _elementwise.negative, _elementwise.positive
    __abs__, __invert__ = _elementwise.abs, _elementwise.bitwise_invert

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", True)
    __pow__, __rpow__ = _power, _binary("pow", True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", True)
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _binary("bitwise_left_shift", True)
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _binary("bitwise_right_shift", True)

    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    __iadd__, __isub__, __imul__ = _in_place(__add__), _in_place(__sub__), _in_place(__mul__)
    __itruediv__, __ifloordiv__, __imod__ = (
        _in_place(__truediv__),
        _in_place(__floordiv__),
        _in_place(__mod__),
    )
    __ipow__, __imatmul__ = _in_place(__pow__), _in_place(__matmul__)
    __iand__, __ior__, __ixor__ = _in_place(__and__), _in_place(__or__), _in_place(__xor__)
    __ilshift__, __irshift__ = _in_place(__lshift__), _in_place(__rshift__)


def realize(*arrays: LazyBuffer) -> None:
    """Computes the arrays and keeps them on the device. Returns when that is done, or raises their error."""
    if not all(type(x) is LazyBuffer for x in arrays):
        raise DTypeError("realize takes LazyBuffers; for a list of them, call realize(*arrays)")
    if TRACING and tracing_tape():
        return  # a program's values are computed when it is called
    for device in dict.fromkeys([x._cell.device for x in arrays]):
        cells = [x._cell for x in arrays if x._cell.device is device]
        device._link.run(lambda tape: [tape.value(cell.handle) for cell in cells], False)  # noqa: B023
