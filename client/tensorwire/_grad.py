"""`grad` and `value_and_grad`: a function's ops are noted as it runs, and then each is pulled back, last first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import COMPLEX, FLOATS, INEXACT
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError, quoted

from . import _creation, _manipulation, _record, _trees
from ._arguments import Axes, integers
from ._array import LazyBuffer
from ._tracing import is_host_array
from ._watching import Entry, Watch, unwatched


class _Params(dict[str, Any]):
    """An op's params as a param, which must be hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))


def _pieces(entry: Entry, g: LazyBuffer) -> Iterator[LazyBuffer]:
    """For a join. A `pullback` for each operand would name all the others."""
    axis, start = (entry.params or {}).get("axis", 0), 0
    if entry.op == "stack":
        yield from _manipulation.unstack(g, axis=axis)
        return
    for x in entry.operands:
        shape = getattr(x, "shape", ())
        stop = start + (getattr(x, "size", 1) if axis is None else shape[axis])
        yield _record.view(g, g.layout().slice((axis or 0) % g.ndim, slice(start, stop))).reshape(shape)
        start = stop


def _backward(entries: list[Entry], last: int, seed: LazyBuffer) -> dict[int, LazyBuffer]:
    """The gradient for each entry that has no sources and that the last depends on."""
    found = {last: seed}
    del entries[last + 1 :]
    while entries:
        op, params, operands, sources, _ = entry = entries.pop()
        if not sources or (g := found.pop(len(entries), None)) is None:
            continue
        operands = [_creation.zeros(x.shape, x.dtype, device=g.device) if type(x) is Spec else x for x in operands]
        joined = op in ("concat", "stack") and g.dtype not in COMPLEX
        pieces = [*_pieces(entry, g)] if joined else [g] if op == "copy" else None
        for i, source in enumerate(sources):
            if source is None:
                continue
            total = [found[source]] if source in found else []
            if pieces is None:
                options = {"op": op, "params": _Params(params or {}), "wrt": i, "onto": bool(total)}
                found[source] = _record.apply("pullback", (*operands, g, *total), options)
            else:
                found[source] = sum(total, pieces[i].astype(operands[i].dtype, copy=False))
    return found


def _variable(leaf: Any, name: str, others: Sequence[Any]) -> LazyBuffer:
    """A copy of an argument's leaf, in a cell that nothing else is on."""
    if type(leaf) is not LazyBuffer and (isinstance(leaf, float | complex) or is_host_array(leaf)):
        leaf = _creation.asarray(leaf, device=_record.common_device(others))
    if type(leaf) is not LazyBuffer or leaf.dtype not in INEXACT:
        found = leaf.dtype if type(leaf) is LazyBuffer else quoted(leaf)
        raise DTypeError(f"only floating-point and complex values have gradients, but {name} is {found}")
    copy = leaf.copy()
    copy._cell.origin = "element" if leaf._is_scalar() else "value"
    return copy


def _loss(result: Any, has_aux: bool) -> LazyBuffer:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise DTypeError("with has_aux=True the function must return two things: its value, and anything else")
    value = result[0] if has_aux else result
    if type(value) is not LazyBuffer or value.dtype not in FLOATS:
        found = value.dtype if type(value) is LazyBuffer else type(value).__name__
        hint = "; to return more, pass has_aux=True" * isinstance(value, tuple)
        raise DTypeError(f"a gradient needs a function that gives a remote floating-point value, not {found}{hint}")
    if value.shape:
        raise ShapeError(f"a gradient needs a function that gives one value, not shape {value.shape}; sum it")
    return value


def value_and_grad(
    function: Callable[..., Any], /, argnums: Axes = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives both what `function` does and its gradient. See `grad`."""
    if not callable(function):
        raise DTypeError(f"a gradient needs a function, not {quoted(function)}")
    places = integers(argnums)

    @functools.wraps(function, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if len({i % len(args) for i in places if -len(args) <= i < len(args)}) != len(places):
            raise ArgumentError(f"argnums={argnums} must name distinct ones of the {len(args)} positional arguments")
        leaves: list[Any] = []
        chosen = {f"argument {i}": args[i] for i in places}
        structure, watch = _trees.flatten(chosen, leaves), Watch()
        others = [*leaves, *args, *kwargs.values()]
        variables = [x if x is None else _variable(x, name, others) for x, name in zip(leaves, _trees.names(structure))]
        arrays = [x for x in variables if x is not None]
        given = dict(zip([i % len(args) for i in places], _trees.unflatten(structure, iter(variables)).values()))

        def forward() -> tuple[Any, LazyBuffer, int | None]:
            result = function(*[given.get(i, x) for i, x in enumerate(args)], **kwargs)
            with watch.pause():
                return result, *watch.source(_loss(result, has_aux))

        result, value, last = watch.run(arrays, forward)
        found = {} if last is None else _backward(watch.entries, last, _creation.ones_like(value))
        slopes = (found[i].copy() if i in found else _creation.zeros_like(x) for i, x in enumerate(arrays))
        gradients = tuple(_trees.unflatten(structure, (x if x is None else next(slopes) for x in variables)).values())
        return result, gradients if isinstance(argnums, Sequence) else gradients[0]

    return both


def grad(function: Callable[..., Any], /, argnums: Axes = 0, *, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of `function`, whose result is one real value.

    The gradient has the containers, shapes and dtypes of argument number `argnums`; several numbers give a tuple.
    With `has_aux`, the function returns its value and anything else, and this gives the gradient and that.
    """
    both = value_and_grad(function, argnums, has_aux=has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = both(*args, **kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


def stop_gradient(x: Any, /) -> Any:
    """A copy of an array, or of each in some containers, that gradients take as a constant."""
    leaves: list[Any] = []
    structure = _trees.flatten(x, leaves)
    with unwatched():
        return _trees.unflatten(structure, iter([x.copy() if type(x) is LazyBuffer else x for x in leaves]))
