"""Fourier transforms, by pocketfft or cuFFT."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .parts import in_parts
from .table import routine


@routine
def fourier(xp: Any, out: Sequence[Any], x: Any, *, kind: str, n: int, axis: int, norm: str) -> None:
    transform = getattr(xp.fft, kind)
    if xp is np:
        others = [i for i in range(x.ndim) if i != axis]
        in_parts(xp, lambda part, to: transform(part, n, axis, norm, out=to), [x, *out], others, out[0].size)
        return
    if kind == "irfft" and x.dtype.kind == "c":  # NumPy ignores these parts; cuFFT takes it that they are zero
        x = x.copy()
        x.swapaxes(axis, 0)[:: n if n % 2 else n // 2].imag[...] = 0
    out[0][...] = transform(x, n, axis, norm)
