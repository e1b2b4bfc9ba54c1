"""Linear algebra on batches of matrices, which lie in the last two axes.

A failure that depends on the data, such as a singular matrix, raises `LinAlgError` when a result is read.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, NamedTuple, overload

from numpy.typing import DTypeLike

from tensorwire_schemas.errors import ArgumentError, LimitError, LinAlgError, ShapeError, quoted
from tensorwire_schemas.ops.einsum import LETTERS

from . import _products, _record
from ._arguments import integer
from ._creation import eye, zeros
from ._elementwise import matmul
from ._manipulation import broadcast_to, matrix_transpose, reshape, together
from ._norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from ._products import tensordot, vecdot

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq",
    "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv",
    "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: LazyBuffer
    eigenvectors: LazyBuffer


class QRResult(NamedTuple):
    Q: LazyBuffer
    R: LazyBuffer


class SlogdetResult(NamedTuple):
    sign: LazyBuffer
    logabsdet: LazyBuffer


class SVDResult(NamedTuple):
    U: LazyBuffer
    S: LazyBuffer
    Vh: LazyBuffer


def cholesky(x: Operand, /, *, upper: bool = False) -> LazyBuffer:
    """The lower or upper triangular factor of a positive-definite matrix, of which only that triangle is read."""
    return _record.apply("cholesky", (x,), {"upper": bool(upper)})


def det(x: Operand, /) -> LazyBuffer:
    """The determinant."""
    return _record.apply("det", (x,))


def slogdet(x: Operand, /) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude."""
    return SlogdetResult(*_record.apply_several("slogdet", (x,), {}))


def inv(x: Operand, /) -> LazyBuffer:
    """The inverse."""
    return _record.apply("inv", (x,))


def solve(x1: Operand, x2: Operand, /) -> LazyBuffer:
    """The x for which x1 @ x is x2, which is one vector or a batch of matrices."""
    return _record.apply("solve", (x1, x2))


def solve_triangular(a: Operand, b: Operand, /, *, lower: bool = False, unit_diagonal: bool = False) -> LazyBuffer:
    """`solve` for triangular matrices. The other triangle is not read."""
    return _record.apply("solve_triangular", (a, b), {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)})


@overload
def qr(x: Operand, /, mode: Literal["reduced", "complete"] = ...) -> QRResult: ...
@overload
def qr(x: Operand, /, mode: Literal["r"]) -> LazyBuffer: ...
def qr(x: Operand, /, mode: str = "reduced") -> QRResult | LazyBuffer:
    """An orthonormal Q and an upper-triangular R whose product is x; or in mode "r", R alone."""
    if mode == "r":
        return _record.apply("qr", (x,), {"mode": "r"})
    return QRResult(*_record.apply_several("qr", (x,), {"mode": str(mode)}))


def _triangle(uplo: str) -> dict[str, bool]:
    if uplo not in ("L", "U", "l", "u"):
        raise ArgumentError(f'UPLO must be "L" or "U", not {quoted(uplo)}')
    return {"upper": uplo in "Uu"}


def eigh(x: Operand, /, UPLO: str = "L") -> EigResult:
    """A Hermitian matrix's eigenvalues, ascending, and its eigenvectors as columns. One triangle is read."""
    return EigResult(*_record.apply_several("eigh", (x,), _triangle(UPLO)))


def eigvalsh(x: Operand, /, UPLO: str = "L") -> LazyBuffer:
    """A Hermitian matrix's eigenvalues, ascending. One triangle is read."""
    return _record.apply("eigvalsh", (x,), _triangle(UPLO))


def eig(x: Operand, /) -> EigResult:
    """The eigenvalues, and the right eigenvectors as columns. Both are always complex."""
    return EigResult(*_record.apply_several("eig", (x,), {}))


def eigvals(x: Operand, /) -> LazyBuffer:
    """The eigenvalues, which are always complex."""
    return _record.apply("eigvals", (x,))


@overload
def svd(
    x: Operand, /, full_matrices: bool = ..., compute_uv: Literal[True] = ..., hermitian: bool = ...
) -> SVDResult: ...
@overload
def svd(
    x: Operand, /, full_matrices: bool = ..., *, compute_uv: Literal[False], hermitian: bool = ...
) -> LazyBuffer: ...
def svd(
    x: Operand, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | LazyBuffer:
    """U, the singular values S, descending, and Vh; or S alone. `hermitian` is a hint, and is not used."""
    if not compute_uv:
        return svdvals(x)
    return SVDResult(*_record.apply_several("svd", (x,), {"full_matrices": bool(full_matrices)}))


def svdvals(x: Operand, /) -> LazyBuffer:
    """The singular values, descending."""
    return _record.apply("svdvals", (x,))


def pinv(
    x: Operand, /, rcond: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> LazyBuffer:
    """The pseudo-inverse. Singular values up to `rtol`, or NumPy's `rcond`, times the largest count as zero.

    By default that is the longer side times epsilon. `hermitian` is a hint, and is not used.
    """
    if rcond is not None and rtol is not None:
        raise ArgumentError("pinv: give rcond or rtol, not both")
    return _record.apply("pinv", [x, *[each for each in (rcond, rtol) if each is not None]])


def lstsq(a: Operand, b: Operand, /, rcond: float | None = None) -> tuple[LazyBuffer, ...]:
    """The least x that minimizes |a @ x - b|, the squared residuals, the rank of a, and its singular values.

    There is a residual for each column of b if a has more rows than columns, whatever its rank; otherwise none.
    """
    a, b = together((a, b))
    x, rank, sizes = _record.apply_several("lstsq", (a, b) if rcond is None else (a, b, rcond), {})
    if a.shape[0] <= a.shape[1]:
        return x, zeros(0, dtype=sizes.dtype, device=a.device), rank, sizes
    misses = abs(a @ x - b)
    return x, reshape((misses * misses).sum(0), -1), rank, sizes


def matrix_power(x: Operand, n: int, /) -> LazyBuffer:
    """The product of n copies of x, or for a negative n, of its inverse."""
    x, n = _record.as_array(x), integer(n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"matrix_power: needs square matrices in the last two axes, not shape {x.shape}")
    if n == 0:
        return broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape).copy()
    result = base = inv(x) if n < 0 else x.copy()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def multi_dot(matrices: Iterable[Operand], /) -> LazyBuffer:
    """The product of matrices, taken in a cheap order. The first and the last may be vectors."""
    chain = together(matrices)
    if len(chain) < 2:
        raise ArgumentError("multi_dot: needs at least two arrays")
    if len(chain) == 2:
        return _products.dot(*chain)
    if len(chain) >= len(LETTERS):
        raise LimitError(f"multi_dot: takes at most {len(LETTERS) - 1} arrays, not {len(chain)}")
    shapes = [x.shape for x in chain]
    if {len(shapes[0]), len(shapes[-1])} - {1, 2} or {len(shape) for shape in shapes[1:-1]} != {2}:
        raise LinAlgError(f"multi_dot: needs matrices, or vectors at the ends, not shapes {shapes}")
    if any(left[-1] != right[0] for left, right in pairwise(shapes)):
        raise ShapeError(f"multi_dot: shapes {shapes} do not align")
    terms = [LETTERS[i : i + 2] for i in range(len(chain))]
    terms[0], terms[-1] = terms[0][-len(shapes[0]) :], terms[-1][: len(shapes[-1])]
    return _products.einsum(",".join(terms), *chain)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> LazyBuffer:
    """The cross product of vectors of 3 elements."""
    return _products.cross(x1, x2, axis=axis)


def outer(x1: Operand, x2: Operand, /) -> LazyBuffer:
    """The matrix of each element of one vector times each of another."""
    a, b = together((x1, x2))
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"outer: needs two vectors, not shapes {a.shape} and {b.shape}")
    return _products.outer(a, b)


def diagonal(x: Operand, /, *, offset: int = 0) -> LazyBuffer:
    """A read-only view of each matrix's diagonal."""
    return _products.diagonal(x, offset, -2, -1)


def trace(x: Operand, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> LazyBuffer:
    """The sum of each matrix's diagonal."""
    return _products.trace(x, offset, -2, -1, dtype)
