"""Public names."""

from . import random
from ._host import ExchangeError, ImplicitDownloadError, ImplicitDownloadWarning, from_dlpack, implicit_downloads
from ._padding import pad
from ._progress import progress_bars
from ._safetensors import save_safetensors

__all__ = [
    "ExchangeError", "ImplicitDownloadError", "ImplicitDownloadWarning", "from_dlpack", "implicit_downloads", "pad",
    "progress_bars", "random", "save_safetensors",
]  # fmt: skip
