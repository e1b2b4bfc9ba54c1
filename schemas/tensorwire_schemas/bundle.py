"""Bundles: several typed tensors in one allocation."""

from collections.abc import Iterable
from typing import NamedTuple

from .buffer import Spec
from .dtypes import DType
from .layout import Layout, Shape


class OutputView(NamedTuple):
    """One slot of a bundle. Its layout's offset counts from the start of the slot."""

    byte_offset: int
    len_elements: int
    dtype: DType
    shape: Shape
    layout: Layout
    name: str | None = None

    @property
    def end(self) -> int:
        """The first byte after it."""
        return self.byte_offset + self.len_elements * self.dtype.itemsize

    @property
    def in_bundle(self) -> Layout:
        """The layout, counted from the start of the bundle in elements of the slot's dtype."""
        return self.layout._replace(offset=self.layout.offset + self.byte_offset // self.dtype.itemsize)


def pack(specs: Iterable[Spec], names: Iterable[str | None] = ()) -> tuple[OutputView, ...]:
    """Row-major slots in order, each aligned to its own item size."""
    slots: list[OutputView] = []
    labels = iter(names)
    for dtype, shape in specs:
        start, layout = slots[-1].end if slots else 0, Layout.contiguous(shape)
        slots.append(OutputView(start + -start % dtype.itemsize, layout.size, dtype, shape, layout, next(labels, None)))
    return tuple(slots)
