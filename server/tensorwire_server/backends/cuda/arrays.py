"""CuPy as the back end's `xp`: made to report failures, and to give memory back."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tensorwire_schemas.errors import LimitError, UnsupportedError

from .guard import Guard

_LIBRARY_ERRORS = frozenset({"CUBLASError", "CUSOLVERError", "CuFFTError", "DynamicLibNotFoundError"})
"""By name, because to import one is to load its library."""


class Arrays:
    """It has all of CuPy's names."""

    def __init__(self, cupy: Any, cupyx: Any, guard: Guard) -> None:
        self._cupy, self._cupyx, self._guard = cupy, cupyx, guard
        self._pool = cupy.get_default_memory_pool()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Goes around a routine. Left alone, CuPy ignores cuSOLVER's reports, and returns whatever is in memory."""
        try:
            with self._guard, self._cupyx.errstate(linalg="raise"):
                yield
        except OverflowError:
            raise LimitError("it is too large for a CUDA library, which counts in 32 bits") from None
        except (ImportError, RuntimeError) as error:
            if not isinstance(error, ImportError) and type(error).__name__ not in _LIBRARY_ERRORS:
                raise
            if "ALLOC_FAILED" in str(error):
                raise MemoryError from None
            raise UnsupportedError(f"a CUDA library failed ({error}); run `tensorwire doctor` on the server") from None

    def trim(self, nbytes: int) -> None:
        """Between steps, CuPy's pool holds only dead temporaries, and the work areas of this thread's FFT plans."""
        if self._pool.total_bytes() > nbytes:
            if self._pool.used_bytes() > nbytes:
                self._cupy.fft.config.get_plan_cache().clear()
            self._pool.free_all_blocks()
