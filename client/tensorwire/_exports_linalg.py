"""Public names."""

from . import fft, linalg
from ._products import (
    convolve,
    correlate,
    cross,
    diagonal,
    dot,
    einsum,
    inner,
    kron,
    outer,
    tensordot,
    trace,
    vdot,
    vecdot,
)

__all__ = [
    "convolve", "correlate", "cross", "diagonal", "dot", "einsum", "fft", "inner", "kron", "linalg", "outer",
    "tensordot", "trace", "vdot", "vecdot",
]  # fmt: skip
