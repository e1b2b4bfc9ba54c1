"""Shapes, and strided views of a flat run of elements."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from .errors import AxisError, LimitError, ShapeError
from .limits import MAX_RANK, MAX_TENSOR_BYTES

Shape: TypeAlias = tuple[int, ...]


def checked_size(shape: Shape, itemsize: int) -> int:
    """The number of elements in `shape`, which must be one that a tensor may have."""
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
    if shape and min(shape) < 0:
        raise ShapeError(f"shape {shape} has a negative dimension")
    size = math.prod(shape)
    if (size or math.prod(filter(None, shape))) * itemsize > MAX_TENSOR_BYTES:
        raise LimitError(f"shape {shape} is larger than the limit of {MAX_TENSOR_BYTES} bytes for a tensor")
    return size


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result:
            result = shape
        elif shape and shape != result:
            rank = max(len(result), len(shape))
            pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise ShapeError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
            result = tuple([b if a == 1 else a for a, b in pairs])
    return result


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of bounds for an array of {rank} dimensions")
    return axis % rank


def normalize_axes(axes: int | Sequence[int] | None, rank: int) -> Shape:
    """Distinct, non-negative axes in the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple([normalize_axis(axis, rank) for axis in ((axes,) if isinstance(axes, int) else axes)])
    if len(set(result)) != len(result):
        raise AxisError(f"axes {axes} name an axis twice")
    return result


def resolve_shape(shape: Shape, old: Shape) -> Shape:
    """`shape` with its -1, if any, replaced so that it holds as many elements as `old`."""
    size, result = math.prod(old), shape
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        result = tuple([size // known if dim == -1 else dim for dim in shape])
    if min(result, default=0) < 0 or checked_size(result, 1) != size:
        raise ShapeError(f"cannot reshape an array of shape {old} to {shape}")
    return result


@functools.lru_cache(maxsize=4096)
def row_major(shape: Shape) -> Shape:
    strides, step = [], 1
    for dim in reversed(shape):
        strides.append(step)
        step *= dim
    return tuple(reversed(strides))


class Layout(NamedTuple):
    """Element (i, j, ...) lies at `offset + i * strides[0] + j * strides[1] + ...`, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def contiguous(cls, shape: Sequence[int], offset: int = 0) -> "Layout":
        """The row-major layout."""
        return cls(tuple(shape), row_major(tuple(shape)), offset)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def is_contiguous(self) -> bool:
        """Whether it is row-major, at any offset."""
        dense = row_major(self.shape)
        return (
            self.strides == dense
            or 0 in self.shape
            or all(dim == 1 or a == b for dim, a, b in zip(self.shape, self.strides, dense))
        )

    def span(self) -> tuple[int, int]:
        """The lowest position that it reaches, and one past the highest."""
        low = high = self.offset
        if 0 in self.shape:
            return low, high
        for dim, stride in zip(self.shape, self.strides):
            if stride < 0:
                low += (dim - 1) * stride
            else:
                high += (dim - 1) * stride
        return low, high + 1

    def may_overlap(self) -> bool:
        """False if no two elements share a position. Exact for slices, transposes and broadcasts."""
        reach = 0
        for stride, dim in sorted((abs(s), d) for d, s in zip(self.shape, self.strides) if d > 1):
            if stride <= reach:
                return self.size > 0
            reach += (dim - 1) * stride
        return False

    def permute(self, axes: Sequence[int]) -> "Layout":
        """With the axes in that order."""
        order = normalize_axes(axes, len(self.shape))
        if len(order) != len(self.shape):
            raise AxisError(f"axes {tuple(axes)} do not match an array of {len(self.shape)} dimensions")
        shape, strides = self.shape, self.strides
        return Layout(tuple([shape[i] for i in order]), tuple([strides[i] for i in order]), self.offset)

    def broadcast(self, shape: Shape) -> "Layout":
        """Stretched to that shape, with strides of zero."""
        added = len(shape) - len(self.shape)
        if added < 0 or any(old not in (1, new) for old, new in zip(self.shape, shape[added:])):
            raise ShapeError(f"cannot broadcast shape {self.shape} to {shape}")
        checked_size(shape, 1)
        kept = [s if old == new else 0 for old, new, s in zip(self.shape, shape[added:], self.strides)]
        return Layout(shape, (0,) * added + tuple(kept), self.offset)

    def expand(self, axis: int | Sequence[int]) -> "Layout":
        """Adds dimensions of size 1, at the given places in the result."""
        rank = len(self.shape) + (1 if isinstance(axis, int) else len(axis))
        shape, strides = list(self.shape), list(self.strides)
        for place in sorted(normalize_axes(axis, rank)):
            shape.insert(place, 1)
            strides.insert(place, 0)
        checked_size(tuple(shape), 1)
        return Layout(tuple(shape), tuple(strides), self.offset)

    def squeeze(self, axis: int | Sequence[int] | None) -> "Layout":
        """Drops the given dimensions of size 1, or all of them."""
        units = [i for i, dim in enumerate(self.shape) if dim == 1]
        dropped = units if axis is None else normalize_axes(axis, len(self.shape))
        if not set(dropped) <= set(units):
            raise ShapeError(f"cannot squeeze axis {axis} of shape {self.shape}: its size is not 1")
        kept = [i for i in range(len(self.shape)) if i not in dropped]
        return Layout(tuple([self.shape[i] for i in kept]), tuple([self.strides[i] for i in kept]), self.offset)

    def slice(self, axis: int, part: slice) -> "Layout":
        """The elements that a Python slice picks along one axis."""
        picked, stride = range(self.shape[axis])[part], self.strides[axis]
        count = len(picked)
        return Layout(
            (*self.shape[:axis], count, *self.shape[axis + 1 :]),
            (*self.strides[:axis], stride * picked.step if count > 1 else stride, *self.strides[axis + 1 :]),
            self.offset + (picked.start * stride if count else 0),
        )

    def flip(self, axis: int | Sequence[int] | None) -> "Layout":
        """With those axes reversed, or with None, all."""
        layout = self
        for each in normalize_axes(axis, len(self.shape)):
            layout = layout.slice(each, slice(None, None, -1))
        return layout

    def reshape(self, shape: Shape) -> "Layout | None":
        """The same elements in row-major order under a shape of equal size, if strides can express it."""
        if self.is_contiguous():
            return Layout(shape, row_major(shape), self.offset)
        runs = [(dim, strides[0]) for dim, strides in merge_axes(self.shape, [self.strides])]
        result, left, stride = [], 1, 0
        for dim in reversed(shape):
            if left == 1 and dim > 1:
                left, stride = runs.pop()
            if left % dim:
                return None
            result.append(stride)
            left, stride = left // dim, stride * dim
        return Layout(shape, tuple(reversed(result)), self.offset)


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """Joins neighbouring axes that every operand walks as one, and drops those of size 1.

    `strides` has a row for each operand. Each axis of the result is its size and each operand's stride.
    """
    merged: list[tuple[int, Shape]] = []
    for axis, dim in enumerate(shape):
        if dim == 1:
            continue
        steps = tuple([row[axis] for row in strides])
        if merged and merged[-1][1] == tuple([step * dim for step in steps]):
            dim *= merged.pop()[0]
        merged.append((dim, steps))
    return merged
