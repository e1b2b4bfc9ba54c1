"""Translates a REST graph, whose nodes have ids and any order, to the form that the engine runs."""

import graphlib
from typing import Any, NamedTuple

from tensorwire_schemas.errors import ArgumentError, GraphError, TensorwireError, quoted
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.ops import lookup
from tensorwire_schemas.trace import Number, scalar_kind

from .elements import NON_FINITE
from .models import GraphNode, RunBody


class Translation(NamedTuple):
    graph: bytes
    tensors: list[str]
    """The inputs that the graph's leaves take, in order."""
    ints: list[int]
    floats: list[float]
    ids: list[str]
    """For each node of the graph, the id to blame."""


def _ordered(body: RunBody) -> list[GraphNode]:
    nodes: dict[str, GraphNode] = {}
    for node in body.nodes:
        if node.id in nodes or node.id in body.inputs:
            raise GraphError(f"the id {quoted(node.id)} is used twice", node=node.id)
        nodes[node.id] = node
    needs = {node.id: [name for name in node.inputs if isinstance(name, str) and name in nodes] for node in body.nodes}
    try:
        return [nodes[name] for name in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise GraphError(f"the graph has a cycle: {' -> '.join(map(quoted, cycle[:8]))}", node=cycle[0]) from None


def translate(body: RunBody) -> Translation:
    nodes: list[tuple[Any, ...]] = []
    result = Translation(b"", [], [], [], [])
    positions: dict[str, int] = {}

    def add(node: tuple[Any, ...], blamed: str) -> int:
        nodes.append(node)
        result.ids.append(blamed)
        return len(nodes) - 1

    def number(value: Number, blamed: str) -> int:
        kind = scalar_kind(value)
        result.floats.append(value) if kind == "float" else result.ints.append(int(value))
        return add((kind,), blamed)

    def position(name: str, user: str | None = None) -> int:
        if name not in positions:
            if user is not None and name in NON_FINITE:
                return number(NON_FINITE[name], user)
            raise GraphError(f"{quoted(name)} is neither an input nor a node")
        return positions[name]

    ordered = _ordered(body)
    current: str | None = None
    try:
        for current, value in body.inputs.items():
            if isinstance(value, int | float):
                positions[current] = number(value, current)
            else:
                result.tensors.append(current)
                positions[current] = add(("tensor",), current)
        for node in ordered:
            current = node.id
            inputs = [position(x, current) if isinstance(x, str) else number(x, current) for x in node.inputs]
            positions[current] = add((lookup(node.op).name, inputs, node.params), current)
    except TensorwireError as error:
        raise error.at(current) from None
    keep, fetch = [position(name) for name in body.keep], [position(name) for name in body.fetch]
    try:
        return result._replace(graph=encode_graph(nodes, keep, fetch))
    except (OverflowError, ValueError) as error:
        raise ArgumentError(f"a param cannot be represented: {error}") from None
