"""What a back end provides. Everything above this layer is shared by the CPU and the GPU."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from tensorwire_schemas.codec import Sink
from tensorwire_schemas.dtypes import DType
from tensorwire_schemas.kernel import Kernel
from tensorwire_schemas.layout import Layout

from .binaries import Binaries
from .commands import Command, Memory, Region, Runner

__all__ = ["Backend", "Memory", "Registers", "Target", "blas_order"]


class Registers(NamedTuple):
    """A processor's vector registers, and how many threads have a set."""

    nbytes: int
    count: int  # type: ignore[assignment]
    threads: int


class Target(NamedTuple):
    """What the compiler needs to know of a device to shape its work."""

    tasks: int
    """Grid iterations that keep the device busy. A large reduction with fewer is split."""
    chunk: int
    """Elements in one grid iteration of an elementwise kernel."""
    min_lanes: int
    """A large kernel avoids a `lanes` loop shorter than this."""
    column_tile: tuple[int, int]
    """The rows and columns that a reduction down columns takes at a time."""
    transpose_tile: tuple[int, int]
    """The same for an elementwise kernel whose operands disagree on which axis is contiguous."""
    gemm_dtypes: frozenset[DType]
    slice_work: int
    """Element operations that take about 5 ms."""
    thread_work: int
    """Those that one thread of a custom kernel may make: seconds' worth."""
    registers: Registers | None = None
    """If the device has them, matrix products are generated kernels, and kernels keep tiles and rows in scratch."""
    cache_bytes: int = 0
    """If not 0: a result of this size would not stay in the caches, so it is written past them."""


class Backend(Protocol):
    """Work may still be running when a call returns; `synchronize` waits for it. Transfers do not wait for it."""

    name: str
    target: Target
    binaries: Binaries
    """Where `compile` keeps machine code: nowhere, unless this is replaced."""
    xp: Any
    """NumPy, or the module that stands for it on this device."""

    def describe(self) -> dict[str, str]:
        """The hardware, driver and libraries, for people to read."""

    def try_fast_paths(self) -> dict[str, str | None]:
        """Compares each optional path with the plain one, and turns on those that agree. Gives why each is off."""

    def capacity(self) -> int:
        """The bytes that tensors may take unless the operator says otherwise."""

    def attach(self) -> None:
        """Makes the device usable from the calling thread."""

    def allocate(self, nbytes: int) -> Memory:
        """Memory aligned to 64 bytes or more. Raises MemoryError."""

    def wipe(self, memory: Memory) -> None:
        """Makes sure that new memory holds nothing of its earlier uses."""

    def writer(self, memory: Memory, nbytes: int) -> Sink:
        """Takes bytes from the host. They are on the device when the last has been given."""

    def reader(self, memory: Memory, nbytes: int) -> Iterator[memoryview]:
        """Gives bytes to the host. A chunk stays valid while it is held and the memory is unchanged."""

    def array(self, region: Region) -> Any:
        """An `xp` array on the same memory."""

    def render(self, kernel: Kernel) -> str:
        """The source that `compile` compiles."""

    def compile(self, kernel: Kernel) -> object: ...

    def sequence(self, commands: Sequence[Command]) -> Runner:
        """Prepares commands to be run in order, many times."""

    def synchronize(self) -> None: ...


def blas_order(layout: Layout) -> tuple[bool, int] | None:
    """Whether the matrices in the last two axes are stored by column, and their pitch; None if BLAS can't say."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        order = False, down if rows > 1 else columns
    elif (down == 1 or rows == 1) and (across >= rows or columns == 1):
        order = True, across if columns > 1 else rows
    else:
        return None
    return order if order[1] < 1 << 31 and min(layout.strides[:-2], default=0) >= 0 else None
