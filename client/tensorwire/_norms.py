"""Norms of vectors and matrices, and what else follows from singular values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tensorwire_schemas.dtypes import COMPLEX, FLOAT32, FLOAT64, INEXACT, NARROW
from tensorwire_schemas.errors import ArgumentError, LinAlgError, quoted
from tensorwire_schemas.layout import normalize_axes

from . import _record
from ._arguments import Axes, integers, optional_axes
from ._elementwise import isnan, sqrt, where
from ._manipulation import expand_dims, moveaxis, reshape, together
from ._tracers import concrete

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand

Order = float | str | None


def _wide(x: LazyBuffer) -> LazyBuffer:
    """In the dtype in which a norm is computed."""
    return x.astype(FLOAT32) if x.dtype in NARROW else x if x.dtype in INEXACT else x.astype(FLOAT64)


def _rounded(result: LazyBuffer, like: LazyBuffer) -> LazyBuffer:
    return result.astype(like.dtype) if like.dtype in NARROW else result


def _largest(x: LazyBuffer, axis: Axes | None, keepdims: bool = False) -> LazyBuffer:
    """Of magnitudes, so that of none is 0."""
    return x.max(axis, keepdims=keepdims) if x.size else x.sum(axis, keepdims=keepdims)


def _singular(x: LazyBuffer, hermitian: bool = False) -> LazyBuffer:
    return abs(_record.apply("eigvalsh", (x,))) if hermitian else _record.apply("svdvals", (x,))


def vector_norm(x: Operand, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2) -> LazyBuffer:
    """sum(abs(x) ** ord) ** (1 / ord) over the given axes, or all. Order 0 counts the elements that are not zero."""
    x, ord = _record.as_array(x), concrete(ord)
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise ArgumentError(f"{quoted(ord)} is not an order of a norm for vectors")
    wide = _wide(x)
    if ord == 2:
        squares = wide.real * wide.real + wide.imag * wide.imag if x.dtype in COMPLEX else wide * wide
        return _rounded(abs(sqrt(squares.sum(axis, keepdims=keepdims))), x)  # abs makes the gradient at 0 zero
    size = abs(wide)
    if ord == math.inf:
        result = _largest(size, axis, keepdims)
    elif ord == -math.inf:
        result = size.min(axis, keepdims=keepdims)
    elif ord in (0, 1):
        result = (size if ord else size != 0).sum(axis, size.dtype, keepdims=keepdims)
    else:
        result = abs((size ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord)))
    return _rounded(result, x)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Order = "fro") -> LazyBuffer:
    """The norm "fro" or "nuc", or that of order 1, 2 or inf. A negative order takes the least in place of the most."""
    x, ord = _record.as_array(x), concrete(ord)
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        sizes = _singular(x)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = abs(_wide(x)).sum(normalize_axes((-2, -1), x.ndim)[ord not in (1, -1)])
    else:
        raise ArgumentError(f"{quoted(ord)} is not an order of a norm for matrices")
    result = sizes.sum(-1) if ord == "nuc" else _largest(sizes, -1) if float(ord) > 0 else sizes.min(-1)
    return _rounded(expand_dims(result, (-2, -1)) if keepdims else result, x)


def norm(x: Operand, /, ord: Order = None, axis: Axes | None = None, keepdims: bool = False) -> LazyBuffer:
    """`vector_norm` over one axis, or `matrix_norm` over two. With no order and no axis, that of the flattened x."""
    x = _record.as_array(x)
    axes = normalize_axes(optional_axes(axis), x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise ArgumentError(f"a norm is taken over one axis or two, not {len(axes)}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(result, integers(axes)) if keepdims else result


def cond(x: Operand, /, p: Order = None) -> LazyBuffer:
    """The norm of x times that of its inverse. It is infinite, or huge, if x is singular."""
    x = _wide(_record.as_array(x))
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise LinAlgError(f"cond: needs matrices that are not empty, not shape {x.shape}")
    if p in (None, 2, -2):
        sizes = _singular(x)
        ratio = sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
        return where(isnan(ratio), math.inf, ratio)
    singular = _record.apply_several("slogdet", (x,), {})[0] == 0
    identity = _record.apply("eye", (), {"n_rows": x.shape[-1], "dtype": "bool"}, x.device)
    inverse = _record.apply("inv", (where(reshape(singular, (*singular.shape, 1, 1)), identity, x),))
    return where(singular, math.inf, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p))


def matrix_rank(
    x: Operand, /, tol: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> LazyBuffer:
    """How many singular values exceed `tol`, or `rtol` times the largest: by default the longer side times epsilon."""
    x = _record.as_array(x)
    if tol is not None and rtol is not None:
        raise ArgumentError("matrix_rank: give tol or rtol, not both")
    if x.ndim < 2:
        return (x != 0).any().astype(int)
    sizes = _singular(x, hermitian)
    if tol is None:
        tol = _largest(sizes, -1) * (max(x.shape[-2:]) * float(np.finfo(sizes.dtype).eps) if rtol is None else rtol)
    return (sizes > expand_dims(together((sizes, tol))[1], -1)).sum(-1)
