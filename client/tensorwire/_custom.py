"""The three forms of a custom op: a kernel, the name of an installed op, and a callable that runs in the client."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import ArgumentError, DTypeError, KernelError, ShapeError, quoted

from . import _kernels, _record
from ._erased import ErasedTensor
from .ssa import Kernel

if TYPE_CHECKING:
    from ._array import LazyBuffer

CustomOp: TypeAlias = "Kernel | _kernels.Launch | str | Callable[..., object]"


def run(
    op: CustomOp,
    operands: Sequence[LazyBuffer],
    target: int,
    call: Callable[[Any, list[Array]], object],
    reads_target: bool = True,
) -> LazyBuffer:
    """The new value of one operand. `call` applies a callable to the downloaded operands."""
    device, old = _record.common_device(operands), operands[target]
    if isinstance(op, _kernels.KernelFunction):
        raise KernelError(f"say how to launch the kernel: {op.__name__}[grid_dim, block_dim]")
    if isinstance(op, _kernels.Launch):
        op = op.kernel(*[ErasedTensor.of_tensor_mut(x) if i == target else x for i, x in enumerate(operands)])
    if isinstance(op, Kernel):
        if op.written != [target]:
            raise KernelError(f"the kernel must store to global {target} and no other, but stores to {op.written}")
        return _record.apply("kernel", operands, op.params())
    if isinstance(op, str):
        result = _record.apply(op, operands if reads_target else operands[:target], None, device)
        if result.dtype != old.dtype:
            raise DTypeError(f"{op} gives {result.dtype}, not {old.dtype}")
        if result.size != old.size:
            raise ShapeError(f"{op} gives shape {result.shape}, not {old.shape}")
        return result.reshape(old.shape)
    if not (callable(op) or hasattr(op, "fwd")):
        raise ArgumentError(f"{quoted(op)} is not a kernel, the name of an op or a callable")
    arrays = device._link.run(lambda tape: [_record.position(tape, x) for x in operands], True)
    for i, array in enumerate(arrays):
        array.flags.writeable = i == target
    call(op, arrays)
    return _record.upload(arrays[target], None, device)
