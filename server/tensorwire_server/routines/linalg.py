"""Factorizations and solvers, by LAPACK or cuSOLVER."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorwire_schemas.errors import LinAlgError

from .parts import PART, in_parts
from .table import routine

_SMALL = 512
"""A batch of matrices with sides up to this is spread over the cores. Larger ones are left to LAPACK's threads."""
_TINY = 16
"""Threads that find LU or Cholesky factors of smaller matrices than this mostly wait for a lock in OpenBLAS."""
_LOCKED = 500
"""NumPy keeps Python's lock, and so stalls the server, in a call whose results have at most this many elements."""
_BRIEF = 1 << 35
"""Multiplications that may be made under that lock: a fraction of a second's worth."""

_SINGULAR = "the matrix is singular"
_DIVERGED = "the iteration did not converge"


def _lapack(failure: str = _DIVERGED, least: int = 0) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Declares a routine by a function that returns its results. `failure` is what an error of the library means."""

    def declare(function: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(xp: Any, out: Sequence[Any], *operands: Any, **options: Any) -> None:
            def compute(*arrays: Any) -> None:
                found = function(xp, *arrays[: len(operands)], **options)
                for to, result in zip(arrays[len(operands) :], found if len(out) > 1 else [found], strict=True):
                    to[...] = result

            a = operands[0]
            axes = range(a.ndim - 2 if least <= max(a.shape[-2:]) <= _SMALL else 0)
            work = min(4 * a.size, PART // (_LOCKED + 12) * sum([x.size for x in out]))  # each part frees the lock
            try:
                in_parts(xp, compute, [*operands, *out], axes, work)
            except np.linalg.LinAlgError as error:
                raise (error if isinstance(error, LinAlgError) else LinAlgError(failure)) from None

        return routine(run)

    return declare


def _finite(xp: Any, a: Any, triangle: Callable[[Any], Any] | None = None) -> Any:
    """An iteration on NaN or infinity may never end, or end in nonsense. Only the triangle that is read matters."""
    if not xp.isfinite(a).all() and (triangle is None or not xp.isfinite(a := triangle(a)).all()):
        raise LinAlgError("the matrix contains NaN or infinity")
    return a


@_lapack("the matrix is not positive definite", _TINY)
def cholesky(xp: Any, a: Any) -> Any:
    return xp.linalg.cholesky(_finite(xp, a, xp.tril))


def _would_stall(xp: Any, a: Any) -> bool:
    return xp is np and a.shape[-1] > _LOCKED and a.size * a.shape[-1] > 2 * _BRIEF


def _slogdet_by_reflections(a: Any) -> tuple[Any, Any]:
    """A few times slower than LU, but NumPy lets go of the lock."""
    factors, scales = np.linalg.qr(a.astype(np.result_type(a, float), copy=False), "raw")
    diagonal = np.diagonal(factors, 0, -2, -1)
    reflections = np.where(scales == 0, 1, -(np.sign(scales) ** 2))
    return (reflections * np.sign(diagonal)).prod(-1), np.log(abs(diagonal)).sum(-1)


@_lapack(least=_TINY)
def det(xp: Any, a: Any) -> Any:
    if _would_stall(xp, a):
        sign, logarithm = _slogdet_by_reflections(a)
        return sign * np.exp(logarithm)
    return xp.linalg.det(a)


@_lapack(least=_TINY)
def slogdet(xp: Any, a: Any) -> Any:
    return _slogdet_by_reflections(a) if _would_stall(xp, a) else xp.linalg.slogdet(a)


@_lapack(_SINGULAR)
def inv(xp: Any, a: Any) -> Any:
    return xp.linalg.inv(a)


@_lapack(_SINGULAR, _TINY)
def solve(xp: Any, a: Any, b: Any) -> Any:
    return xp.linalg.solve(a, b)


def _blocks(xp: Any, a: Any) -> list[Any]:
    """Runs of rows that are brief to factor, if a is too long and thin to be factored whole."""
    rows, columns = a.shape[-2:]
    count = min(8 * a.size * (columns + 30) // _BRIEF, rows // (2 * columns + 1))
    return np.array_split(a, count, -2) if xp is np and columns <= _LOCKED and count > 1 else []


@_lapack()
def qr(xp: Any, a: Any, *, mode: str) -> Any:
    if mode == "complete" or not (blocks := _blocks(xp, a)):
        return xp.linalg.qr(a, mode)
    if mode == "r":
        return np.linalg.qr(np.concat([np.linalg.qr(block, "r") for block in blocks], -2), "r")
    qs, rs = zip(*map(np.linalg.qr, blocks))
    outer, r = np.linalg.qr(np.concat(rs, -2))
    return np.concat([*map(np.matmul, qs, np.split(outer, len(qs), -2))], -2), r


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
    if blocks := _blocks(xp, _finite(xp, a)) or _blocks(xp, a.swapaxes(-1, -2)):
        a = _finite(xp, np.concat([np.linalg.qr(block, "r") for block in blocks], -2))
    return xp.linalg.svd(a, compute_uv=False)


@_lapack()
def pinv(xp: Any, a: Any, rtol: Any) -> Any:
    return xp.linalg.pinv(_finite(xp, a), rtol)


@_lapack()
def lstsq(xp: Any, a: Any, b: Any, rtol: Any) -> Any:
    x, _, rank, s = xp.linalg.lstsq(_finite(xp, a), _finite(xp, b), float(rtol))
    return x, rank, s
