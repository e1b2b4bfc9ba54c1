"""Discrete Fourier transforms. Single precision stays single; integers become float64.

`n` or `s` is the signal's length, to which x is cut short or padded with zeros. `norm` says which direction divides by
it: "backward", "forward", or with "ortho" both by its root.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import COMPLEX, FLOAT64, FLOATS
from tensorwire_schemas.errors import ArgumentError, DTypeError
from tensorwire_schemas.layout import normalize_axes, normalize_axis

from . import _record
from ._arguments import Axes, integer, integers, numpy_dtype, optional_axes, optional_integer
from ._creation import arange
from ._elementwise import where
from ._manipulation import roll
from ._products import conjugated

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand
    from ._device import Device

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}

Sizes = Sequence[int] | None


def _along(op: str, x: Operand, n: int | None, axis: int, norm: str | None) -> LazyBuffer:
    norm = "backward" if norm is None else str(norm)
    return _record.apply(op, (x,), {"n": optional_integer(n), "axis": integer(axis), "norm": norm})


def _over(op: str, x: Operand, s: Sizes, axes: Sizes, norm: str | None) -> LazyBuffer:
    """The last axis has `op`, and the others its complex form."""
    x, sizes = _record.as_array(x), optional_axes(s)
    chosen = integers(range(-x.ndim if sizes is None else -len(sizes), 0) if axes is None else axes)
    chosen = tuple([normalize_axis(axis, x.ndim) for axis in chosen])
    if sizes is not None and len(sizes) != len(chosen):
        raise ArgumentError(f"{op}n: s has {len(sizes)} entries, but axes has {len(chosen)}")
    if not chosen:
        if "r" in op:
            raise ArgumentError(f"{op}n: needs at least one axis")
        return x.copy() if x.dtype in COMPLEX else x + 0j
    lengths = [x.shape[axis] if n == -1 else n for axis, n in zip(chosen, sizes or [None] * len(chosen))]
    steps = [*zip([op.replace("r", "")] * (len(chosen) - 1) + [op], lengths, chosen)]
    for name, n, axis in steps if op == "irfft" else reversed(steps):
        x = _along(name, x, n, axis, norm)
    return x


def fft(x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> LazyBuffer:
    """The transform, along one axis."""
    return _along("fft", x, n, axis, norm)


def fft2(x: Operand, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> LazyBuffer:
    """`fftn` over two axes."""
    return _over("fft", x, s, axes, norm)


def fftn(x: Operand, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> LazyBuffer:
    """`fft` over the given axes, or all."""
    return _over("fft", x, s, axes, norm)


def ifft(x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> LazyBuffer:
    """The inverse of `fft`, along one axis."""
    return _along("ifft", x, n, axis, norm)


def ifft2(x: Operand, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> LazyBuffer:
    """`ifftn` over two axes."""
    return _over("ifft", x, s, axes, norm)


def ifftn(x: Operand, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> LazyBuffer:
    """`ifft` over the given axes, or all."""
    return _over("ifft", x, s, axes, norm)


def rfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> LazyBuffer:
    """The frequencies from 0 up of a real signal's transform, along one axis."""
    return _along("rfft", x, n, axis, norm)


def rfft2(x: Operand, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> LazyBuffer:
    """`rfftn` over two axes."""
    return _over("rfft", x, s, axes, norm)


def rfftn(x: Operand, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> LazyBuffer:
    """`rfft` over the given axes, or all. The last of them holds half the spectrum."""
    return _over("rfft", x, s, axes, norm)


def irfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> LazyBuffer:
    """The inverse of `rfft`, along one axis."""
    return _along("irfft", x, n, axis, norm)


def irfft2(x: Operand, /, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = "backward") -> LazyBuffer:
    """`irfftn` over two axes."""
    return _over("irfft", x, s, axes, norm)


def irfftn(x: Operand, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> LazyBuffer:
    """`irfft` over the given axes, or all. The last of them holds half the spectrum."""
    return _over("irfft", x, s, axes, norm)


def hfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> LazyBuffer:
    """The real spectrum of a Hermitian signal, of which x is the first half."""
    return irfft(conjugated(_record.as_array(x)), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> LazyBuffer:
    """The inverse of `hfft`."""
    return conjugated(rfft(x, n, axis, _OPPOSITE.get(norm, norm)))


def _frequencies(n: int, d: float, dtype: DTypeLike | None, device: Device | None, half: bool) -> LazyBuffer:
    n, dtype = integer(n), FLOAT64 if dtype is None else numpy_dtype(dtype)
    if n < 1 or d == 0:
        raise ArgumentError(f"needs at least one sample and a spacing that is not zero, not n={n} and d={d}")
    if dtype not in FLOATS:
        raise DTypeError(f"frequencies are real floats, not {dtype}")
    steps = arange(n // 2 + 1 if half else n, device=device)
    return ((steps if half else where(steps < (n + 1) // 2, steps, steps - n)) * (1.0 / (n * d))).astype(dtype)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | None = None) -> LazyBuffer:
    """The frequency of each element of `fft`, for n samples that lie d apart."""
    return _frequencies(n, d, dtype, device, half=False)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | None = None) -> LazyBuffer:
    """The frequency of each element of `rfft`, for n samples that lie d apart."""
    return _frequencies(n, d, dtype, device, half=True)


def _shifted(x: Operand, axes: Axes | None, sign: int) -> LazyBuffer:
    x = _record.as_array(x)
    chosen = normalize_axes(optional_axes(axes), x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen) if chosen else x.copy()


def fftshift(x: Operand, /, axes: Axes | None = None) -> LazyBuffer:
    """Moves frequency 0 to the middle of the given axes, or all."""
    return _shifted(x, axes, 1)


def ifftshift(x: Operand, /, axes: Axes | None = None) -> LazyBuffer:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
