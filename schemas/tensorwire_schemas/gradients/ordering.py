"""The gradients of sorts, scans, repeats and weighted counts."""

from collections.abc import Sequence

from ..dtypes import INT64
from ..ops.complex import conj
from ..ops.counting import repeated
from ..ops.creation import filled, iota
from ..ops.elementwise import astype
from ..ops.indexing import index_add, scatter_set, take
from ..ops.movement import concat, flip
from ..ops.scans import cumulative_sum
from ..ops.sorting import argsort
from ..trace import Value
from .places import zeros
from .table import Cotangents, routine_rule, scaled


@routine_rule("sort")
def _sort(gs: Sequence[Value], ys: Sequence[Value], x: Value) -> Cotangents:
    return [scatter_set(zeros(x), argsort(x), gs[0], axis=-1)]


@routine_rule("cumulative_sum")
def _cumulative_sum(gs: Sequence[Value], ys: Sequence[Value], x: Value, *, axis: int) -> Cotangents:
    return [flip(cumulative_sum(flip(gs[0], axis=axis), axis=axis), axis=axis)]


def _shifted(x: Value, by: int, axis: int, fill: int) -> Value:
    """Element i is x's element i + by, if it has one."""
    kept = x.sliced(axis, slice(by, None) if by > 0 else slice(by))
    gap = filled(x, fill, (*x.shape[:axis], x.shape[axis] - kept.shape[axis], *x.shape[axis + 1 :]))
    return concat(*((kept, gap) if by > 0 else (gap, kept)), axis=axis)


@routine_rule("cumulative_prod")
def _cumulative_prod(gs: Sequence[Value], ys: Sequence[Value], x: Value, *, axis: int) -> Cotangents:
    """Solves total[i] = g[i] + x[i + 1] * total[i + 1] by doubling its reach. Dividing by x would fail at zeros."""
    total, factors, reach = astype(gs[0], dtype=x.dtype), _shifted(x, 1, axis, 0), 1
    while reach < x.shape[axis]:
        total = total + scaled(_shifted(total, reach, axis, 0), factors)
        factors, reach = factors * _shifted(factors, reach, axis, 0), 2 * reach
    return [total * conj(_shifted(ys[0], -1, axis, 1))]


@routine_rule("repeat")
def _repeat(gs: Sequence[Value], ys: Sequence[Value], x: Value, counts: Value) -> Cotangents:
    return index_add(zeros(x), repeated(iota(x.trace, size=x.size), counts, ys[0].size), gs[0], axis=0), None


@routine_rule("bincount")
def _bincount(gs: Sequence[Value], ys: Sequence[Value], bins: Value, weights: Value) -> Cotangents:
    return None, take(gs[0], astype(bins, dtype=INT64))
