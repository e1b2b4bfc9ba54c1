"""The graph that a request carries, and its expansion to primitives.

A graph holds structure alone. Handles, numbers and tensor bytes travel beside it, so that its encoded
form can key a cached plan.
"""

from collections.abc import Generator, Sequence
from typing import Annotated, Any, NamedTuple

import msgpack
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from .buffer import Spec
from .documents import unpack
from .errors import GraphError, LimitError, TensorwireError, explain
from .limits import MAX_EDGES, MAX_NODES, MAX_PRIMITIVES
from .ops import lookup
from .trace import SCALARS, Bound, Trace, Value

TENSOR_LEAVES = ("handle", "tensor")
"""Leaves that take the request's next handle, or its next tensor. Those in `SCALARS` take its next number."""

SLOW_OPS = frozenset({"einsum", "pullback", "solve_triangular"})
"""Ops of which one node may take long to expand."""

_NODES_PER_STRETCH = 24

Positions = Annotated[tuple[NonNegativeInt, ...], Field(max_length=MAX_NODES, fail_fast=True)]


class Node(NamedTuple):
    """An op on earlier nodes, which it names by position; or a leaf."""

    op: str
    inputs: Positions = ()
    params: dict[str, Any] | None = None


class Graph(BaseModel):
    model_config = ConfigDict(extra="forbid")

    nodes: Annotated[list[Node], Field(max_length=MAX_NODES, fail_fast=True)]
    keep: Positions = Field((), description="Nodes whose values get the request's new handles.")
    fetch: Positions = Field((), description="Nodes whose values the reply carries.")
    check: Positions = Field((), description="Nodes whose errors, if any, the reply reports.")

    @classmethod
    def decode(cls, data: bytes) -> "Graph":
        try:
            graph = cls.model_validate(unpack(data))
        except ValidationError as error:
            raise GraphError(f"malformed graph: {explain(error)}") from None
        if len(data) > MAX_EDGES and sum([len(node.inputs) for node in graph.nodes]) > MAX_EDGES:
            raise LimitError(f"the nodes of a graph may have {MAX_EDGES} inputs in all")
        for position, node in enumerate(graph.nodes):
            if node.inputs and max(node.inputs) >= position:
                raise GraphError(f"node {position} uses node {max(node.inputs)}, which is not before it", node=position)
        if (last := max(graph.outputs, default=-1)) >= len(graph.nodes):
            raise GraphError(f"the graph returns node {last}, but has only {len(graph.nodes)} nodes")
        return graph

    @property
    def outputs(self) -> tuple[int, ...]:
        return self.keep + self.fetch + self.check


def encode_graph(
    nodes: Sequence[tuple[Any, ...]],
    keep: Sequence[int] = (),
    fetch: Sequence[int] = (),
    check: Sequence[int] = (),
) -> bytes:
    data: bytes = msgpack.packb({"nodes": nodes, "keep": keep, "fetch": fetch, "check": check})
    return data


class Expansion(NamedTuple):
    """A checked graph as primitives. An `input`'s param is its place among the handles, then the tensors."""

    trace: Trace
    nodes: list[Value]
    """The value of each node of the graph."""
    outputs: list[Value]
    """Each is dense, or a row-major view of a whole dense value."""
    ints: int
    floats: int
    bounds: list[tuple[Bound, int]]
    """Each range that an integer must lie in, with the node that demands it."""


def expand(graph: Graph, handles: int, specs: Sequence[Spec]) -> Generator[None, None, Expansion]:
    """Checks every node, with a pause after every few. `specs` describes the `handles` handles, then the tensors."""
    leaves = [node.op for node in graph.nodes]
    if (wanted := tuple(map(leaves.count, TENSOR_LEAVES))) != (handles, len(specs) - handles):
        raise GraphError(
            f"the graph takes {wanted[0]} handles and {wanted[1]} tensors, "
            f"but the request has {handles} and {len(specs) - handles}"
        )
    trace = Trace()
    taken = {"handle": 0, "tensor": handles, "int": 0, "float": 0}
    values: list[Value] = []
    bounds: list[tuple[Bound, int]] = []
    for position, (op, inputs, params) in enumerate(graph.nodes):
        if op in TENSOR_LEAVES:
            value = trace.new("input", (), *specs[taken[op]], taken[op])
            taken[op] += 1
        elif op in SCALARS:
            source = "float" if op == "float" else "int"
            value = trace.scalar(op, taken[source])
            taken[source] += 1
            if source == "int":
                low, high = {"bool": (0, 1), "int": (-(1 << 63), (1 << 63) - 1), "uint": (0, (1 << 64) - 1)}[op]
                bounds.append((Bound(value.params, low, high, op), position))
        else:
            try:
                value = lookup(op).apply(trace, [values[i] for i in inputs], params or {})
            except TensorwireError as error:
                raise error.at(position) from None
            if len(trace.values) > MAX_PRIMITIVES:
                raise LimitError(f"a graph's ops may expand to {MAX_PRIMITIVES} primitives; split it", node=position)
            if trace.bounds:
                bounds += [(bound, position) for bound in trace.bounds]
                trace.bounds.clear()
        values.append(value)
        if position % _NODES_PER_STRETCH == _NODES_PER_STRETCH - 1 or op in SLOW_OPS:
            yield
    for i in graph.outputs:
        if not values[i].whole:
            values[i] = values[i].dense()
    return Expansion(trace, values, [values[i] for i in graph.outputs], taken["int"], taken["float"], bounds)
