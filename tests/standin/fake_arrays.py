"""CuPy's array functions: NumPy does the work, but only under the names and parameters that CuPy has.

These are read from the installed CuPy's source, which takes a hundredth of the time of importing it.
"""

import ast
import functools
import importlib.machinery
from inspect import Parameter, Signature
from pathlib import Path
from types import ModuleType

import numpy as np

UFUNC_KEYWORDS = {"out", "dtype", "casting"}


@functools.cache
def _statements(module):
    """What binds each name at the top of one of CuPy's modules. None if it is compiled, or is not a module."""
    top, *parts = module.split(".")
    if top != "cupy":
        return None
    path = Path(importlib.machinery.PathFinder.find_spec(top).origin).parent.joinpath(*parts)
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if not path.exists():
        return None
    found = {}
    for node in ast.parse(path.read_text()).body:
        for each in node.body if isinstance(node, ast.If) else [node]:
            if isinstance(each, ast.ImportFrom):
                found |= {alias.asname or alias.name: (each.module, alias.name) for alias in each.names}
            elif isinstance(each, ast.Assign):
                source = (module, each.value.id) if isinstance(each.value, ast.Name) else None
                found |= {target.id: source for target in each.targets if isinstance(target, ast.Name)}
            elif isinstance(each, ast.FunctionDef | ast.ClassDef):
                found[each.name] = each
    return found


def signature(module, name):
    """That of a function that CuPy writes in Python, or else None."""
    found = (_statements(module) or {}).get(name)
    if isinstance(found, tuple):
        return signature(*found) if found != (module, name) else None
    if not isinstance(found, ast.FunctionDef) or found.decorator_list:
        return None
    given = found.args
    positional = [(a, Parameter.POSITIONAL_ONLY) for a in given.posonlyargs]
    positional += [(a, Parameter.POSITIONAL_OR_KEYWORD) for a in given.args]
    required = len(positional) - len(given.defaults)
    listed = [(a, kind, i >= required) for i, (a, kind) in enumerate(positional)]
    listed += [(given.vararg, Parameter.VAR_POSITIONAL, False)]
    listed += [(a, Parameter.KEYWORD_ONLY, bool(default)) for a, default in zip(given.kwonlyargs, given.kw_defaults)]
    listed += [(given.kwarg, Parameter.VAR_KEYWORD, False)]
    return Signature(
        [Parameter(a.arg, kind, default=None if optional else Parameter.empty) for a, kind, optional in listed if a]
    )


class Function:
    def __init__(self, function, parameters):
        self._function, self._parameters = function, parameters

    def __call__(self, *args, **keywords):
        if self._parameters is not None:
            self._parameters.bind(*args, **keywords)
        elif isinstance(self._function, np.ufunc) and (wrong := set(keywords) - UFUNC_KEYWORDS):
            raise TypeError(f"CuPy's ufuncs do not take {sorted(wrong)}")
        return self._function(*args, **keywords)

    def __getattr__(self, name):
        return getattr(self._function, name)


class Namespace:
    """Stands for one of CuPy's modules. `own` are the names that NumPy cannot stand in for."""

    def __init__(self, module="cupy", numpy=np, **own):
        self._module, self._numpy, self._own = module, numpy, own

    def __getattr__(self, name):
        if name in self._own:
            return self._own[name]
        if name.startswith("_") or name not in _statements(self._module):
            raise AttributeError(f"CuPy has no {self._module}.{name}")
        found = getattr(self._numpy, name)
        if isinstance(found, ModuleType):
            found = Namespace(f"{self._module}.{name}", found)
        elif callable(found) and not isinstance(found, type):
            found = Function(found, signature(self._module, name))
        setattr(self, name, found)
        return found
