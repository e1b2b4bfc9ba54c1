"""Factorizations and solvers, on batches of matrices in the last two axes."""

import math
from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np

from ..buffer import Spec
from ..dtypes import COMPLEX, COMPLEX64, FLOAT32, FLOAT64, INEXACT, INT32, NARROW, PARTS, DType, promote
from ..errors import LinAlgError, ShapeError
from ..layout import Shape, broadcast_shapes
from ..trace import Value
from .bundles import bundle
from .creation import diagonal_offsets, triu
from .elementwise import astype, equal, where
from .library import batched
from .movement import broadcast_to, concat, expand_dims, flip, matrix_transpose, permute_dims, reshape, squeeze
from .products import matmul
from .table import op

_COSTS = {
    "cholesky": (0.06, 3), "det": (0.09, 2), "slogdet": (0.09, 3), "solve": (0.09, 4), "inv": (0.25, 4),
    "qr": (0.4, 5), "eigvalsh": (0.4, 2), "eigh": (0.7, 5), "svdvals": (0.9, 2), "lstsq": (1.0, 4),
    "svd": (1.5, 9), "pinv": (1.7, 10), "eigvals": (3.0, 3), "eig": (4.0, 5),
}  # fmt: skip
"""Measured on NumPy: a routine's work over the cube of a side, and how many copies of its largest array it makes."""

_TRIANGLE = 128
"""A triangular system up to this size is solved whole."""


def working_dtype(*operands: Value) -> DType:
    """The dtype that LAPACK or an FFT works in for these."""
    dtypes = [x.dtype for x in operands]
    return promote(*[FLOAT32 if d in NARROW else d if d in INEXACT else FLOAT64 for d in dtypes])


def real_dtype(dtype: DType) -> DType:
    return PARTS.get(dtype, dtype)


def _matrices(x: Value, *others: Value, square: bool = False) -> Value:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"needs {'square ' * square}matrices in the last two axes, not shape {x.shape}")
    return astype(x, dtype=working_dtype(x, *others))


def _run(routine: str, operands: Sequence[Value], *results: tuple[DType, Shape], **options: Hashable) -> list[Value]:
    """Each result is given by its shape for one matrix."""
    a = operands[0]
    batch, (short, long) = a.shape[:-2], sorted(a.shape[-2:])
    specs = [Spec(dtype, batch + shape) for dtype, shape in results]
    largest = max([a.size, *[math.prod(spec.shape) for spec in specs]])
    (cubic, copies), parts = _COSTS[routine], 1 + (a.dtype in COMPLEX)
    work = cubic * math.prod(batch) * short * (long * (short + 30) + 220 * short + 3000)
    work += (largest - a.size + sum([x.size for x in operands[1:]])) * (short + 30) / 6
    copied = max(largest, long, *[x.size for x in operands])  # `lstsq` gives an empty right side a column
    scratch = copies * copied * parts * FLOAT64.itemsize  # NumPy always works in double precision
    return batched(routine, operands, specs, range(len(batch)), work=int(work) * parts**2, scratch=scratch, **options)


@op
def cholesky(x: Value, *, upper: bool = False) -> Value:
    """The triangular factor of a positive-definite matrix, of which only that triangle is read."""
    x = _matrices(x, square=True)
    (factor,) = _run("cholesky", [matrix_transpose(x) if upper else x], (x.dtype, x.shape[-2:]))
    return matrix_transpose(factor) if upper else factor


@op
def det(x: Value) -> Value:
    """The determinant."""
    x = _matrices(x, square=True)
    return _run("det", [x], (x.dtype, ()))[0]


@op
def slogdet(x: Value) -> Value:
    """A bundle of the determinant's sign, and the logarithm of its magnitude."""
    x = _matrices(x, square=True)
    return bundle(*_run("slogdet", [x], (x.dtype, ()), (real_dtype(x.dtype), ())), names=("sign", "logabsdet"))


@op
def inv(x: Value) -> Value:
    """The inverse."""
    x = _matrices(x, square=True)
    return _run("inv", [x], (x.dtype, x.shape[-2:]))[0]


def _right_side(a: Value, b: Value) -> Value:
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-2]:
        raise ShapeError(f"matrices of shape {a.shape} do not fit a right side of shape {b.shape}")
    return astype(b if b.ndim > 1 else expand_dims(b, axis=1), dtype=a.dtype)


def _solved(a: Value, b: Value) -> Value:
    batch, (n, k) = broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-2:]
    b = broadcast_to(b, shape=(*batch, n, k))
    if a.size == n * n and (count := math.prod(batch)) > 1:  # one factorization serves all
        columns = permute_dims(reshape(b, shape=(count, n, k)), axes=(1, 0, 2))
        x = _solved(reshape(a, shape=(n, n)), reshape(columns, shape=(n, count * k)))
        return reshape(permute_dims(reshape(x, shape=(n, count, k)), axes=(1, 0, 2)), shape=b.shape)
    return _run("solve", [broadcast_to(a, shape=(*batch, n, n)), b], (a.dtype, (n, k)))[0]


@op
def solve(x1: Value, x2: Value) -> Value:
    """The x for which x1 @ x is x2, which is one vector or a batch of matrices."""
    a = _matrices(x1, x2, square=True)
    x = _solved(a, _right_side(a, x2))
    return x if x2.ndim > 1 else squeeze(x, axis=-1)


def _block(x: Value, rows: slice, columns: slice) -> Value:
    return x.view(x.layout.slice(x.ndim - 2, rows).slice(x.ndim - 1, columns))


def _substituted(a: Value, b: Value, unit: bool, leaf: int) -> Value:
    """For the upper triangle of a. LU leaves that as it is, so `solve` is back substitution."""
    if (n := a.shape[-1]) <= leaf:
        return _solved(triu(where(equal(diagonal_offsets(a.trace, n, n), 0), 1, a) if unit else a), b)
    top, bottom, every = slice(n // 2), slice(n // 2, n), slice(None)
    last = _substituted(_block(a, bottom, bottom), _block(b, bottom, every), unit, leaf)
    rest = _block(b, top, every) - matmul(_block(a, top, bottom), last)
    return concat(_substituted(_block(a, top, top), rest, unit, leaf), last, axis=-2)


@op
def solve_triangular(a: Value, b: Value, *, lower: bool = False, unit_diagonal: bool = False) -> Value:
    """`solve` for triangular matrices. The other triangle is not read."""
    a = _matrices(a, b, square=True)
    sides, leaf = _right_side(a, b), max(_TRIANGLE, a.shape[-1] // 32)
    if lower:
        x = flip(_substituted(flip(a, axis=(-2, -1)), flip(sides, axis=-2), unit_diagonal, leaf), axis=-2)
    else:
        x = _substituted(a, sides, unit_diagonal, leaf)
    return x if b.ndim > 1 else squeeze(x, axis=-1)


@op
def qr(x: Value, *, mode: Literal["reduced", "complete", "r"] = "reduced") -> Value:
    """A bundle of an orthonormal Q and an upper-triangular R whose product is x; or in mode "r", R alone."""
    x = _matrices(x)
    m, n = x.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    if mode == "r":
        return _run("qr", [x], (x.dtype, (k, n)), mode=mode)[0]
    return bundle(*_run("qr", [x], (x.dtype, (m, k)), (x.dtype, (k, n)), mode=mode), names=("Q", "R"))


@op
def eigh(x: Value, *, upper: bool = False) -> Value:
    """A bundle of a Hermitian matrix's eigenvalues, ascending, and its eigenvectors. One triangle is read."""
    x = _matrices(x, square=True)
    found = _run("eigh", [x], (real_dtype(x.dtype), x.shape[-1:]), (x.dtype, x.shape[-2:]), upper=upper)
    return bundle(*found, names=("eigenvalues", "eigenvectors"))


@op
def eigvalsh(x: Value, *, upper: bool = False) -> Value:
    """A Hermitian matrix's eigenvalues, ascending. One triangle is read."""
    x = _matrices(x, square=True)
    return _run("eigvalsh", [x], (real_dtype(x.dtype), x.shape[-1:]), upper=upper)[0]


@op
def eig(x: Value) -> Value:
    """A bundle of the eigenvalues and the right eigenvectors, both complex."""
    x = _matrices(x, square=True)
    dtype = promote(x.dtype, COMPLEX64)
    return bundle(
        *_run("eig", [x], (dtype, x.shape[-1:]), (dtype, x.shape[-2:])), names=("eigenvalues", "eigenvectors")
    )


@op
def eigvals(x: Value) -> Value:
    """The eigenvalues, as complex numbers."""
    x = _matrices(x, square=True)
    return _run("eigvals", [x], (promote(x.dtype, COMPLEX64), x.shape[-1:]))[0]


@op
def svd(x: Value, *, full_matrices: bool = True) -> Value:
    """A bundle of U, the singular values S, descending, and Vh."""
    x = _matrices(x)
    (m, n), k = x.shape[-2:], min(x.shape[-2:])
    left, right = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    found = _run("svd", [x], (x.dtype, left), (real_dtype(x.dtype), (k,)), (x.dtype, right), full=full_matrices)
    return bundle(*found, names=("U", "S", "Vh"))


@op
def svdvals(x: Value) -> Value:
    """The singular values, descending."""
    x = _matrices(x)
    return _run("svdvals", [x], (real_dtype(x.dtype), (min(x.shape[-2:]),)))[0]


def _tolerance(x: Value, rtol: Value | None) -> Value:
    """One for each matrix."""
    if rtol is None:
        rtol = x.trace.lift(max(x.shape[-2:]) * float(np.finfo(x.dtype).eps))
    return broadcast_to(astype(rtol, dtype=FLOAT64), shape=x.shape[:-2])


@op
def pinv(x: Value, rtol: Value | None = None) -> Value:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    x = _matrices(x)
    return _run("pinv", [x, _tolerance(x, rtol)], (x.dtype, x.shape[:-3:-1]))[0]


@op
def lstsq(a: Value, b: Value, rtol: Value | None = None) -> Value:
    """A bundle of the least x among those that minimize |a @ x - b|, the rank of a, and its singular values."""
    if a.ndim != 2 or b.ndim > 2:
        raise LinAlgError(f"needs one matrix, and a vector or a matrix, not shapes {a.shape} and {b.shape}")
    a = _matrices(a, b)
    sides = _right_side(a, b)
    results = (a.dtype, (a.shape[1], sides.shape[1])), (INT32, ()), (real_dtype(a.dtype), (min(a.shape),))
    x, *rest = _run("lstsq", [a, sides, _tolerance(a, rtol)], *results)
    return bundle(x if b.ndim > 1 else squeeze(x, axis=-1), *rest, names=("x", "rank", "s"))
