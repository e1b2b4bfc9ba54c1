"""`loop`: a body that is traced once, and that the server runs many times."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import BOOL, INT64
from tensorwire_schemas.errors import ArgumentError, DTypeError, LimitError, ShapeError, TracingError, quoted
from tensorwire_schemas.layout import checked_size
from tensorwire_schemas.limits import MAX_ITERATIONS

from . import _creation, _record, _trees
from ._arguments import integer
from ._array import LazyBuffer
from ._jit import Jitted
from ._record import Cell
from ._tracers import is_number, tracing_tape
from ._tracing import TracingTape, is_host_array


class LoopResult(NamedTuple):
    state: Any
    """What the last iteration returned."""
    outputs: Any
    """The body's outputs, each stacked along a new first axis of size `count`. After an early stop, zeros."""
    steps: LazyBuffer
    """How many iterations ran, as a 0-d int64."""


def loop(
    count: int,
    body: Callable[[int, Any], tuple[Any, Any]],
    state: Any = None,
    *,
    until: Callable[[Any], Any] | None = None,
) -> LoopResult:
    """Has the server run `state, output = body(i, state)` for each i in `range(count)`.

    The state and the output are arrays, containers of them, or None. The body may write to arrays that it closes
    over. If `until(state)`, a 0-d bool, is true after an iteration, that one is the last.
    """
    count = integer(count)
    if not 0 <= count <= MAX_ITERATIONS:
        raise (ArgumentError if count < 0 else LimitError)(f"a loop has 0 to {MAX_ITERATIONS} iterations, not {count}")
    if tracing_tape() is None:
        return Jitted(lambda: _loop(count, body, state, until))()
    return _loop(count, body, state, until)


def _arrays(tree: Any, device: Any) -> tuple[_trees.Structure, list[Any]]:
    """A tree's leaves, with numbers and NumPy's arrays as remote ones."""
    leaves: list[Any] = []
    structure = _trees.flatten(tree, leaves)
    for i, leaf in enumerate(leaves):
        if is_number(leaf) or is_host_array(leaf):
            leaves[i] = _creation.asarray(leaf, device=device)
            leaves[i]._cell.origin = "element" if is_number(leaf) else "value"
    return structure, leaves


def _next_state(structure: _trees.Structure, before: list[Any], returned: Any) -> list[Any]:
    after: list[Any] = []
    if _trees.flatten(returned, after) != structure:
        raise ArgumentError("a loop's body must return its state in the same containers that it was given")
    for i, (old, new, name) in enumerate(zip(before, after, _trees.names(structure, "state"))):
        if type(old) is not LazyBuffer:
            if type(new) is not type(old) or new != old:
                raise DTypeError(f"{name} is not an array or a number, so it must stay {quoted(old)}")
            continue
        if type(new) is not LazyBuffer:
            new = after[i] = _creation.asarray(new, old.dtype if is_number(new) else None, device=old.device)
        if new._spec != old._spec:
            raise (ShapeError if new.dtype == old.dtype else DTypeError)(
                f"a loop's state must keep its type, but {name} goes from {old.dtype} {old.shape} "
                f"to {new.dtype} {new.shape}"
            )
    return after


def _only_arrays(leaves: list[Any]) -> list[LazyBuffer]:
    return [leaf for leaf in leaves if type(leaf) is LazyBuffer]


def _with_arrays(structure: _trees.Structure, leaves: list[Any], arrays: list[LazyBuffer]) -> Any:
    replacements = iter(arrays)
    return _trees.unflatten(structure, (next(replacements) if type(x) is LazyBuffer else x for x in leaves))


def _loop(
    count: int, body: Callable[[int, Any], tuple[Any, Any]], state: Any, until: Callable[[Any], Any] | None
) -> LoopResult:
    outer = tracing_tape()
    assert outer is not None
    given: list[Any] = []
    _trees.flatten(state, given)
    structure, leaves = _arrays(state, outer.common_device(given))
    first = _only_arrays(leaves)
    with TracingTape() as tape:
        if (iterations := max(count, 1) * outer.iterations) > MAX_ITERATIONS:
            raise LimitError(f"loops inside one another may have {MAX_ITERATIONS} iterations in all, not {iterations}")
        tape.iterations, index = iterations, tape.scalar(0)
        before = [tape.argument(x._spec, "element" if x._is_scalar() else "value") for x in first]
        for x, traced in zip(first, before):
            traced._frozen = x._frozen
        replacements = iter(before)
        traced_leaves = [next(replacements) if type(x) is LazyBuffer else x for x in leaves]
        returned = body(index, _trees.unflatten(structure, iter(traced_leaves)))  # type: ignore[arg-type]
        if type(returned) is not tuple or len(returned) != 2:
            raise DTypeError("a loop's body must return two things, its state and its output; either may be None")
        after = _only_arrays(_next_state(structure, traced_leaves, returned[0]))
        output_structure, outputs = _arrays(returned[1], outer.root.device)
        rows = [tape.position(x) for x in _only_arrays(outputs)]
        if until is not None:
            stop = _creation.asarray(until(_with_arrays(structure, leaves, after)), device=outer.root.device)
            if stop._spec != (BOOL, ()):
                raise DTypeError(f"`until` must give a bool of shape (), not {stop.dtype} {stop.shape}")
            rows.append(tape.position(stop))
        following = [*map(tape.position, after)]

        # State that the body writes to and hands on is the caller's own array, as it would be in a Python loop.
        in_place = [i for i, x in enumerate(before) if after[i] is x and x._cell in tape.written]
        unchanged = [i for i, x in enumerate(before) if after[i] is x and x._cell not in tape.written]
        replaced = [i for i, x in enumerate(before) if after[i] is not x]
        closure = [*tape.cells][len(before) :]
        _check_apart([outer.resolved(x._cell) for x in first], in_place, unchanged, closure, tape.written)
        written = {cell: tape.written[cell] for cell in closure if cell in tape.written}
        read = [cell for cell in closure if cell not in written]
        arguments = [
            *[(tape.cells[before[i]._cell], outer.position(first[i])) for i in replaced + in_place],
            *[(tape.cells[cell], outer.value(cell)) for cell in (*written, *read)],
            *[(tape.cells[before[i]._cell], outer.position(first[i])) for i in unchanged],
            *[(leaf, outer.number(scalar)) for scalar, leaf in tape.scalars[1:]],
        ]
        carried = [*[following[i] for i in replaced + in_place], *[tape.values[cell] for cell in written]]
        program = tape.program([tape.scalars[0][1], *[leaf for leaf, _ in arguments]], carried + rows)
        origins = ["element" if x._is_scalar() else "value" for x in after]

    specs = [Spec(x.dtype, (count, *x.shape)) for x in _only_arrays(outputs)]
    for spec in specs:
        checked_size(spec.shape, spec.dtype.itemsize)
    if count == 0:
        device = outer.root.device
        stacks = [_creation.zeros(shape, dtype, device=device) for dtype, shape in specs]
        steps = _creation.zeros((), INT64, device=device)
        return LoopResult(
            _with_arrays(structure, leaves, first), _with_arrays(output_structure, outputs, stacks), steps
        )

    params = {"body": program, "count": count, "state": len(replaced), "targets": len(carried) - len(replaced)}
    node = "loop", [position for _, position in arguments], params | {"stops": until is not None}
    outer.size += len(tape.nodes) + tape.size
    outer.sites.update({f"{len(outer.nodes)}/{path}": site for path, site in tape.sites.items()})
    results = iter(outer.results(node, len(carried) + len(specs) + 1, _record.site()))
    last = first.copy()
    for i in replaced:
        last[i] = outer.new(first[i]._spec, origins[i], next(results))
    for i in in_place:
        if first[i]._layout is None:
            outer.assign(first[i]._cell, next(results), "update")
        else:
            _record.write(first[i], outer.new(first[i]._spec, "value", next(results)))
    for cell, origin in written.items():
        outer.assign(cell, next(results), origin)
    stacks = [outer.new(spec, "stack", next(results)) for spec in specs]
    steps = outer.new(Spec(INT64, ()), "element", next(results))
    return LoopResult(_with_arrays(structure, leaves, last), _with_arrays(output_structure, outputs, stacks), steps)


def _check_apart(
    cells: list[Cell], in_place: list[int], unchanged: list[int], closure: list[Cell], written: dict[Cell, str]
) -> None:
    """The body sees each array of the state apart from all others, so no write may need to reach it by another way."""
    handed_on = [cells[i] for i in in_place + unchanged]
    if any([handed_on.count(cells[i]) > 1 or cells[i] in closure for i in in_place]) or any(
        [cells[i] in written for i in unchanged]
    ):
        raise TracingError(
            "a loop's body writes to memory that an array of its state shares with another array that it uses; "
            "let the body close over them, and leave them out of the state"
        )
