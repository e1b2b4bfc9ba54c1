"""Every op, declared once for both ends. Each module here adds its ops to the table."""

import importlib
import pkgutil

from .table import OPS, Op, Signature, infer, lookup

__all__ = ["OPS", "Op", "Signature", "infer", "lookup"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
