"""Reverse-mode differentiation of ops. Each module here adds its rules to the tables."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
