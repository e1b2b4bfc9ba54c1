"""Follows a script on types alone, to check it, to learn its results' types, or to explain it."""

from collections.abc import Sequence
from typing import Any

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.explanation import Explanation
from tensorwire_schemas.graph import Expansion, Graph, expand

from .compiler.compiler import Compiler
from .executor import Job
from .runner import STEPS, check_iteration
from .script import Nested, Script, Segment, label

Parts = list[tuple[Expansion, list[bool]]]
"""Each plain graph, with the inputs that it may overwrite."""


def survey(
    script: Script, arguments: Sequence[Spec | None], dying: Sequence[bool] = (), parts: Parts | None = None
) -> Job[list[Spec]]:
    """The types of the results. An argument that is a number has None for its type."""
    types: list[Any] = [*arguments, *script.blank]
    owned = [*(dying or [False] * len(arguments)), *[True] * len(script.blank)]
    for stage in script.stages:
        yield None
        inputs = [types[i] for i in stage.inputs]
        given = [last and owned[i] for i, last in zip(stage.inputs, stage.last)]
        if isinstance(stage, Segment):
            try:
                expansion = yield from expand(Graph.decode(stage.graph), 0, inputs)
            except TensorwireError as error:
                raise error.at(label(stage.paths[error.node]) if isinstance(error.node, int) else None) from None
            results = [Spec(value.dtype, value.shape) for value in expansion.outputs]
            if parts is not None:
                parts.append((expansion, given))
        else:
            results = yield from _nested(stage, inputs, given, parts)
        for place, spec in zip(stage.results, results):
            types[place] = spec
    return [types[place] for place in script.outputs]


def _nested(stage: Nested, inputs: list[Any], dying: list[bool], parts: Parts | None) -> Job[list[Spec]]:
    if (loop := stage.loop) is None:
        return (yield from survey(stage.body, inputs, dying, parts))
    carried = loop.state + loop.targets
    dying = [0 < i <= carried for i in range(len(inputs) + 1)]
    results = yield from survey(stage.body, [None, *inputs], dying, parts)
    try:
        check_iteration(loop, inputs[:carried], results)
    except TensorwireError as error:
        raise error.at(label(stage.path)) from None
    stacks = [Spec(dtype, (loop.count, *shape)) for dtype, shape in results[carried : len(results) - loop.stops]]
    return [*results[:carried], *stacks, STEPS]


def explain(
    compiler: Compiler, script: Script, arguments: Sequence[Spec | None], dying: Sequence[bool]
) -> Job[Explanation]:
    """A loop's body appears once. Where there are several plans, each value's name begins with its plan's number."""
    parts: Parts = []
    yield from survey(script, arguments, dying, parts)
    whole = Explanation(device=compiler.backend.name, steps=[], memory=[], output_bytes=0, arena_bytes=0)
    for number, (expansion, donated) in enumerate(parts):
        part = yield from compiler.explain(expansion, donated)
        prefix = f"{number}." if len(parts) > 1 else ""
        for step in part.steps:
            step.reads, step.writes = ([prefix + name for name in names] for names in (step.reads, step.writes))
        for slot in part.memory:
            slot.name = prefix + slot.name
        whole.steps += part.steps
        whole.memory += part.memory
        whole.output_bytes += part.output_bytes
        whole.arena_bytes = max(whole.arena_bytes, part.arena_bytes)
    return whole
