"""The ndarray methods that are the NumPy function of the same name. Each is only declared here, for editors."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ._arguments import Axes
from ._dispatch import method

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand


@method
def sum(
    x: LazyBuffer, /, axis: Axes | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None,
    keepdims: bool = False, initial: Operand | None = None, where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """The sum over the given axes, or all."""


@method
def prod(
    x: LazyBuffer, /, axis: Axes | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None,
    keepdims: bool = False, initial: Operand | None = None, where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """The product over the given axes, or all."""


@method
def mean(
    x: LazyBuffer, /, axis: Axes | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None,
    keepdims: bool = False, *, where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """The mean over the given axes, or all."""


@method
def var(
    x: LazyBuffer, /, axis: Axes | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None,
    ddof: float = 0, keepdims: bool = False, **options: Any,
) -> LazyBuffer:  # fmt: skip
    """The variance over the given axes, or all. The divisor is the count less `ddof`."""


@method
def std(
    x: LazyBuffer, /, axis: Axes | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None,
    ddof: float = 0, keepdims: bool = False, **options: Any,
) -> LazyBuffer:  # fmt: skip
    """The square root of `var`."""


@method
def max(
    x: LazyBuffer, /, axis: Axes | None = None, out: LazyBuffer | None = None, keepdims: bool = False,
    initial: Operand | None = None, where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """The largest element over the given axes, or all, or NaN if there is one."""


@method
def min(
    x: LazyBuffer, /, axis: Axes | None = None, out: LazyBuffer | None = None, keepdims: bool = False,
    initial: Operand | None = None, where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """The smallest element over the given axes, or all, or NaN if there is one."""


@method
def argmax(
    x: LazyBuffer, /, axis: int | None = None, out: LazyBuffer | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The index of the first largest element along an axis, or of the flattened array."""


@method
def argmin(
    x: LazyBuffer, /, axis: int | None = None, out: LazyBuffer | None = None, *, keepdims: bool = False
) -> LazyBuffer:
    """The index of the first smallest element along an axis, or of the flattened array."""


@method
def any(
    x: LazyBuffer, /, axis: Axes | None = None, out: LazyBuffer | None = None, keepdims: bool = False, *,
    where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """Whether any element is nonzero, over the given axes, or all."""


@method
def all(
    x: LazyBuffer, /, axis: Axes | None = None, out: LazyBuffer | None = None, keepdims: bool = False, *,
    where: Operand = True,
) -> LazyBuffer:  # fmt: skip
    """Whether every element is nonzero, over the given axes, or all."""


@method
def cumsum(
    x: LazyBuffer, /, axis: int | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None
) -> LazyBuffer:
    """The running sums along an axis, or of the flattened array."""


@method
def cumprod(
    x: LazyBuffer, /, axis: int | None = None, dtype: DTypeLike | None = None, out: LazyBuffer | None = None
) -> LazyBuffer:
    """The running products along an axis, or of the flattened array."""


@method
def take(
    x: LazyBuffer, /, indices: Operand, axis: int | None = None, out: LazyBuffer | None = None, mode: str = "raise"
) -> LazyBuffer:
    """The elements at those indices along an axis, or of the flattened array."""


@method
def repeat(x: LazyBuffer, /, repeats: Operand, axis: int | None = None) -> LazyBuffer:
    """Each element that many times, along an axis, or of the flattened array."""


@method
def round(x: LazyBuffer, /, decimals: int = 0, out: LazyBuffer | None = None) -> LazyBuffer:
    """The nearest multiples of 10**-decimals, with ties to even."""


@method
def dot(x: LazyBuffer, /, b: Operand, out: LazyBuffer | None = None) -> LazyBuffer:
    """The sum of products over the last axis of x and the last but one of b, or its only one."""


@method
def argsort(
    x: LazyBuffer, /, axis: int | None = -1, kind: str | None = None, order: None = None, *,
    stable: bool | None = None, descending: bool = False,
) -> LazyBuffer:  # fmt: skip
    """The indices that sort it along an axis. Equal elements keep their order, and NaN comes last."""


@method
def argpartition(
    x: LazyBuffer, /, kth: Axes, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> LazyBuffer:
    """Indices that put the kth element in its sorted place, with none larger before it."""


@method
def searchsorted(x: LazyBuffer, /, v: Operand, side: str = "left", sorter: Operand | None = None) -> LazyBuffer:
    """Where each of v belongs in this sorted vector: before its equals, or on the "right", after them."""


@method
def trace(
    x: LazyBuffer, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None,
    out: LazyBuffer | None = None,
) -> LazyBuffer:  # fmt: skip
    """The sum of a diagonal."""


@method
def diagonal(x: LazyBuffer, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> LazyBuffer:
    """A read-only view of a diagonal, which becomes the last axis."""
