"""Writes the script of a request or a program.

A stored program's nodes take the place of its call, so they fuse and fail as any others do. What lies between
loops becomes a plain graph. Nothing here depends on a tensor's type, or on a number that comes with a request.
"""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from tensorwire_schemas.arithmetic import Step, result_kind
from tensorwire_schemas.errors import ArgumentError, GraphError, LimitError, TensorwireError, explain
from tensorwire_schemas.graph import TENSOR_LEAVES, Graph, Node, encode_graph
from tensorwire_schemas.limits import MAX_ITERATIONS, MAX_NODES, MAX_PROGRAM_BYTES, MAX_PROGRAM_DEPTH
from tensorwire_schemas.program import Loop
from tensorwire_schemas.trace import SCALARS, scalar_kind

from .script import TENSOR, Nested, Path, Script, Segment, label

_MAX_EDGES = 8 * MAX_NODES
_MAX_BYTES = 4 * MAX_PROGRAM_BYTES


@dataclass(slots=True)
class _Budget:
    """What a script has taken so far. A few bytes can ask for many copies of a large program."""

    nodes: int = 0
    edges: int = 0
    nbytes: int = 0

    @property
    def weight(self) -> int:
        return self.nodes + self.nbytes // 64 + 32

    def decode(self, program: bytes) -> Graph:
        self.nbytes += len(program)
        if self.nbytes > _MAX_BYTES:
            raise LimitError(f"the programs that a graph calls may have {_MAX_BYTES} bytes, counting each call")
        try:
            return Graph.decode(program)
        except TensorwireError as error:
            raise error.at(None) from None

    def spend(self, graph: Graph) -> None:
        self.nodes += len(graph.nodes) + 1
        self.edges += sum([len(node.inputs) for node in graph.nodes]) + len(graph.outputs)
        if self.nodes > MAX_NODES + 1 or self.edges > _MAX_EDGES:
            raise LimitError(f"a graph may have {MAX_NODES} nodes, counting those of each program that it calls")


def _param(node: Node, name: str, kind: Any) -> Any:
    if node.params is None or node.params.keys() != {name} or not isinstance(node.params[name], kind):
        raise GraphError(f"takes one param, {name}, of the type {getattr(kind, '__name__', kind)}")
    return node.params[name]


def _indexed(node: Node, places: Sequence[int]) -> int:
    index: int = _param(node, "index", int)
    if not 0 <= index < len(places):
        raise GraphError(f"there are {len(places)} to choose from, so none has the index {index}")
    return places[index]


@dataclass(slots=True)
class _Writer:
    """Writes one script. Each tensor and number has a place, which is its index in `kinds` and `paths`."""

    budget: _Budget
    depth: int = 0
    iterations: int = 1
    kinds: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    known: dict[int, Any] = field(default_factory=dict)
    constants: dict[str, int] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    nodes: dict[int, Node] = field(default_factory=dict)
    """The ops, by place, with places as their inputs."""
    stages: list[list[int] | Nested] = field(default_factory=lambda: [[]])
    """Runs of ops, and what comes between them."""

    def place(self, kind: str, path: Path) -> int:
        self.kinds.append(kind)
        self.paths.append(path)
        return len(self.kinds) - 1

    def op(self, node: Node, path: Path) -> int:
        place, run = self.place(TENSOR, path), self.stages[-1]
        assert isinstance(run, list)
        run.append(place)
        self.nodes[place] = node
        return place

    def tensor(self, place: int) -> int:
        return place if self.kinds[place] == TENSOR else self.op(Node("copy", (place,)), self.paths[place])

    def write(
        self,
        graph: Graph,
        arguments: Sequence[int],
        prefix: Path = (),
        leaves: Mapping[int, int] = {},
        programs: Mapping[bytes, bytes] = {},
    ) -> Generator[None, None, list[int]]:
        """Adds a graph, and gives the places of its outputs. Only a request's has `leaves`, and may use `programs`."""
        self.budget.spend(graph)
        places: list[int] = []
        several: dict[int, list[int]] = {}
        for position, node in enumerate(graph.nodes):
            if position % 256 == 255:
                yield
            op, path, place = node.op, (*prefix, position), -1
            inputs = [places[i] for i in node.inputs]
            try:
                if op == "result":
                    if len(inputs) != 1 or node.inputs[0] not in several:
                        raise GraphError("takes one input, which is a call or a loop")
                    place = _indexed(node, several[node.inputs[0]])
                elif -1 in inputs:
                    raise GraphError("a call or a loop has several results; pick one")
                elif position in leaves:
                    place = leaves[position]
                elif op == "argument":
                    place = _indexed(node, arguments)
                elif op == "const":
                    place = self._constant(_param(node, "value", int | float), path)
                elif op == "number":
                    params = dict(node.params or {})
                    about = str(params.pop("about", ""))[:200]
                    name = _param(Node(op, (), params), "op", str)
                    place = self.place(result_kind(name, [self.kinds[i] for i in inputs]), path)
                    self.steps.append(Step(place, name, self.kinds[place], inputs, about))
                elif op == "call" and "program" in (node.params or ()):
                    if (program := programs.get(_param(node, "program", bytes))) is None:
                        raise GraphError("the request lists no stored program with that digest")
                    several[position] = yield from self.write(self.budget.decode(program), inputs, path)
                elif op in ("call", "loop"):
                    several[position] = yield from self._nest(node, inputs, path)
                elif op in TENSOR_LEAVES or op in SCALARS:
                    raise GraphError("a program has arguments and constants in place of such leaves")
                else:
                    place = self.op(Node(op, tuple(inputs), node.params), path)
            except TensorwireError as error:
                raise (error.at(label(path), op) if error.node is None else error.at(error.node)) from None
            places.append(place)
        if -1 in (outputs := [places[i] for i in graph.outputs]):
            raise GraphError("a call or a loop has several results; pick one to return")
        return [self.tensor(place) for place in outputs]

    def _constant(self, value: float, path: Path) -> int:
        key = repr(value)  # tells 0.0 from -0.0, and 1 from 1.0
        if key not in self.constants:
            self.constants[key] = self.place(scalar_kind(value), path)
            self.known[self.constants[key]] = value
        return self.constants[key]

    def _nest(self, node: Node, inputs: list[int], path: Path) -> Generator[None, None, list[int]]:
        try:
            loop = Loop.model_validate(node.params or {}) if node.op == "loop" else None
        except ValidationError as error:
            raise ArgumentError(explain(error)) from None
        inner = _Writer(self.budget, self.depth + 1, self.iterations * (loop.count if loop else 1))
        if inner.depth > MAX_PROGRAM_DEPTH or inner.iterations > MAX_ITERATIONS:
            raise LimitError(f"loops may be {MAX_PROGRAM_DEPTH} deep, with {MAX_ITERATIONS} iterations in all")
        graph = self.budget.decode(loop.body if loop else _param(node, "body", bytes))
        carried, count = loop.state + loop.targets if loop else 0, len(graph.outputs)
        if loop is not None:
            if carried > min(len(inputs), count - loop.stops):
                raise GraphError(f"it carries {carried} values, but has {len(inputs)} inputs and a body with {count}")
            count += 1 - loop.stops
        inputs[:carried] = map(self.tensor, inputs[:carried])
        kinds = ["int"] * (loop is not None) + [self.kinds[i] for i in inputs]
        body = yield from inner.script(graph, kinds, path)
        results = [self.place(TENSOR, path) for _ in range(count)]
        self.stages += [Nested(inputs, results, [], body, loop, path), []]
        return results

    def script(
        self,
        graph: Graph,
        kinds: Sequence[str],
        prefix: Path = (),
        leaves: Mapping[int, int] = {},
        programs: Mapping[bytes, bytes] = {},
    ) -> Generator[None, None, Script]:
        arguments = [self.place(kind, prefix) for kind in kinds]
        outputs = yield from self.write(graph, arguments, prefix, leaves, programs)
        stages: list[Segment | Nested] = []
        wanted = set(outputs)
        for each in reversed(self.stages):
            if not wanted.isdisjoint(each if isinstance(each, list) else each.results):
                stage = self._segment(each, wanted) if isinstance(each, list) else each
                uses = Counter(stage.inputs)
                stage.last = [i not in wanted and uses[i] == 1 and self.kinds[i] == TENSOR for i in stage.inputs]
                wanted.update(stage.inputs)
                stages.append(stage)
                yield
        blank = [self.known.get(place) for place in range(len(kinds), len(self.kinds))]
        return Script(kinds, blank, self.steps, self.paths, stages[::-1], outputs, self.budget.weight)

    def _segment(self, run: list[int], wanted: set[int]) -> Segment:
        """Its leaves come in the order of their use, so that equal work gives equal bytes, and finds its plan."""
        segment = Segment([], [place for place in run if place in wanted], [], b"", [], [], [])
        nodes: list[tuple[Any, ...]] = []
        positions: dict[int, int] = {}

        def add(place: int, node: tuple[Any, ...]) -> int:
            positions[place] = len(nodes)
            nodes.append(node)
            segment.paths.append(self.paths[place])
            return positions[place]

        def leaf(place: int) -> int:
            if place in positions:
                return positions[place]
            kind = self.kinds[place]
            (segment.inputs if kind == TENSOR else segment.floats if kind == "float" else segment.ints).append(place)
            return add(place, (kind,))

        def operand(place: int) -> int:
            """An earlier stage's view is taken again, where passing it on would copy it."""
            if place in positions or (node := self.nodes.get(place)) is None or node.op != "view":
                return leaf(place)
            return add(place, (node.op, [*map(leaf, node.inputs)], node.params))

        for place in run:
            op, inputs, params = self.nodes[place]
            add(place, (op, [*map(operand, inputs)], params))
        segment.graph = encode_graph(nodes, [positions[place] for place in segment.results])
        return segment


def of_program(program: bytes, kinds: Sequence[str]) -> Generator[None, None, Script]:
    """The script of a program, on arguments of those kinds."""
    budget = _Budget()
    return (yield from _Writer(budget).script(budget.decode(program), kinds))


def of_request(graph: Graph, programs: Mapping[bytes, bytes]) -> Generator[None, None, Script]:
    """The script of a request's graph. Its arguments are the handles, the tensors, the ints and then the floats."""
    order = {"handle": 0, "tensor": 1, "bool": 2, "int": 2, "uint": 2, "float": 3}
    found = sorted([(order[node.op], i, node.op) for i, node in enumerate(graph.nodes) if node.op in order])
    kinds = [TENSOR if op in TENSOR_LEAVES else op for _, _, op in found]
    leaves = {position: place for place, (_, position, _) in enumerate(found)}
    return (yield from _Writer(_Budget()).script(graph, kinds, (), leaves, programs))
