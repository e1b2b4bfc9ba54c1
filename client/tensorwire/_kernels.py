"""Custom kernels, written as Python functions. They are traced here, and travel as instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import FLOAT64, DType, as_dtype
from tensorwire_schemas.errors import KernelError
from tensorwire_schemas.ops import bundles, creation, custom, elementwise
from tensorwire_schemas.ssa import instructions as ssa
from tensorwire_schemas.trace import SCALARS, Trace, Value, scalar_kind

from . import _array, _record, _storage
from ._arguments import Axes, integer, integers
from ._erased import IO, ErasedTensor, Memory
from ._lines import LEFT_EARLY, Listing
from ._thread import Thread
from ._tracers import TRACING, all_concrete
from .ssa import Kernel

if TYPE_CHECKING:
    from ._storage import Storage


class Output(NamedTuple):
    """Stands among a kernel's operands for a new array, which starts as zeros and which the call returns."""

    shape: Axes
    dtype: DTypeLike
    n: int = 1
    """The width of its lines."""


class _Parameter(NamedTuple):
    dtype: DType
    n: int = 0
    """0 for a number."""
    io: IO = IO.ReadOnly
    weak: bool = False


def _describe(operand: Any) -> _Parameter:
    if isinstance(operand, ErasedTensor):
        return _Parameter(operand.dtype, operand.vector_size(), operand.io)
    if isinstance(operand, Output):
        return _Parameter(as_dtype(operand.dtype), integer(operand.n), IO.ReadWrite)
    if isinstance(operand, np.generic):
        return _Parameter(as_dtype(operand.dtype))
    if isinstance(operand, int | float):
        # An int stays int64, as nothing can tell here whether it fits a narrower dtype.
        return _Parameter(SCALARS[scalar_kind(operand)], weak=isinstance(operand, float))
    if isinstance(operand, Value) and operand.weak:
        return _Parameter(operand.dtype, weak=operand.dtype == FLOAT64)
    return _describe(ErasedTensor.of_tensor(operand))


def _backing(operand: Any) -> Any:
    if isinstance(operand, Output | int | float | np.generic):
        return operand
    return (operand if isinstance(operand, ErasedTensor) else ErasedTensor.of_tensor(operand))._backing


class KernelFunction:
    """See `kernel`."""

    __name__: str

    def __init__(self, function: Callable[..., None]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._traced = functools.lru_cache(256, typed=True)(self._trace)

    def __getitem__(self, launch: tuple[int, int]) -> Launch:
        """The kernel with that many blocks, and threads in each."""
        if not isinstance(launch, tuple) or len(launch) != 2:
            self()
        return Launch(self, integer(launch[0]), integer(launch[1]))

    def __call__(self, *operands: object, **constants: object) -> None:
        raise KernelError(f"say how to launch the kernel: {self.__name__}[grid_dim, block_dim](...)")

    def _trace(self, block_dim: int, parameters: Sequence[_Parameter], text: str, /, **constants: Any) -> Kernel:
        """`text` only keeps constants that are equal but differ, such as 0.0 and -0.0, apart in the cache."""
        listing = Listing()
        lines = [listing.emit(ssa.DefineGlobal(i, parameter.dtype)) for i, parameter in enumerate(parameters)]
        arguments = [
            ErasedTensor(Memory(listing, line, dtype), n, io)
            if n
            else listing.scalar(ssa.Load(line, ssa.Const(0), dtype), dtype, weak)
            for line, (dtype, n, io, weak) in zip(lines, parameters)
        ]
        if self._function(Thread(listing, block_dim), *arguments, **constants) is not None:
            raise KernelError(f"{self.__name__} returns a value; a kernel writes its results to its operands")
        if listing.open:
            raise KernelError(LEFT_EARLY)
        return Kernel(listing.instrs)


class Launch(NamedTuple):
    """A kernel function with its numbers of blocks and threads."""

    function: KernelFunction
    grid_dim: int
    block_dim: int

    def kernel(self, *operands: Any, **constants: Any) -> Kernel:
        """The instructions that a call with these arguments would send."""
        constants = {name: all_concrete(value) for name, value in constants.items()} if TRACING else constants
        if strays := [name for name, value in constants.items() if not isinstance(value, Hashable)]:
            raise KernelError(f"the constant {strays[0]} must be hashable; for a list, pass a tuple")
        traced = self.function._traced(self.block_dim, tuple(map(_describe, operands)), repr(constants), **constants)
        return traced.with_launch(self.grid_dim, self.block_dim)

    def __call__(self, *operands: Any, **constants: Any) -> Any:
        """Records the launch. Returns nothing, the array for the one `Output`, or a tuple for several."""
        results = self._run(operands, constants)[1]
        outputs = [results[i] for i, operand in enumerate(operands) if isinstance(operand, Output)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def bundled(self, *operands: Any, **constants: Any) -> Storage:
        """The same, but returns a Storage, with a slot for each operand that is written if there are several."""
        result = self._run(operands, constants)[0]
        if result is None:
            raise KernelError("an installed op has no Storage; return the outputs as a tuple")
        return _storage.Storage._of(*result)

    def _run(self, operands: Sequence[Any], constants: dict[str, Any]) -> tuple[Any, list[Any]]:
        """The op's result and slots, and each operand's new value."""
        kernel = self.kernel(*operands, **constants)
        values = [*map(_backing, operands)]
        if trace := next((x.trace for x in values if isinstance(x, Value)), None):
            return None, _in_op(trace, kernel, values)
        device = _record.common_device(values)
        values = [
            ErasedTensor.of_view(device.zeros(x.shape, x.dtype), x.n)._backing if isinstance(x, Output) else x
            for x in values
        ]
        targets = {i: values[i] for i in kernel.written if not isinstance(operands[i], Output)}
        _require_apart(targets)
        result, slots = _record.apply_bundled("kernel", values, kernel.params(), device)
        for place, i in enumerate(kernel.written):
            values[i] = result if len(kernel.written) == 1 else _record.slot(result, (slots or ())[place])
        for i, target in targets.items():
            _record.write(target, values[i])
        return (result, slots if len(kernel.written) > 1 else None), values


def _in_op(trace: Trace, kernel: Kernel, operands: list[Any]) -> list[Value]:
    """A launch inside an installed op, whose operands are the server's values."""
    if not all(isinstance(operands[i], Output) for i in kernel.written):
        raise KernelError("an op's inputs cannot change, so inside one a kernel may write only to an Output")
    values = []
    for x in operands:
        if isinstance(x, Output):
            x = creation.full(trace.lift(0), shape=integers(x.shape), dtype=as_dtype(x.dtype))
        elif isinstance(x, np.generic):
            x = elementwise.astype(trace.lift(x.item()), dtype=as_dtype(x.dtype))
        values.append(trace.lift(x))
    value = custom.kernel(*values, **kernel.params())
    for place, i in enumerate(kernel.written):
        values[i] = bundles.slot(value, index=place) if len(kernel.written) > 1 else value
    return values


def _require_apart(targets: dict[int, _array.LazyBuffer]) -> None:
    """Each is written back whole, so one could undo another."""
    spans: list[tuple[int, object, int, int]] = []
    for i, x in targets.items():
        low, high = (end * x.dtype.itemsize for end in x.layout().span())
        for other, cell, start, stop in spans:
            if cell is x._cell and low < stop and start < high:
                raise KernelError(f"operands {other} and {i} are both written, and may overlap; pass them as one")
        spans.append((i, x._cell, low, high))


def kernel(function: Callable[..., None]) -> KernelFunction:
    """Makes a kernel of `function(k, *operands, **constants)`, to be called as `f[grid_dim, block_dim](...)`.

    `k` is a `Thread`. An array is read-only with lines of width 1, unless it is wrapped in an `ErasedTensor`. A
    positional number may change from call to call; a keyword argument is a constant of the compiled code.
    """
    return KernelFunction(function)
