"""The rules of the factorizations and the solvers.

Eigenvectors and singular vectors are unique only up to a sign or phase, and so are the columns that complete a
basis up to a rotation. The rules hold for a result that does not depend on that choice.
"""

from collections.abc import Sequence

from ..dtypes import COMPLEX, FLOAT64, promote
from ..layout import Layout
from ..ops import decompositions as d
from ..ops.bundles import slot
from ..ops.complex import conj, imag, real_part
from ..ops.complex_parts import joined
from ..ops.creation import diagonal_offsets, filled, iota, tril, triu
from ..ops.elementwise import abs, astype, equal, sin, where
from ..ops.movement import concat, expand_dims, matrix_transpose, reshape
from ..ops.products import matmul
from ..ops.reductions import any, sum
from ..ops.reductions import min as least
from ..trace import Value
from .table import Cotangents, routine_rule

Values = Sequence[Value]


def _h(x: Value) -> Value:
    return matrix_transpose(conj(x))


def _row(x: Value) -> Value:
    return expand_dims(x, axis=-2)


def _column(x: Value) -> Value:
    return expand_dims(x, axis=-1)


def _slots(bundle: Value) -> list[Value]:
    return [slot(bundle, index=i) for i in range(len(bundle.trace.slots[bundle]))]


def _halves(x: Value, count: int, axis: int = -1) -> list[Value]:
    return [x.sliced(axis % x.ndim, part) for part in (slice(count), slice(count, None))]


def _on_diagonal(x: Value) -> Value:
    return equal(diagonal_offsets(x.trace, *x.shape[-2:]), 0)


def _diagonal(x: Value) -> Value:
    shape, (*strides, down, across), offset = x.layout
    return x.view(Layout(shape[:-1], (*strides, down + across), offset))


def _halved(x: Value) -> Value:
    return where(_on_diagonal(x), x * 0.5, x)


def _folded(g: Value, upper: bool = False) -> Value:
    """From the cotangent of a Hermitian matrix to that of the triangle that stands for it."""
    return _halved((triu if upper else tril)(g + _h(g)))


def _over(x: Value, divisor: Value, matters: Value) -> Value:
    """A zero divisor spoils only what the result depends on."""
    return x / where(equal(divisor, 0) & ~matters, 1, divisor)


def _over_gaps(x: Value, values: Value, used: Value) -> Value:
    """Off the diagonal, x[i, j] / (values[j] - values[i]). `used` says which vectors the result depends on."""
    return _over(x, _row(values) - _column(values), (_row(used) | _column(used)) & ~_on_diagonal(x))


def _leading(q: Value, g: Value, count: int) -> tuple[Value, Value]:
    """The first columns of a unitary matrix, and their cotangent. The other columns turn with them."""
    (first, rest), (g_first, g_rest) = _halves(q, count), _halves(g, count)
    return first, g_first - matmul(rest, matmul(_h(g_rest), first)) if rest.size else g_first


@routine_rule("solve")
def _solve(gs: Values, results: Values, a: Value, b: Value) -> Cotangents:
    g = d.solve(_h(a), gs[0])
    return [-matmul(g, _h(results[0])), g]


@routine_rule("inv")
def _inv(gs: Values, results: Values, a: Value) -> Cotangents:
    return [-matmul(matmul(_h(results[0]), gs[0]), _h(results[0]))]


@routine_rule("det")
def _det(gs: Values, results: Values, a: Value) -> Cotangents:
    """The adjugate is det * inv however near to singular a matrix is, so one that is singular is moved a little."""
    a = astype(a, dtype=promote(a.dtype, FLOAT64))
    places = astype(iota(a.trace, size=a.shape[-1] ** 2) + 1, dtype=FLOAT64)
    nudge = reshape(sin(places * places), shape=a.shape[-2:]) * (sum(abs(a), axis=-1, keepdims=True) * 1e-12 + 1e-100)
    a = where(_row(_column(equal(results[0], 0))), a + nudge, a)
    return [_row(_column(gs[0] * conj(d.det(a)))) * _h(d.inv(a))]


@routine_rule("slogdet")
def _slogdet(gs: Values, results: Values, a: Value) -> Cotangents:
    g = joined(gs[1], imag(gs[0] * conj(results[0]))) if a.dtype in COMPLEX else gs[1]
    return [_row(_column(g)) * _h(d.inv(a))]


@routine_rule("cholesky")
def _cholesky(gs: Values, results: Values, a: Value) -> Cotangents:
    factor = _h(results[0])
    inner = _halved(tril(matmul(factor, gs[0])))
    return [_folded(d.solve_triangular(factor, _h(d.solve_triangular(factor, inner))))]


def _square_qr(q: Value, r: Value, gq: Value, gr: Value) -> Value:
    lower = _halved(tril(matmul(r, _h(gr)) - matmul(_h(gq), q)))
    return _h(d.solve_triangular(r, _h(gq + matmul(q, lower + _h(lower)))))


@routine_rule("qr")
def _qr(gs: Values, results: Values, a: Value, *, mode: str) -> Cotangents:
    if mode == "r":
        results = _slots(d.qr(a))
        gs = [filled(a, 0, results[0].shape), *gs]
    k = min(a.shape[-2:])
    q, gq = _leading(results[0], gs[0], k)
    (r, _), (gr, g_rest) = (_halves(_halves(x, k, -2)[0], k) for x in (results[1], gs[1]))
    if not g_rest.size:
        return [_square_qr(q, r, gq, gr)]
    return [concat(_square_qr(q, r, gq + matmul(_halves(a, k)[1], _h(g_rest)), gr), matmul(q, g_rest), axis=-1)]


@routine_rule("eigh")
def _eigh(gs: Values, results: Values, a: Value, *, upper: bool) -> Cotangents:
    (w, v), (gw, gv) = results, gs
    inner = where(_on_diagonal(v), _row(gw), _over_gaps(matmul(_h(v), gv), w, any(gv, axis=-2)))
    return [_folded(matmul(matmul(v, inner), _h(v)), upper)]


@routine_rule("eigvalsh")
def _eigvalsh(gs: Values, results: Values, a: Value, *, upper: bool) -> Cotangents:
    _, v = _slots(d.eigh(a, upper=upper))
    return [_folded(matmul(v * _row(gs[0]), _h(v)), upper)]


@routine_rule("eig")
def _eig(gs: Values, results: Values, a: Value) -> Cotangents:
    (w, v), (gw, gv) = results, gs
    tangent = gv - v * _row(real_part(_diagonal(matmul(_h(v), gv))))  # the vectors keep their length
    inner = where(_on_diagonal(v), _row(gw), _over_gaps(matmul(_h(v), tangent), conj(w), any(gv, axis=-2)))
    return [d.solve(_h(v), matmul(inner, _h(v)))]


@routine_rule("eigvals")
def _eigvals(gs: Values, results: Values, a: Value) -> Cotangents:
    """`eig` may list the eigenvalues in another order, so each takes the cotangent of the one that is nearest."""
    w, v = _slots(d.eig(a))
    gaps = abs(_column(w) - _row(results[0]))
    nearest = astype(equal(gaps, least(gaps, axis=-1, keepdims=True)), dtype=gaps.dtype)
    g = sum(nearest * _row(gs[0]), axis=-1) / sum(nearest, axis=-1)
    return [d.solve(_h(v), _column(g) * _h(v))]


@routine_rule("svd")
def _svd(gs: Values, results: Values, a: Value, *, full: bool) -> Cotangents:
    s, k = results[1], min(a.shape[-2:])
    (u, gu), (v, gv) = _leading(results[0], gs[0], k), _leading(_h(results[2]), _h(gs[2]), k)
    left, right, used = matmul(_h(u), gu), matmul(_h(v), gv), any(gu, axis=-2) | any(gv, axis=-2)
    turns = _over_gaps((left - _h(left)) * _row(s) + _column(s) * (right - _h(right)), s * s, used)
    diagonal = joined(gs[1], _over(imag(_diagonal(left)), s, used)) if a.dtype in COMPLEX else gs[1]
    g = matmul(u, where(_on_diagonal(left), _row(diagonal), turns))
    if a.shape[-2] > k:
        g = g + _over(gu - matmul(u, left), _row(s), _row(used))
    g = matmul(g, _h(v))
    if a.shape[-1] > k:
        g = g + matmul(u, _h(_over(gv - matmul(v, right), _row(s), _row(used))))
    return [g]


def _through_singular_values(g: Value, a: Value) -> Value:
    u, _, vh = _slots(d.svd(a, full_matrices=False))
    return matmul(u * _row(g), vh)


@routine_rule("svdvals")
def _svdvals(gs: Values, results: Values, a: Value) -> Cotangents:
    return [_through_singular_values(gs[0], a)]


def _through_pinv(g: Value, a: Value, p: Value) -> Value:
    """At a fixed rank. No product is larger than a."""
    if a.shape[-2] < a.shape[-1]:
        return _h(_through_pinv(_h(g), _h(a), _h(p)))
    left, right = matmul(_h(g), matmul(p, _h(p))), matmul(_h(p), matmul(p, _h(g)))
    return left - matmul(a, matmul(p, left)) + right - matmul(right, matmul(p, a)) - matmul(_h(p), matmul(g, _h(p)))


@routine_rule("pinv")
def _pinv(gs: Values, results: Values, a: Value, rtol: Value) -> Cotangents:
    return [_through_pinv(gs[0], a, results[0]), None]


@routine_rule("lstsq")
def _lstsq(gs: Values, results: Values, a: Value, b: Value, rtol: Value) -> Cotangents:
    p = d.pinv(a, rtol)
    return [_through_pinv(matmul(gs[0], _h(b)), a, p) + _through_singular_values(gs[2], a), matmul(_h(p), gs[0]), None]
