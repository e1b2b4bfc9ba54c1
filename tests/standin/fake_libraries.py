"""Where CuPy's `linalg` and `fft` differ from NumPy's, by its source."""

import contextlib
import functools
import threading
from types import SimpleNamespace

import numpy as np

from .fake_arrays import Function, Namespace, signature

GARBAGE = 7.0
_MAY_FAIL = ("cholesky", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "pinv", "solve", "svd")
_TRANSFORMS = ("fft", "ifft", "rfft", "irfft")


def _garbage(results):
    return tuple(map(_garbage, results)) if isinstance(results, tuple) else np.full_like(results, GARBAGE)


def solver():
    """`cupy.linalg` and `cupyx`. A failure gives garbage unless this thread has asked for errors.

    NaN is not looked for, `solve` does not broadcast, and of a batch `eig` reports only on the last matrix.
    """
    state = threading.local()

    @contextlib.contextmanager
    def errstate(*, linalg=None):
        before, state.mode = getattr(state, "mode", None), linalg
        try:
            yield
        finally:
            state.mode = before

    def call(name, a, *args, **keywords):
        function = getattr(np.linalg, name)
        if name == "solve" and args[0].ndim > 1 and a.shape[:-1] != args[0].shape[:-1]:
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        try:
            if name in ("inv", "solve") or np.isfinite(a).all():
                return function(a, *args, **keywords)
        except np.linalg.LinAlgError:
            if getattr(state, "mode", None) == "raise" and not (name in ("eig", "eigvals") and a.ndim > 2):
                raise
        return _garbage(function(np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape), *args, **keywords))

    own = {name: Function(functools.partial(call, name), signature("cupy.linalg", name)) for name in _MAY_FAIL}
    return Namespace("cupy.linalg", np.linalg, **own), SimpleNamespace(errstate=errstate)


def fourier(pool):
    """`cupy.fft`. Each plan keeps a work area in the pool, and `irfft` takes its input to be Hermitian."""

    def call(name, a, n=None, axis=-1, norm=None):
        result = getattr(np.fft, name)(a, n, axis, norm)
        pool._plans.append(result.nbytes)
        if name == "irfft":
            n, rows = result.shape[axis], np.moveaxis(a, axis, 0)
            if rows[0].imag.any() or (n % 2 == 0 and rows[n // 2 : n // 2 + 1].imag.any()):
                return _garbage(result)
        return result

    own = {name: Function(functools.partial(call, name), signature("cupy.fft", name)) for name in _TRANSFORMS}
    config = SimpleNamespace(get_plan_cache=lambda: SimpleNamespace(clear=pool._drop_plans))
    return Namespace("cupy.fft", np.fft, config=config, **own)
