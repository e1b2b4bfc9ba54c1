"""The part of `numpy.lib` that xarray looks for in an array's namespace."""

from types import SimpleNamespace

from ._shaping import sliding_window_view

stride_tricks = SimpleNamespace(sliding_window_view=sliding_window_view)

__all__ = ["stride_tricks"]
