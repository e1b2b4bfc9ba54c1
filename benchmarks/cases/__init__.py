"""Lines of array code, each with its equivalent in NumPy or torch. expressions.py makes the inputs.

A module here lists `CASES` for the SDK, and `OPS`, whose calls on `xp` are the nodes of a REST graph.
"""

import importlib
import pkgutil

_MODULES = [importlib.import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}.")]

CASES = [case for module in _MODULES for case in module.CASES]
OPS = [case for module in _MODULES for case in module.OPS]
