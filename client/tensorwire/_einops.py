"""Makes einops take remote arrays, whichever of the two packages is imported first, and without importing it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from tensorwire_schemas.dtypes import FLOATS

from . import _creation, _manipulation
from ._array import LazyBuffer

_BACKENDS = "einops._backends"


class _Backend:
    framework_name = "tensorwire"

    from_numpy, to_numpy = staticmethod(_creation.asarray), staticmethod(LazyBuffer.numpy)
    arange, concat = staticmethod(_creation.arange), staticmethod(_manipulation.concat)
    stack_on_zeroth_dimension, einsum = staticmethod(_manipulation.stack), staticmethod(np.einsum)

    def is_appropriate_type(self, x: object) -> bool:
        return type(x) is LazyBuffer

    def is_float_type(self, x: LazyBuffer) -> bool:
        return x.dtype in FLOATS

    def add_axes(self, x: LazyBuffer, n_axes: int, pos2len: dict[int, int]) -> LazyBuffer:
        x = _manipulation.expand_dims(x, list(pos2len))
        return _manipulation.broadcast_to(x, [pos2len.get(axis, size) for axis, size in enumerate(x.shape)]).copy()


def _register(backends: Any) -> None:
    """einops looks among the subclasses of its base class, for as long as something refers to them."""
    global _registered
    _registered = type("TensorwireBackend", (_Backend, backends.AbstractBackend), {})


class _Watcher:
    """An import finder that changes nothing, but registers the back end once einops has defined its base class."""

    searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != _BACKENDS or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        _register(module)


_registered: type | None = None
if _BACKENDS in sys.modules:
    _register(sys.modules[_BACKENDS])
else:
    sys.meta_path.insert(0, _Watcher())
