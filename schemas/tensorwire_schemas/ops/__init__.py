"""Every op, declared once for both ends. Importing a module here adds its ops to the table."""

from . import creation, elementwise, linalg, movement, nn, reductions
from .table import OPS, Op, Signature, infer, lookup

__all__ = [
    "OPS", "Op", "Signature", "creation", "elementwise", "infer", "linalg", "lookup", "movement", "nn",
    "reductions",
]  # fmt: skip
