"""Public names."""

from . import _einops, _numpy_reductions, _numpy_shapes, lib  # noqa: F401
from ._numpy_math import gradient
from ._switches import check_dispatch

__all__ = ["check_dispatch", "gradient", "lib"]
