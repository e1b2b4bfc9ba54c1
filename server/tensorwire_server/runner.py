"""Runs scripts: each plain stage through the engine, and each loop one iteration at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensorwire_schemas.arithmetic import replay
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import BOOL, INT64, NAMES
from tensorwire_schemas.errors import DeviceError, DTypeError, GraphError, ShapeError, TensorwireError
from tensorwire_schemas.graph import Graph, encode_graph
from tensorwire_schemas.layout import row_major
from tensorwire_schemas.program import Loop

from . import splicing
from .cache import Cache
from .engine import NOTHING, Call, Engine, Outcome
from .executor import BRIEF, Job
from .script import TENSOR, Nested, Path, Script, Segment, label
from .tensors import Failure, Tensor

STEPS = Spec(INT64, ())
"""The type of a loop's last result."""

_FEW_STEPS = 1024
_UNPLACED = -1
"""The request of an error that still names a node of a segment."""


def check_iteration(loop: Loop, state: Sequence[Spec | None], results: Sequence[Spec | None]) -> None:
    """Checks the types that a loop's body gives. None stands for a value that has failed."""
    for before, after in zip(state, results):
        if before != after and before is not None and after is not None:
            raise (ShapeError if before.dtype == after.dtype else DTypeError)(
                f"loop: its state must keep its type, but {before.dtype} {before.shape} "
                f"becomes {after.dtype} {after.shape}"
            )
    if loop.stops and (flag := results[-1]) not in (None, (BOOL, ())):
        raise DTypeError(f"loop: it stops on a bool of shape (), not on {flag.dtype} {flag.shape}")


def _types(tensors: Sequence[Tensor]) -> list[Spec | None]:
    return [None if tensor.block is None else tensor.spec for tensor in tensors]


@functools.lru_cache(maxsize=256)
def _stacking(row: Spec, count: int) -> tuple[bytes, bytes]:
    """A graph that makes zeros for that many rows, and one that writes a row."""
    zeros = "full", (0,), {"shape": (count, *row.shape), "dtype": NAMES[row.dtype]}
    write = "update", (0, 1, 2), {"shape": row.shape, "strides": row_major(row.shape)}
    return encode_graph([("bool",), zeros], [1]), encode_graph([("tensor",), ("tensor",), ("int",), write], [3])


class Request(NamedTuple):
    """What is known of a request's graph."""

    script: Script
    counts: tuple[int, ...]
    """Of its tensors, ints, floats and kept values."""
    fetched: int


@dataclass(slots=True)
class _Run:
    """One request's progress."""

    engine: Engine
    request: int | None
    failed: dict[int | str, None] = field(default_factory=dict)

    def script(self, script: Script, arguments: Sequence[Any], dying: Sequence[bool]) -> Job[list[Tensor]]:
        """A dying argument is given up. A number that cannot be calculated raises before anything has run."""
        values, owned = [*arguments, *script.blank], [*dying, *[True] * len(script.blank)]
        if len(script.steps) > _FEW_STEPS:
            yield None
        try:
            replay(script.steps, values)
        except TensorwireError as error:
            raise error.at(label(script.paths[int(error.node or 0)])) from None
        for stage in script.stages:
            if stage is not script.stages[0]:
                yield BRIEF
            inputs = [values[i] for i in stage.inputs]
            given = [last and owned[i] for i, last in zip(stage.inputs, stage.last)]
            if type(stage) is Segment:
                ints, floats, keeps = (
                    [+values[i] for i in stage.ints],
                    [values[i] for i in stage.floats],
                    len(stage.results),
                )
                results = yield from self._graph(stage.graph, stage.paths, inputs, given, ints, floats, keeps)
            else:
                assert type(stage) is Nested
                results = yield from self._nested(stage, inputs, given)
            # A result may lie over an input, and a later stage can overwrite it only as its one holder.
            for tensor in itertools.compress(inputs, given):
                tensor.release()
            for place, tensor in zip(stage.results, results):
                values[place] = tensor
        return [values[place].share() for place in script.outputs]

    def _graph(
        self,
        graph: bytes,
        paths: Sequence[Path],
        inputs: Sequence[Tensor],
        dying: Sequence[bool],
        ints: Sequence[int],
        floats: Sequence[float] = (),
        keeps: int = 1,
    ) -> Job[Sequence[Tensor]]:
        """Runs a plain graph, whose errors are blamed on those paths."""
        call = Call(graph, inputs, 0, dying, keeps, ints, floats, _UNPLACED)
        try:
            outcome = yield from self.engine.run(call)
        except TensorwireError as error:
            raise error.at(label(paths[error.node]) if isinstance(error.node, int) else None) from None
        for tensor in outcome.kept if outcome.failed else ():
            if tensor.failure is not None and (found := tensor.failure.error).request == _UNPLACED:
                self._blame(found, label(paths[int(found.node or 0)]))
        return outcome.kept

    def _blame(self, error: TensorwireError, node: int | str | None) -> None:
        error.node, error.request = node, self.request
        if node is not None:
            self.failed[node] = None

    def _nested(self, stage: Nested, inputs: list[Any], dying: list[bool]) -> Job[list[Tensor]]:
        """An error that stops it fails all its results. The targets of a loop keep what was written until then."""
        loop = stage.loop
        try:
            if loop is None:
                return (yield from self.script(stage.body, inputs, dying))
            inputs = inputs.copy()
            ended = yield from self._iterate(stage, loop, inputs, dying.copy())
            if isinstance(ended, list):
                return ended
        except DeviceError:
            raise
        except TensorwireError as error:
            ended = Failure(error.at(None))
            self._blame(ended.error, label(stage.path) if error.node is None else error.node)
        results = [Tensor(NOTHING, None, ended) for _ in stage.results]
        for i in range(loop.state, loop.state + loop.targets) if loop else ():
            unseen = Failure(ended.error) if ended.reported else ended
            results[i] = Tensor(inputs[i].spec, inputs[i].block, inputs[i].active_failure() or unseen)
        return results

    def _iterate(self, stage: Nested, loop: Loop, inputs: list[Any], dying: list[bool]) -> Job[list[Tensor] | Failure]:
        """Keeps `inputs` up to date. Gives the results, or the failure of the value that says when to stop."""
        pool, carried = self.engine.pool, loop.state + loop.targets
        stacks: dict[int, Tensor] = {}
        steps = pool.allocate(STEPS, STEPS.nbytes)  # now, so that a loop cannot fail after its last write
        dying[carried:] = [False] * (len(dying) - carried)
        for index in range(loop.count):
            yield None
            if (reason := self.engine.stopped()) is not None:
                raise reason.at(None)  # a copy, whose traceback this frame does not hold
            before = _types(inputs[:carried])
            results = yield from self.script(stage.body, [index, *inputs], [False, *dying])
            check_iteration(loop, before, _types(results))
            for tensor in itertools.compress(inputs, dying):
                tensor.release()
            inputs[:carried], dying[:carried] = results[:carried], [True] * carried
            for i in range(carried, len(results) - loop.stops):
                stacks[i] = yield from self._stacked(stacks.get(i), results[i], index, loop.count, stage.path)
                results[i].release()
            if loop.stops:
                if (failure := results[-1].active_failure()) is not None:
                    return failure
                if pool.download(results[-1]):
                    break
                results[-1].release()
        pool.write(steps, [np.array(index + 1, STEPS.dtype).tobytes()])
        return [*inputs[:carried], *stacks.values(), steps]

    def _stacked(self, stack: Tensor | None, row: Tensor, index: int, count: int, path: Path) -> Job[Tensor]:
        """Outputs are gathered here and not by the body, whose plan then serves any count."""
        if (failure := row.active_failure()) is not None and (stack is None or stack.block is not None):
            return Tensor(NOTHING, None, failure)
        if stack is None:
            (stack,) = yield from self._graph(_stacking(row.spec, count)[0], [path] * 2, [], [], [0])
            stack.report()  # without room for its outputs, the loop is not worth going on with
        if stack.block is None:
            return stack
        graph, offset = _stacking(row.spec, count)[1], index * math.prod(row.spec.shape)
        return (yield from self._graph(graph, [path] * 4, [stack, row], [True, False], [offset]))[0]


class Runner:
    """Its generators belong to the executor."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._requests: Cache[Request] = Cache(400_000)
        self._programs: Cache[Script] = Cache(400_000)

    def request(self, call: Call, programs: Callable[[], Mapping[bytes, bytes]]) -> Job[Request]:
        """`programs` gives those that the graph may call, by digest. It is asked only about a new graph."""
        known = self._requests.get(call.graph)
        if known is None:
            yield None
            graph = Graph.decode(call.graph)
            script = yield from splicing.of_request(graph, programs())
            tensors, floats = script.kinds.count(TENSOR), script.kinds.count("float")
            counts = tensors, len(script.kinds) - tensors - floats, floats, len(graph.keep)
            known = Request(script, counts, len(graph.keep) + len(graph.fetch))
            self._requests.put(call.graph, known, script.weight + len(call.graph) // 64)
        if (given := (len(call.inputs), len(call.ints), len(call.floats), call.keeps)) != known.counts:
            raise GraphError(
                "the graph takes {} tensors, {} ints, {} floats and {} new handles, ".format(*known.counts)
                + "but the request has {}, {}, {} and {}".format(*given)
            )
        return known

    def program(self, program: bytes, kinds: tuple[str, ...]) -> Job[Script]:
        script = self._programs.get((program, kinds))
        if script is None:
            yield None
            script = yield from splicing.of_program(program, kinds)
            self._programs.put((program, kinds), script, script.weight)
        return script

    def run(self, call: Call, programs: Callable[[], Mapping[bytes, bytes]]) -> Job[Outcome]:
        """`Engine.run`, for a graph that may have the nodes of a program."""
        script, counts, fetched = yield from self.request(call, programs)
        run, numbers = _Run(self.engine, call.request), [*call.ints, *call.floats]
        outputs = yield from run.script(script, [*call.inputs, *numbers], [*call.dying, *[False] * len(numbers)])
        return Outcome(outputs[: counts[3]], outputs[counts[3] : fetched], outputs[fetched:], [*run.failed])

    def call(self, program: bytes, arguments: Sequence[Any], kinds: tuple[str, ...]) -> Job[list[Tensor]]:
        """Runs a program on tensors, which stay as they are, and numbers."""
        script = yield from self.program(program, kinds)
        return (yield from _Run(self.engine, None).script(script, arguments, [False] * len(arguments)))
