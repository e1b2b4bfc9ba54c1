"""Factorizations and solvers, by LAPACK or cuSOLVER."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.errors import LinAlgError

from .parallel import in_parallel
from .table import routine

_SMALL = 96
"""LAPACK gives a matrix with a side up to this one thread, so a batch of them is spread over the cores here."""
_PART = 1 << 14
"""Elements that are worth a thread."""

_SINGULAR = "the matrix is singular"
_DIVERGED = "the iteration did not converge"


def _lapack(failure: str = _DIVERGED) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Declares a routine by a function that returns its results. `failure` is what an error of the library means."""

    def declare(function: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(xp: Any, out: Sequence[Any], *operands: Any, **options: Any) -> None:
            def compute(*arrays: Any) -> None:
                found = function(xp, *arrays[: len(operands)], **options)
                for to, result in zip(arrays[len(operands) :], found if len(out) > 1 else [found], strict=True):
                    to[...] = result

            a = operands[0]
            parts = a.size // _PART if xp is np and max(a.shape[-2:]) <= _SMALL else 1
            try:
                in_parallel(compute, [*operands, *out], range(a.ndim - 2), parts)
            except np.linalg.LinAlgError as error:
                raise (error if isinstance(error, LinAlgError) else LinAlgError(failure)) from None

        return routine(run)

    return declare


def _finite(xp: Any, a: Any, triangle: Callable[[Any], Any] | None = None) -> Any:
    """An iteration on NaN or infinity may never end, or end in nonsense. Only the triangle that is read matters."""
    if not xp.isfinite(a).all() and (triangle is None or not xp.isfinite(a := triangle(a)).all()):
        raise LinAlgError("the matrix contains NaN or infinity")
    return a


@_lapack("the matrix is not positive definite")
def cholesky(xp: Any, a: Any) -> Any:
    return xp.linalg.cholesky(_finite(xp, a, xp.tril))


@_lapack()
def det(xp: Any, a: Any) -> Any:
    return xp.linalg.det(a)


@_lapack()
def slogdet(xp: Any, a: Any) -> Any:
    return xp.linalg.slogdet(a)


@_lapack(_SINGULAR)
def inv(xp: Any, a: Any) -> Any:
    return xp.linalg.inv(a)


@_lapack(_SINGULAR)
def solve(xp: Any, a: Any, b: Any) -> Any:
    return xp.linalg.solve(a, b)


@_lapack()
def qr(xp: Any, a: Any, *, mode: str) -> Any:
    return xp.linalg.qr(a, mode)


@_lapack()
def eigh(xp: Any, a: Any, *, upper: bool) -> Any:
    return xp.linalg.eigh(_finite(xp, a, xp.triu if upper else xp.tril), "U" if upper else "L")


@_lapack()
def eigvalsh(xp: Any, a: Any, *, upper: bool) -> Any:
    return xp.linalg.eigvalsh(_finite(xp, a, xp.triu if upper else xp.tril), "U" if upper else "L")


def _one_by_one(xp: Any, function: Callable[[Any], Sequence[Any]], a: Any) -> Sequence[Any]:
    """For CuPy's `eig`, which checks only the last matrix of a batch for failure."""
    if xp is np or a.ndim == 2:
        return function(a)
    found = [function(a[index]) for index in np.ndindex(a.shape[:-2])]
    return [xp.stack(each).reshape(a.shape[:-2] + each[0].shape) for each in zip(*found)]


@_lapack()
def eig(xp: Any, a: Any) -> Any:
    return _one_by_one(xp, xp.linalg.eig, _finite(xp, a))


@_lapack()
def eigvals(xp: Any, a: Any) -> Any:
    return _one_by_one(xp, lambda each: [xp.linalg.eigvals(each)], _finite(xp, a))[0]


@_lapack()
def svd(xp: Any, a: Any, *, full: bool) -> Any:
    return xp.linalg.svd(_finite(xp, a), full_matrices=full)


@_lapack()
def svdvals(xp: Any, a: Any) -> Any:
    return xp.linalg.svd(_finite(xp, a), compute_uv=False)


@_lapack()
def pinv(xp: Any, a: Any, rtol: Any) -> Any:
    return xp.linalg.pinv(_finite(xp, a), rtol)


@_lapack()
def lstsq(xp: Any, a: Any, b: Any, rtol: Any) -> Any:
    x, _, rank, s = xp.linalg.lstsq(_finite(xp, a), _finite(xp, b), float(rtol))
    return x, rank, s
