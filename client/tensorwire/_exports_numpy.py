"""Public names."""

from . import _einops, _numpy_shapes  # noqa: F401

__all__: list[str] = []
