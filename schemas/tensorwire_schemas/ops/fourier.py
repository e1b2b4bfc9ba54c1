"""Discrete Fourier transforms along one axis. A transform over several is one of these for each."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from ..buffer import Spec
from ..dtypes import COMPLEX64, COMPLEX128, promote
from ..errors import ShapeError
from ..layout import checked_size, normalize_axis
from ..limits import MAX_TENSOR_BYTES
from ..trace import Value
from .creation import full
from .decompositions import real_dtype, working_dtype
from .elementwise import astype, noncomplex
from .library import batched
from .table import declare

Norm = Literal["backward", "ortho", "forward"]
Points = Annotated[int, Field(ge=1, le=MAX_TENSOR_BYTES)]

_SMOOTH = (2 * 3 * 5 * 7) ** 48
"""A length that does not divide this may be done as a convolution, of two to four times the length."""


def _transform(kind: str, doc: str) -> Callable[..., Value]:
    def function(x: Value, *, n: Points | None = None, axis: int = -1, norm: Norm = "backward") -> Value:
        axis = normalize_axis(axis, x.ndim)
        if kind == "rfft":
            noncomplex(x)
        n = n or (2 * x.shape[axis] - 2 if kind == "irfft" else x.shape[axis])
        if n < 1:
            raise ShapeError(f"axis {axis} of shape {x.shape} is too short to transform")
        x = x.sliced(axis, slice(n // 2 + 1 if kind == "irfft" else n))
        x = astype(x, dtype=working_dtype(x))
        dtype = real_dtype(x.dtype) if kind == "irfft" else promote(x.dtype, COMPLEX64)
        shape = (*x.shape[:axis], n // 2 + 1 if kind == "rfft" else n, *x.shape[axis + 1 :])
        size = checked_size(shape, dtype.itemsize)
        if not x.size:
            return full(x.trace.lift(0), shape=shape, dtype=dtype)
        rough = bool(_SMOOTH % n)
        size = size // shape[axis] * n if rough else max(size, x.size)  # that convolution is complex, even for `rfft`
        (result,) = batched(
            "fourier",
            [x],
            [Spec(dtype, shape)],
            [i for i in range(x.ndim) if i != axis],
            work=size * n.bit_length() * (12 if rough else 4),
            scratch=size * COMPLEX128.itemsize * (10 if rough else 4),
            kind=kind,
            n=n,
            axis=axis,
            norm=norm,
        )
        return result

    function.__doc__ = f"{doc} The signal has n points; x is cut short or padded with zeros to fit."
    return declare(kind, function)


fft = _transform("fft", "The discrete Fourier transform.")
ifft = _transform("ifft", "The inverse of `fft`.")
rfft = _transform("rfft", "The frequencies from 0 up of a real signal's `fft`.")
irfft = _transform("irfft", "The inverse of `rfft`.")
