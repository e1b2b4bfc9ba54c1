"""How a run-time error spreads: to what depends on it, and no further.

A plan either runs whole or raises `Faults` before it has overwritten anything. The engine then prunes
the nodes at fault from the graph, and runs the rest.
"""

from collections.abc import Sequence

from tensorwire_schemas.errors import ArgumentError, IndexingError, TensorwireError, TimeLimitError
from tensorwire_schemas.graph import Expansion, Graph, Node
from tensorwire_schemas.trace import SCALARS, Value

from .tensors import Failure, Tensor

Errors = dict[Value, TensorwireError]

_NOTHING = Node("iota", (), {"size": 0})


class OverdueError(TimeLimitError):
    """A request has gone on past its time limit, so even its quick steps must not run."""


class Faults(Exception):
    """Primitives that cannot be computed."""

    def __init__(self, errors: Errors, stopped: bool = False) -> None:
        self.errors = errors
        self.stopped = stopped
        """Whether they are at fault for their time. Then none of them may run, whatever becomes of its operands."""


def fault(check: Value, found: int, kind: int = 0) -> TensorwireError:
    """The error of a `bounded` primitive, or one kind of a custom kernel's."""
    if check.op == "kernel":
        error: TensorwireError = check.params.error(kind, found)
        return error
    _, high, meaning = check.params
    if meaning == "power":
        return ArgumentError(f"integers cannot be raised to a negative power, such as {found}")
    if meaning != "index":
        return ArgumentError(meaning)
    return IndexingError(f"index {found} is out of bounds for an axis of size {high + 1}")


class Damage:
    """What has failed in one request so far."""

    def __init__(self, graph: Graph, inputs: Sequence[Tensor], request: int | None) -> None:
        self.graph = graph
        self.causes: list[int] = []
        """The nodes at which errors arose."""
        self._request = request
        self._lost: dict[int, Failure] = {}
        self._unwritten: dict[int, Failure] = {}
        self._stale: dict[int, Failure] = {}
        """Values that come from the target of a failed write. They are computed, but only to be written back to it."""
        handles = [i for i, node in enumerate(graph.nodes) if node.op == "handle"]
        tensors = [i for i, node in enumerate(graph.nodes) if node.op == "tensor"]
        for position, tensor in zip(handles + tensors, inputs):
            if (failure := tensor.active_failure()) is not None:
                (self._lost if tensor.block is None else self._unwritten)[position] = failure
        self.prune({})

    def blame(self, faults: Faults, expansion: Expansion) -> None:
        """Prunes the nodes of `self.graph` that need the primitives at fault."""
        reached = dict(faults.errors)
        for value in expansion.trace.values:
            for operand in value.inputs:
                if operand in reached:
                    reached.setdefault(value, reached[operand])
        before = self.graph.nodes
        self.prune({i: reached[value] for i, value in enumerate(expansion.nodes) if value in reached}, faults.stopped)
        if self.graph.nodes == before:
            raise next(iter(faults.errors.values()))

    def prune(self, errors: dict[int, TensorwireError], every: bool = False) -> None:
        nodes, lost, unwritten, stale = list(self.graph.nodes), self._lost, self._unwritten, self._stale
        for position, (op, inputs, _) in enumerate(nodes):
            writes = op == "update" or (op == "copy" and position in unwritten)
            target = inputs[0] if writes and inputs and inputs[0] not in lost else None
            needed = inputs if target is None else inputs[1:]
            earlier = None if target is None else unwritten.get(target) or stale.get(target)
            failure = next((lost[i] for i in needed if i in lost), None)
            doubt = next((f for i in needed if (f := unwritten.get(i) or stale.get(i)) and f is not earlier), None)
            at_fault = position in errors and op not in SCALARS and (every or errors.keys().isdisjoint(inputs))
            if failure is None and at_fault:
                failure = doubt or Failure(errors[position].at(position, op))
                if doubt is None:
                    failure.error.request = self._request
                    self.causes.append(position)
            if target is None:
                if failure is not None:
                    lost[position], nodes[position] = failure, _NOTHING
                elif doubt is not None:
                    stale[position] = doubt
            elif target in stale:
                stale[position] = stale[target]
                if failure or doubt:
                    lost[position], nodes[position] = stale[target], _NOTHING
            elif (cause := failure or doubt) is not None:
                # Its cause may have been reported already, and a write must never fail in silence.
                unwritten[position] = earlier or (Failure(cause.error) if cause.reported else cause)
                nodes[position] = Node("copy", (target,))
            elif earlier is not None:
                unwritten[position] = earlier
        self.graph = self.graph.model_copy(update={"nodes": nodes})

    def mark(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of the pruned graph, with their failures."""
        return [
            Tensor(tensor.spec, None, failure)
            if (failure := self._lost.get(node) or self._stale.get(node))
            else Tensor(tensor.spec, tensor.block, self._unwritten.get(node))
            for node, tensor in zip(self.graph.outputs, outputs)
        ]
