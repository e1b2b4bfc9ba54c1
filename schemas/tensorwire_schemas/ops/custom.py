"""Custom kernels."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ..dtypes import NAMES
from ..errors import IndexingError, KernelError, LimitError, TensorwireError
from ..layout import Layout
from ..limits import MAX_BLOCK_DIM, MAX_CARRIED_BYTES, MAX_GRID_DIM, MAX_KERNEL_WEIGHT
from ..ssa.instructions import DefineLocal
from ..ssa.verify import Program, verify
from ..trace import Value
from .bundles import bundle
from .elementwise import astype
from .table import op


class KernelLaunch(NamedTuple):
    """The params of the `kernel` primitive. Its operands, after the base, are the globals that it only reads."""

    program: Program
    grid_dim: int
    block_dim: int
    lengths: tuple[int, ...]
    """Of each global."""
    starts: tuple[int, ...]
    """The byte in the base at which each written global starts."""

    def error(self, kind: int, found: int) -> TensorwireError:
        """There is a kind of fault for each global, then for each local, then one for loops."""
        program, count = self.program, len(self.lengths)
        if kind < count:
            return IndexingError(
                f"offset {found} is out of bounds for operand {kind}, of {self.lengths[kind]} elements"
            )
        if kind == count + len(program.locals):
            return LimitError(
                f"a loop of {found % (1 << 64):,} turns, with the loops around it, would run too long for one launch"
            )
        local = program.instrs[program.locals[kind - count]]
        assert isinstance(local, DefineLocal)
        return IndexingError(f"offset {found} is out of bounds for a shared array of {local.size} elements")


@op
def kernel(
    *operands: Value,
    instrs: Annotated[list[list[Any]], Field(max_length=MAX_KERNEL_WEIGHT, fail_fast=True)],
    grid_dim: int = 1,
    block_dim: int = 1,
) -> Value:
    """Runs a custom kernel with the operands, flattened, as its globals.

    It gives the new value of the operand that the kernel stores to, or a bundle if there are several.
    """
    if not (0 <= grid_dim <= MAX_GRID_DIM and 0 < block_dim <= MAX_BLOCK_DIM):
        raise LimitError(
            f"a launch has up to {MAX_GRID_DIM} blocks of 1 to {MAX_BLOCK_DIM} threads, not {grid_dim} of {block_dim}"
        )
    program = verify(instrs)
    if program.carried_bytes() * block_dim > MAX_CARRIED_BYTES:
        raise LimitError(f"a block keeps over {MAX_CARRIED_BYTES} bytes across barriers; give it fewer threads")
    if len(operands) != len(program.globals):
        raise KernelError(f"the kernel has {len(program.globals)} globals, but was given {len(operands)} operands")
    if not program.written:
        raise KernelError("the kernel stores to none of its operands")
    for i, (x, line) in enumerate(zip(operands, program.globals)):
        if x.dtype != program.dtypes[line]:
            raise KernelError(f"operand {i} is {x.dtype}, but the kernel takes {NAMES[program.dtypes[line]]}")
    outputs = [astype(operands[i], dtype=operands[i].dtype) for i in program.written]
    before = outputs[0] if len(outputs) == 1 else bundle(*outputs)
    trace = before.trace
    slots = trace.slots[before] if len(outputs) > 1 else ()
    if not grid_dim or not before.size:
        return before
    base = before.memory()
    read = [x.contiguous() for i, x in enumerate(operands) if i not in program.written]
    starts = tuple([place.byte_offset for place in slots]) or (0,)
    launch = KernelLaunch(program, grid_dim, block_dim, tuple([x.size for x in operands]), starts)
    after = trace.new("kernel", (base, *read), base.dtype, base.shape, launch)
    result = after.view(Layout.contiguous(before.shape), before.dtype)
    if slots:
        trace.slots[result] = slots
    return result
