"""The rule of the Fourier transforms."""

from collections.abc import Sequence

from ..ops import fourier
from ..ops.creation import iota
from ..ops.decompositions import real_dtype
from ..ops.elementwise import astype, where
from ..ops.movement import along
from ..trace import Value
from .table import Cotangents, routine_rule

_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_ADJOINT = {"fft": fourier.ifft, "ifft": fourier.fft, "rfft": fourier.irfft, "irfft": fourier.rfft}


@routine_rule("fourier")
def _fourier(
    gs: Sequence[Value], results: Sequence[Value], x: Value, *, kind: str, n: int, axis: int, norm: str
) -> Cotangents:
    """In half a spectrum, each frequency but 0 and n / 2 stands for two."""

    def weights(pair: float) -> Value:
        frequencies = along(iota(x.trace, size=n // 2 + 1), axis, x.ndim)
        return astype(where((frequencies > 0) & (frequencies * 2 < n), pair, 1.0), dtype=real_dtype(x.dtype))

    g = _ADJOINT[kind](gs[0] * weights(0.5) if kind == "rfft" else gs[0], n=n, axis=axis, norm=_OPPOSITE[norm])
    return [(g * weights(2.0) if kind == "irfft" else g).sliced(axis, slice(x.shape[axis]))]
