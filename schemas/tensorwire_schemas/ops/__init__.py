"""Every op, declared once for both ends. Each module here is found by itself, and adds its ops to the `table`.

Arithmetic       elementwise/, complex, special/
Making tensors   creation, random
Moving elements  movement (views, writes and joins), indexing, padding, copies (`roll` and `tile`)
Along an axis    reductions, scans, sorting, quantiles, searching, counting
Linear algebra   products, einsum, decompositions, fourier, signals
Networks         nn/, quantized
Other APIs       candle (`Storage`'s and ug's forms of ops), custom (kernels that a user writes)
About other ops  bundles (several results), checks (run-time conditions), pullback (gradients)

Three modules hold only helpers: library (work for NumPy or CuPy), complex_parts and pieces.
"""

import importlib
import pkgutil

from .table import OPS, Op, Signature, infer, lookup

__all__ = ["OPS", "Op", "Signature", "infer", "lookup"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
