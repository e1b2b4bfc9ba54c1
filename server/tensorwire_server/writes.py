"""Which of a request's new handles stand for older arrays that it writes to. It is asked only of a refused request."""

import contextlib
from collections.abc import Generator, Mapping

from pydantic import ValidationError

from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.graph import Graph
from tensorwire_schemas.messages import Run
from tensorwire_schemas.program import Loop

_Sources = dict[int, int]
"""By a node's position, what it is a later value of."""


def _index(params: Mapping[str, object] | None) -> int:
    index = (params or {}).get("index")
    return index if isinstance(index, int) else -1


def _follow(graph: Graph, leaves: _Sources, programs: Mapping[bytes, _Sources]) -> _Sources:
    """The nodes that come from those leaves by one write or more. `programs` says the same of each one's results."""
    written: _Sources = {}
    for position, (op, inputs, params) in enumerate(graph.nodes):
        target = None
        if op == "update" and inputs:
            target = inputs[0]
        elif op == "result" and inputs:
            whole, index = graph.nodes[inputs[0]], _index(params)
            if whole.op == "loop":
                loop = Loop.model_validate(whole.params)
                index = index if 0 <= index - loop.state < loop.targets else -1
            elif whole.op == "call" and isinstance(name := (whole.params or {}).get("program"), bytes):
                index = programs.get(name, {}).get(index, -1)
            else:
                continue
            target = whole.inputs[index] if 0 <= index < len(whole.inputs) else None
        if target is not None and (source := written.get(target, leaves.get(target))) is not None:
            written[position] = source
    return written


def _of_program(program: bytes) -> _Sources:
    """For each result that is a written argument, that argument."""
    graph = Graph.decode(program)
    arguments = {i: _index(node.params) for i, node in enumerate(graph.nodes) if node.op == "argument"}
    written = _follow(graph, arguments, {})
    return {result: written[node] for result, node in enumerate(graph.outputs) if node in written}


def written_handles(request: Run, programs: Mapping[bytes, bytes]) -> Generator[None, None, dict[int, int]]:
    """For each such new handle, the one that its array had before. `programs` are those that it lists, by digest."""
    results = {}
    for name, program in programs.items():
        yield
        with contextlib.suppress(TensorwireError, ValidationError):
            results[name] = _of_program(program)
    yield
    with contextlib.suppress(TensorwireError, ValidationError):
        graph = Graph.decode(request.graph)
        handles = dict(zip([i for i, node in enumerate(graph.nodes) if node.op == "handle"], request.handles))
        olds = handles | _follow(graph, handles, results)
        return {new: olds[i] for new, i in zip(request.new, graph.keep) if i in olds}
    return {}
