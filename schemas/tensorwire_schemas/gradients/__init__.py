"""Reverse-mode differentiation of ops. Each module here adds its rules to the tables."""

import importlib
import pkgutil

from .. import ops  # noqa: F401 - its `pullback` imports modules of this package, so it must start first

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
