"""Work that is left to NumPy or CuPy, written once for both. Each module here adds its routines to the table."""

import importlib
import pkgutil

from .table import call

__all__ = ["call"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
