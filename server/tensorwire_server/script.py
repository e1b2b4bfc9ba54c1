"""A graph with calls, loops or arithmetic, as stages that the engine can run. `splicing` writes one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorwire_schemas.arithmetic import Step
from tensorwire_schemas.program import Loop

Path = tuple[int, ...]
"""A node's position in its graph, after those of the calls and loops that lead there."""

TENSOR = "tensor"


def label(path: Path) -> int | str | None:
    """A path, as an error names it."""
    return "/".join(map(str, path)) if len(path) > 1 else path[0] if path else None


@dataclass(slots=True)
class Stage:
    """It reads and writes places in the script's list of values."""

    inputs: list[int]
    results: list[int]
    last: list[bool]
    """Which of its inputs nothing else needs afterwards."""


@dataclass(slots=True)
class Segment(Stage):
    """A plain graph. Its inputs are its tensors."""

    graph: bytes
    ints: list[int]
    floats: list[int]
    paths: list[Path]
    """For each node of the graph."""


@dataclass(slots=True)
class Nested(Stage):
    """Another script: a loop's body, or a program that runs once."""

    body: "Script"
    loop: Loop | None
    path: Path


class Script(NamedTuple):
    """A run has a list of values: the arguments, and then a copy of `blank`."""

    kinds: Sequence[str]
    """Of the arguments: "tensor", or a kind of number."""
    blank: list[Any]
    steps: list[Step]
    paths: list[Path]
    """For each place."""
    stages: list[Segment | Nested]
    outputs: list[int]
    weight: int
    """For a cache. It counts the scripts inside this one."""
