"""`loop`: a body that is traced once, and that the server runs many times."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorwire_schemas.arithmetic import calculate
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import BOOL, INT64, promote
from tensorwire_schemas.errors import (
    ArgumentError,
    DTypeError,
    LimitError,
    ShapeError,
    TensorwireError,
    TracingError,
    quoted,
)
from tensorwire_schemas.layout import checked_size
from tensorwire_schemas.limits import MAX_ITERATIONS
from tensorwire_schemas.program import Loop

from . import _creation, _record, _trees
from ._arguments import integer
from ._array import LazyBuffer
from ._device import Device
from ._jit import Jitted
from ._record import Cell
from ._tracers import Scalar, example, is_number, tracing_tape, varies
from ._tracing import TracingTape, is_host_array
from ._watching import WATCHES, present_watch, unwatched

Body = Callable[[int, Any], tuple[Any, Any]]
Until = Callable[[Any], Any] | None

_STEPS = Spec(INT64, ())


class LoopResult(NamedTuple):
    """What `loop` gives."""

    state: Any
    """What the last iteration returned."""
    outputs: Any
    """The body's outputs, each stacked along a new first axis of size `count`. After an early stop, zeros."""
    steps: LazyBuffer
    """How many iterations ran, as a 0-d int64."""


def loop(count: int, body: Body, state: Any = None, *, until: Until = None) -> LoopResult:
    """Has the server run `state, output = body(i, state)` for each i in `range(count)`.

    The state and the output are arrays, containers of them, or None. The body may write to arrays that it closes
    over. If `until(state)`, a 0-d bool, is true after an iteration, that one is the last.
    """
    count = integer(count)
    if not 0 <= count <= MAX_ITERATIONS:
        raise (ArgumentError if count < 0 else LimitError)(f"a loop has 0 to {MAX_ITERATIONS} iterations, not {count}")
    if count and WATCHES and present_watch():
        return _unrolled(count, body, state, until)
    traced = functools.partial(_loop, count, body, state, until)
    with contextlib.nullcontext() if count else unwatched():  # a body that never runs has no part in a gradient
        return Jitted(traced)() if tracing_tape() is None else traced()


class _Tree:
    """A state or an output, with its numbers and NumPy's arrays as remote ones. Its other leaves never change."""

    def __init__(self, tree: Any, device: Device) -> None:
        self.leaves: list[Any] = []
        self.structure = _trees.flatten(tree, self.leaves)
        self.uploads: list[Cell] = []
        for i, leaf in enumerate(self.leaves):
            if is_number(leaf) or is_host_array(leaf):
                self.leaves[i] = _creation.asarray(leaf, device=device)
                self.leaves[i]._cell.origin = "element" if is_number(leaf) or isinstance(leaf, np.generic) else "value"
                self.uploads.append(self.leaves[i]._cell)
        self.arrays: list[LazyBuffer] = [leaf for leaf in self.leaves if type(leaf) is LazyBuffer]

    def holding(self, arrays: list[LazyBuffer]) -> Any:
        """The same containers, with other arrays."""
        others = iter(arrays)
        return _trees.unflatten(self.structure, (next(others) if type(x) is LazyBuffer else x for x in self.leaves))


def _origin(x: LazyBuffer) -> str:
    """For a cell that takes its place, and must act as a scalar if it does."""
    return "element" if x._is_scalar() else "value"


def _next_state(state: _Tree, returned: Any) -> list[LazyBuffer]:
    leaves: list[Any] = []
    if _trees.flatten(returned, leaves) != state.structure:
        raise ArgumentError("a loop's body must return its state in the same containers that it was given")
    arrays = []
    for old, new, name in zip(state.leaves, leaves, _trees.names(state.structure, "state")):
        if type(old) is not LazyBuffer:
            if type(new) is not type(old) or new != old:
                raise DTypeError(f"{name} is not an array or a number, so it must stay {quoted(old)}")
            continue
        dtype = promote(old.dtype, type(example(new))) if is_number(new) and not isinstance(new, bool) else None
        arrays.append(new := _creation.asarray(new, dtype, device=old.device))
        if new._spec != old._spec:
            raise (ShapeError if new.dtype == old.dtype else DTypeError)(
                f"a loop's state must keep its type, but {name} goes from {old.dtype} {old.shape} "
                f"to {new.dtype} {new.shape}"
            )
    return arrays


def _flag(value: Any, device: Device) -> LazyBuffer:
    flag = _creation.asarray(value, device=device)
    if flag._spec != (BOOL, ()):
        raise DTypeError(f"`until` must give a bool of shape (), not {flag.dtype} {flag.shape}")
    return flag


def _pair(returned: Any) -> tuple[Any, Any]:
    if type(returned) is not tuple or len(returned) != 2:
        raise DTypeError("a loop's body must return two things, its state and its output; either may be None")
    return returned


def _unrolled(count: int, body: Body, first: Any, until: Until) -> LoopResult:
    """A gradient needs the values of every iteration, so it takes the body's ops that many times."""
    leaves: list[Any] = []
    _trees.flatten(first, leaves)
    device = _record.common_device(leaves)
    state, rows = _Tree(first, device), []
    arrays = state.arrays
    for i in range(count):
        following, output = _pair(body(i, state.holding(arrays)))
        arrays, outputs = _next_state(state, following), _Tree(output, device)
        rows.append([x.copy() for x in outputs.arrays])
        if until is not None and _flag(until(state.holding(arrays)), device):
            break
    blanks = [[_creation.zeros_like(x) for x in rows[0]]] * (count - len(rows)) if len(rows) < count else []
    stacks = [_record.apply("stack", column, {"axis": 0}) for column in zip(*rows, *blanks)]
    return LoopResult(state.holding(arrays), outputs.holding(stacks), _creation.asarray(len(rows), device=device))


class _Body:
    """A traced body, as a program with its inputs on the outer tape. Its state is sorted by what becomes of it."""

    def __init__(self, outer: TracingTape, count: int, body: Body, state: _Tree, until: Until) -> None:
        first = state.arrays
        with TracingTape() as tape:
            tape.iterations = max(count, 1) * outer.iterations
            if tape.iterations > MAX_ITERATIONS:
                raise LimitError(f"loops inside one another may have {MAX_ITERATIONS} iterations in all")
            index: Any = tape.scalar(0)
            before = [tape.argument(x._spec, _origin(x)) for x in first]
            for x, traced in zip(first, before):
                traced._frozen = x._frozen
            returned = _pair(body(index, state.holding(before)))
            after, self.output = _next_state(state, returned[0]), _Tree(returned[1], outer.root.device)
            flags = [] if until is None else [_flag(until(state.holding(after)), outer.root.device)]
            rows = self.output.arrays + flags
            following, results = [*map(tape.position, after)], [*map(tape.position, rows)]

            self.replaced = {i: _origin(after[i]) for i, x in enumerate(before) if after[i] is not x}
            # State that the body writes to and hands on is the caller's own array, as it would be in a Python loop.
            self.in_place = [i for i, x in enumerate(before) if after[i] is x and x._cell in tape.written]
            unchanged = [i for i, x in enumerate(before) if after[i] is x and x._cell not in tape.written]
            closure = [*tape.cells][len(before) :]
            self.written = {cell: tape.written[cell] for cell in closure if cell in tape.written}
            operands = {*following, *results, *[i for node in tape.nodes if len(node) > 1 for i in node[1]]}
            used = [cell for cell, leaf in tape.cells.items() if leaf in operands or cell in tape.written]
            cells = [[tape.resolved(x._cell) for x in arrays] for arrays in (first, before, after)]
            _check_apart(count, cells[0], cells[1], cells[2], used, tape)
            for i, x in enumerate(before):
                if x._cell in tape.written and (i in self.replaced or first[i]._cell in state.uploads):
                    raise TracingError(
                        "a loop's body writes to an array of its state that it does not hand on in the same place, or "
                        "that is NumPy's, so the caller's array would not change; write to a .copy() of it"
                    )
            _check_steps(
                tape, index, [*range(1, min(count, 4)), *range(4, count)[-1:]] if until is None else range(1, count)[:1]
            )

            self.aliases: dict[int, LazyBuffer | int | None] = {}
            """For state that ends on shared memory: an array from outside, another place in the state, or None."""
            for i in self.replaced:
                x, cell = after[i], cells[2][i]
                owner = min([j for j, each in enumerate(cells[2]) if each is cell], key=self.replaced.__contains__)
                if cell in closure and not varies(x.layout().offset):
                    self.aliases[i] = x
                elif (cell in closure or owner != i) and not x._is_scalar():
                    self.aliases[i] = owner if x is after[owner] and owner != i else None
                    if self.aliases[i] is None and owner in self.replaced and cell not in closure:
                        self.aliases[owner] = None

            carried, read = [*self.replaced, *self.in_place], [cell for cell in closure if cell not in self.written]
            arguments = {
                **{tape.cells[before[i]._cell]: outer.position(first[i]) for i in carried},
                **{tape.cells[cell]: outer.value(cell) for cell in (*self.written, *read)},
                **{tape.cells[before[i]._cell]: outer.position(first[i]) for i in unchanged},
                **{leaf: outer.number(scalar) for scalar, leaf in tape.scalars[1:]},
            }
            results[:0] = [*[following[i] for i in carried], *[tape.values[cell] for cell in self.written]]
            self.program = tape.program([tape.number(index), *arguments], results)
        self.inputs, self.sites, self.size = [*arguments.values()], tape.sites, len(tape.nodes) + tape.size


def _loop(count: int, function: Body, first: Any, until: Until) -> LoopResult:
    outer = tracing_tape()
    assert outer is not None
    state = _Tree(first, outer.root.device)
    body, last = _Body(outer, count, function, state, until), state.arrays.copy()
    specs = [Spec(x.dtype, (count, *x.shape)) for x in body.output.arrays]
    if count == 0:
        *stacks, steps = [_creation.zeros(shape, dtype, device=outer.root.device) for dtype, shape in (*specs, _STEPS)]
        return LoopResult(state.holding(last), body.output.holding(stacks), steps)
    for spec in specs:
        checked_size(spec.shape, spec.dtype.itemsize)

    targets = len(body.in_place) + len(body.written)
    params = Loop(body=body.program, count=count, state=len(body.replaced), targets=targets, stops=until is not None)
    outer.size += body.size
    outer.sites.update({f"{len(outer.nodes)}/{path}": site for path, site in body.sites.items()})
    node = "loop", body.inputs, params.model_dump()
    results = iter(outer.results(node, params.state + targets + len(specs) + 1, _record.site()))
    for i, origin in body.replaced.items():
        last[i] = outer.new(last[i]._spec, origin, next(results))
    for i in body.in_place:
        if last[i]._layout is None:  # a write would read the old value, which then could not be overwritten
            outer.assign(last[i]._cell, next(results), "update")
        else:
            _record.write(last[i], outer.new(last[i]._spec, "value", next(results)))
    for cell, origin in body.written.items():
        outer.assign(cell, next(results), origin)
    for i, alias in body.aliases.items():
        if alias is None:  # it is a copy, and a write to it would not reach the array that it is a view of
            last[i]._frozen = True
        else:
            last[i] = last[alias] if isinstance(alias, int) else alias
    stacks = [outer.new(spec, "stack", next(results)) for spec in specs]
    return LoopResult(state.holding(last), body.output.holding(stacks), outer.new(_STEPS, "element", next(results)))


def _check_apart(
    count: int, first: list[Cell], before: list[Cell], after: list[Cell], used: list[Cell], tape: TracingTape
) -> None:
    """The body sees each array of the state apart from all others, so no write may need to reach it by another way.

    This follows whose memory each array of the state would have in Python, from one iteration to the next.
    """
    written, seen = [cell for cell in used if cell in tape.written], set()
    held: list[Hashable] = [*first]
    for _ in range(count if written else 0):
        memory = dict(zip(before, held))
        users = Counter([memory.get(cell, cell) for cell in used])
        if any([users[memory.get(cell, cell)] > 1 for cell in written]):
            raise TracingError(
                "a loop's body writes to memory that an array of its state shares with another array that it uses, "
                "at first or once the body has returned it; give the state a .copy(), or let the body close over "
                "the arrays and leave them out of the state"
            )
        following = [memory.get(cell, cell) for cell in after]
        # What the body made is not what it will make next time, and is known by the first place that holds it.
        held = [x if x in tape.cells or x in first else following.index(x) for x in following]
        if tuple(held) in seen:
            return
        seen.add(tuple(held))


def _check_steps(tape: TracingTape, index: Scalar, values: Iterable[int]) -> None:
    """Tries the body's arithmetic on other indices, for a shape or a type that would change with them."""
    for value in values:
        known: dict[int, Any] = {id(index): value}
        for result, name, operands in tape.varying:
            numbers = [known.get(id(x), example(x)) for x in operands]
            try:
                known[id(result)] = calculate(name, type(result.value).__name__, numbers)
            except TensorwireError as error:
                resized = name == "slice" and numbers[1] - numbers[0] != example(operands[1]) - example(operands[0])
                if resized or name == "expect":
                    raise TracingError(
                        f"at the loop's index {value}, {error}. Keep the length fixed and use a mask, "
                        "as in `tw.where(tw.arange(len(x)) <= i, x, 0)` for `x[: i + 1]`."
                    ) from None
                if name == "pow" and type(result.value) is int and numbers[1] < 0:
                    raise TracingError(f"at the loop's index {value}, {error}") from None
                break  # it is out of range, which ends the loop if it gets that far
