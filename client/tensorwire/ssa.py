"""Kernels as lists of ug's instructions. Most people want `tensorwire.kernel`, which writes these for them."""

from collections.abc import Sequence
from typing import Any

from tensorwire_schemas.dtypes import DType
from tensorwire_schemas.errors import KernelError, quoted
from tensorwire_schemas.ssa.instructions import (
    Assign,
    Barrier,
    Binary,
    Compare,
    Const,
    DefineAcc,
    DefineGlobal,
    DefineLocal,
    EndIf,
    EndRange,
    If,
    Instr,
    LaunchConfig,
    Length,
    Load,
    Range,
    ReduceLocal,
    Select,
    Special,
    Store,
    Unary,
    encode,
)  # fmt: skip
from tensorwire_schemas.ssa.verify import verify

from ._arguments import integer

__all__ = [
    "Assign", "Barrier", "Binary", "Compare", "Const", "DefineAcc", "DefineGlobal", "DefineLocal", "EndIf", "EndRange",
    "If", "Instr", "Kernel", "LaunchConfig", "Length", "Load", "Range", "ReduceLocal", "Select", "Special", "Store",
    "Unary",
]  # fmt: skip


class Kernel:
    """Instructions, and how many threads run them. It is verified when it is made, and again by the server."""

    __slots__ = ("_encoded", "args", "instrs", "launch_config", "written")

    def __init__(self, instrs: Sequence[Instr], launch_config: LaunchConfig = LaunchConfig()) -> None:  # noqa: B008
        self.instrs = tuple(instrs)
        if strays := [instr for instr in self.instrs if not isinstance(instr, Instr)]:
            raise KernelError(f"{quoted(strays[0])} is not an instruction")
        self._encoded = encode(self.instrs)
        program = verify(self._encoded)
        self.args: list[DType] = [program.dtypes[line] for line in program.globals]
        """The dtype of each global."""
        self.written = program.written
        """The globals that it stores to."""
        self.launch_config = LaunchConfig(*map(integer, launch_config))

    @classmethod
    def from_instrs(cls, instrs: Sequence[Instr]) -> "Kernel":
        """A kernel of one thread."""
        return cls(instrs)

    def with_launch(self, grid_dim: int, block_dim: int = 1) -> "Kernel":
        """The same instructions, for another number of blocks and of threads in each."""
        other = object.__new__(Kernel)
        other.instrs, other.args, other.written, other._encoded = self.instrs, self.args, self.written, self._encoded
        other.launch_config = LaunchConfig(integer(grid_dim), integer(block_dim))
        return other

    def params(self) -> dict[str, Any]:
        """The params of the `kernel` op, as a REST graph takes them."""
        return {"instrs": self._encoded, "grid_dim": self.launch_config[0], "block_dim": self.launch_config[1]}
