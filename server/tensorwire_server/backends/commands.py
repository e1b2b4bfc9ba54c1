"""What a plan asks of a device. Commands are fixed, and take all that differs between runs from a frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorwire_schemas.dtypes import DType
from tensorwire_schemas.layout import Layout, Shape


class Memory(NamedTuple):
    """An allocation, which lives as long as `owner` does."""

    address: int
    capacity: int
    owner: Any


class Region(NamedTuple):
    """A strided tensor in an allocation. The layout's offset counts elements from its start."""

    memory: Memory
    dtype: DType
    layout: Layout

    @property
    def address(self) -> int:
        return self.memory.address + self.layout.offset * self.dtype.itemsize

    def in_bytes(self) -> tuple[int, Shape]:
        """The offset and the strides."""
        size = self.dtype.itemsize
        return self.layout.offset * size, tuple([stride * size for stride in self.layout.strides])


@dataclass(slots=True)
class Frame:
    numbers: list[Any]
    """0, then the run's scalars and addresses."""
    words: bytes
    """The same, as 64 bits each."""
    memories: list[Memory]


class Word(NamedTuple):
    """A kernel's argument: one of the frame's numbers, plus a constant. With slot 0, it is just the constant."""

    slot: int
    constant: int | float


class Place(NamedTuple):
    """A region, less what only a run knows: one of the frame's memories, and the slot of a further offset."""

    root: int
    dtype: DType
    layout: Layout
    moved: int

    def region(self, frame: Frame) -> Region:
        shape, strides, offset = self.layout
        return Region(frame.memories[self.root], self.dtype, Layout(shape, strides, offset + frame.numbers[self.moved]))


class Grid(NamedTuple):
    """The size of one launch."""

    tasks: int
    lanes: int
    """The length of the longest `lanes` loop."""
    work: int
    """Roughly, elements times operations."""


class Launch(NamedTuple):
    kernel: Any
    """What the back end's `compile` gave."""
    grid: Grid
    arguments: list[Word]


class Product(NamedTuple):
    """For `gemm_dtypes`, with equal batch dimensions, and matrices that `blas_order` accepts."""

    a: Place
    b: Place
    out: Place


class Copy(NamedTuple):
    """From one dense region to another."""

    destination: Place
    source: Place


Command = Launch | Product | Copy

Runner = Callable[[Frame], None]
