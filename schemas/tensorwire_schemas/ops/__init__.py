"""Every op, declared once for both ends. Importing a module here adds its ops to the table."""

from . import (
    bundles,
    conventions,
    convolution,
    creation,
    custom,
    elementwise,
    indexing,
    linalg,
    movement,
    nn,
    quantized,
    reductions,
    resize,
    sorting,
    windows,
)  # fmt: skip
from .table import OPS, Op, Signature, infer, lookup

__all__ = [
    "OPS", "Op", "Signature", "bundles", "conventions", "convolution", "creation", "custom", "elementwise", "indexing",
    "infer", "linalg", "lookup", "movement", "nn", "quantized", "reductions", "resize", "sorting", "windows",
]  # fmt: skip
