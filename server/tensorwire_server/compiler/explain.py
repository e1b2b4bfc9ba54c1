"""Describes a schedule for people to read."""

from collections.abc import Generator, Hashable

from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.explanation import Explanation, Slot, Step
from tensorwire_schemas.trace import Value

from ..backends.base import Backend
from .placement import Home
from .schedule import Schedule

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "dot": "dot"}


def _op(value: Value) -> str:
    if value.op == "library":
        return str(value.params.routine)
    return _REDUCTIONS[value.params[0]] if value.op == "reduce" else value.op


def explain(schedule: Schedule, backend: Backend) -> Generator[None, None, Explanation]:
    homes = schedule.placement.homes
    names = {value: f"v{i}" for i, value in enumerate(sorted(homes, key=lambda value: value.index))}
    outputs = {home: i for i, home in enumerate(schedule.placement.allocated)}

    def place(home: Home) -> str:
        if home.in_arena:
            return f"the arena at {home.offset:,}"
        return f"output {outputs[home]}" if home in outputs else f"input {home.value.params}"

    steps = []
    sources: dict[Hashable, str] = {}
    for members, call, lower, effects in schedule.steps:
        if call is not None and call.recipe not in sources:
            yield
            sources[call.recipe] = backend.render(lower(call.recipe, backend.target))
        steps.append(
            Step(
                kind="library" if call is None else "kernel",
                ops=[*map(_op, members)],
                reads=[names[value] for value in sorted(effects.reads, key=lambda value: value.index)],
                writes=[names[value] for value in effects.writes],
                source=None if call is None else sources[call.recipe],
            )
        )
    return Explanation(
        device=backend.name,
        steps=steps,
        memory=[
            Slot(name=name, dtype=NAMES[value.dtype], shape=value.shape, nbytes=value.nbytes, place=place(homes[value]))
            for value, name in names.items()
        ],
        output_bytes=sum([value.nbytes for value in schedule.placement.allocated.values()]),
        arena_bytes=schedule.placement.arena,
    )
