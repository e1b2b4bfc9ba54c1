"""Translates a REST graph, whose nodes have ids and any order, to the form that the engine runs."""

import graphlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from tensorwire_schemas.errors import ArgumentError, GraphError, LimitError, TensorwireError, explain, quoted
from tensorwire_schemas.graph import encode_graph
from tensorwire_schemas.limits import MAX_NODES, MAX_PROGRAM_DEPTH
from tensorwire_schemas.ops import lookup
from tensorwire_schemas.trace import Number, scalar_kind

from .models import NON_FINITE, GraphNode, LoopParams, ProgramBody, RunBody


class Translation(NamedTuple):
    graph: bytes
    tensors: list[str]
    """The inputs that the graph's leaves take, in order."""
    ints: list[int]
    floats: list[float]
    ids: dict[str, str]
    """By each node's path, the id to blame."""
    plain: bool
    """Whether it has only ops, and none of the nodes of a program."""


class _Loop(NamedTuple):
    params: LoopParams
    body: "_Block"
    results: list[str]


def _check_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise LimitError(f"a graph may have {MAX_NODES} nodes, counting its inputs, its numbers and its loops' nodes")


class _Block:
    """Nodes in an order in which they can run, and the ids that they need from outside."""

    def __init__(
        self,
        nodes: Sequence[GraphNode],
        given: Collection[str],
        wanted: Iterable[str],
        depth: int = 0,
        counter: Iterator[int] | None = None,
    ) -> None:
        counter = counter or itertools.count(1)
        self.loops: dict[str, _Loop] = {}
        makers: dict[str, GraphNode] = {}
        needs: dict[str, list[str]] = {}
        for node in nodes:
            needs[node.id], made = [name for name in node.inputs if isinstance(name, str)], [node.id]
            if node.op == "loop":
                self.loops[node.id] = loop = _parse_loop(node, depth + 1, counter)
                needs[node.id] += loop.body.outside
                made += loop.results
            for name in made:
                _check_count(next(counter))
                if name in makers or name in given:
                    raise GraphError(f"the id {quoted(name)} is used twice", node=node.id)
                makers[name] = node
        used = dict.fromkeys([name for names in (*needs.values(), wanted) for name in names])
        self.outside: list[str] = [name for name in used if name not in makers and name not in given]
        before = {key: [makers[name].id for name in names if name in makers] for key, names in needs.items()}
        try:
            self.nodes = [makers[name] for name in graphlib.TopologicalSorter(before).static_order()]
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise GraphError(f"the graph has a cycle: {' -> '.join(map(quoted, cycle[:8]))}", node=cycle[0]) from None


def _returned(params: LoopParams) -> list[str]:
    return [*params.next, *params.outputs, *([] if params.until is None else [params.until])]


def _parse_loop(node: GraphNode, depth: int, counter: Iterator[int]) -> _Loop:
    if depth > MAX_PROGRAM_DEPTH:
        raise LimitError(f"loops may be {MAX_PROGRAM_DEPTH} deep", node=node.id)
    try:
        params = LoopParams.model_validate(node.params)
    except ValidationError as error:
        raise ArgumentError(f"loop: {explain(error)}", node=node.id) from None
    given = {params.index, *params.state}
    if not len(node.inputs) == len(params.state) == len(params.next) == len(given) - 1:
        raise GraphError(
            "loop: each part of its state needs an input, an id of its own in `state`, and one in `next`", node=node.id
        )
    results = [f"{node.id}.{name}" for name in (*params.state, *params.outputs, "steps")]
    return _Loop(params, _Block(params.nodes, given, _returned(params), depth, counter), results)


class _Writer:
    """Writes a program, whose numbers are constants."""

    def __init__(self, ids: dict[str, str], arguments: Iterable[str] = (), prefix: str = "") -> None:
        self.ids = ids
        self.prefix = prefix
        self.nodes: list[tuple[Any, ...]] = []
        self.positions = {name: self.add(("argument", (), {"index": i}), name) for i, name in enumerate(arguments)}

    def add(self, node: tuple[Any, ...], blamed: str) -> int:
        self.ids[f"{self.prefix}{len(self.nodes)}"] = blamed
        _check_count(len(self.ids))
        self.nodes.append(node)
        return len(self.nodes) - 1

    def number(self, value: Number, blamed: str) -> int:
        scalar_kind(value)
        return self.add(("const", (), {"value": value}), blamed)

    def position(self, name: str, user: str | None = None) -> int:
        if name not in self.positions:
            if user is not None and name in NON_FINITE:
                return self.number(NON_FINITE[name], user)
            raise GraphError(f"{quoted(name)} is neither an input nor a node")
        return self.positions[name]

    def write(self, block: _Block) -> None:
        for node in block.nodes:
            try:
                inputs = [
                    self.position(x, node.id) if isinstance(x, str) else self.number(x, node.id) for x in node.inputs
                ]
                if node.op == "loop":
                    self._loop(node.id, block.loops[node.id], inputs)
                else:
                    op = node.op if node.op == "number" else lookup(node.op).name
                    self.positions[node.id] = self.add((op, inputs, node.params), node.id)
            except TensorwireError as error:
                raise error.at(node.id if error.node is None else error.node) from None

    def _loop(self, name: str, loop: _Loop, inputs: list[int]) -> None:
        params = loop.params
        outside = [each for each in loop.body.outside if each in self.positions]
        body = _Writer(self.ids, [params.index, *params.state, *outside], f"{self.prefix}{len(self.nodes)}/")
        body.write(loop.body)
        settings = {"count": params.count, "state": len(inputs), "stops": params.until is not None}
        inputs = [*inputs, *map(self.position, outside)]
        self.positions[name] = self.add(
            ("loop", inputs, {"body": body.encode((), _returned(params)), **settings}), name
        )
        for i, result in enumerate(loop.results):
            self.positions[result] = self.add(("result", [self.positions[name]], {"index": i}), result)

    def encode(self, keep: Iterable[str], fetch: Iterable[str]) -> bytes:
        kept, fetched = [*map(self.position, keep)], [*map(self.position, fetch)]
        try:
            return encode_graph(self.nodes, kept, fetched)
        except (OverflowError, ValueError) as error:
            raise ArgumentError(f"a param cannot be represented: {error}") from None


class _RequestWriter(_Writer):
    """Writes a request's graph, whose numbers travel beside it."""

    def __init__(self) -> None:
        super().__init__({})
        self.ints: list[int] = []
        self.floats: list[float] = []

    def number(self, value: Number, blamed: str) -> int:
        kind = scalar_kind(value)
        self.floats.append(value) if kind == "float" else self.ints.append(int(value))
        return self.add((kind,), blamed)


def translate(body: RunBody) -> Translation:
    block, writer, tensors = _Block(body.nodes, body.inputs, ()), _RequestWriter(), []
    for name, value in body.inputs.items():
        if isinstance(value, int | float):
            try:
                writer.positions[name] = writer.number(value, name)
            except TensorwireError as error:
                raise error.at(name) from None
        else:
            tensors.append(name)
            writer.positions[name] = writer.add(("tensor",), name)
    writer.write(block)
    plain = all([node.op not in ("loop", "number") for node in body.nodes])
    return Translation(writer.encode(body.keep, body.fetch), tensors, writer.ints, writer.floats, writer.ids, plain)


def translate_program(body: ProgramBody) -> tuple[bytes, dict[str, str]]:
    """A program that takes the inputs in their order, and the id to blame for each node."""
    writer = _Writer({}, body.inputs)
    writer.write(_Block(body.nodes, body.inputs, ()))
    return writer.encode((), body.fetch), writer.ids
