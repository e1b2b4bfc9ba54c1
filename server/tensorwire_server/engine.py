"""Runs graphs: by a cached plan if there is one, by the reference if they are small and new, else by a new plan."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import BOOL, Array
from tensorwire_schemas.errors import CancelledError, GraphError, OutOfMemoryError, TensorwireError, TimeLimitError
from tensorwire_schemas.graph import SLOW_OPS, Expansion, Graph, encode_graph, expand
from tensorwire_schemas.trace import Value

from .cache import Cache
from .compiler.compiler import Compiler
from .compiler.plan import Plan, Stopped
from .compiler.prepare import live
from .executor import BRIEF_SECONDS, Job, briefly, until
from .failures import Damage, Faults, OverdueError
from .memory import Pool
from .reference import interpret
from .settings import Execution
from .tensors import Tensor

_SMALL_GRAPH_BYTES = 1 << 14
_SMALL_VALUE = 1 << 14
_SMALL_GRAPH = 1 << 20
_PATIENCE_SECONDS = 1
_ONCE_WEIGHT = 10_000
_FREE_OPS = frozenset({"input", "scalar", "const", "view", "empty"})

NOTHING = Spec(BOOL, (0,))
"""The type of a tensor that could not be computed."""


@dataclass(slots=True)
class Call:
    """One use of an encoded graph."""

    graph: bytes
    inputs: Sequence[Tensor]
    """For the graph's "handle" leaves, then for its "tensor" leaves."""
    handles: int
    dying: Sequence[bool]
    """Which inputs the caller gives up, so that their memory may be overwritten."""
    keeps: int
    """How many kept values the caller has places for."""
    ints: Sequence[int] = ()
    floats: Sequence[float] = ()
    request: int | None = None


@dataclass(slots=True)
class Outcome:
    kept: Sequence[Tensor]
    fetched: Sequence[Tensor]
    checked: Sequence[Tensor]
    failed: Sequence[int | str] = ()
    """The nodes at which run-time errors arose."""


class _Checked:
    """What is known of a valid graph on inputs of given types."""

    __slots__ = ("bounds", "expansion", "fetched", "kept", "plan", "seconds", "steady", "weight")

    def __init__(self, graph: Graph, expansion: Expansion) -> None:
        self.expansion = expansion
        self.kept = len(graph.keep)
        self.fetched = self.kept + len(graph.fetch)
        self.bounds = [(slot, low, high) for (slot, low, high, _), _ in expansion.bounds]
        self.plan: Plan | None = None
        self.steady = all([value.op != "kernel" for value in expansion.trace.values])
        """Whether one run takes about as long as another. A custom kernel's loops may depend on its data."""
        self.weight = 0
        self.seconds = math.inf
        """How long the plan's last run took."""

    def admit(self, call: Call) -> None:
        expansion, ints = self.expansion, call.ints
        if len(ints) != expansion.ints or len(call.floats) != expansion.floats or call.keeps != self.kept:
            raise GraphError(
                f"the graph takes {expansion.ints} ints, {expansion.floats} floats and {self.kept} new handles, "
                f"but the request has {len(ints)}, {len(call.floats)} and {call.keeps}"
            )
        for slot, low, high in self.bounds:
            if not low <= ints[slot] <= high:
                bound, node = expansion.bounds[self.bounds.index((slot, low, high))]
                raise bound.error(ints[slot]).at(node)


def _never() -> None:
    return None


class Engine:
    """Its generators belong to the executor, and pause before each long stretch of work."""

    def __init__(
        self, pool: Pool, execution: Execution = "auto", compiler: Compiler | None = None, stopped: Stopped = _never
    ) -> None:
        self.pool = pool
        self.compiler = compiler or Compiler(pool.backend)
        self.execution = execution
        self.stopped = stopped
        self.launched = self.compiled = self.hits = self.misses = 0
        self.plans: Cache[_Checked] = Cache(200_000)
        self._once: Cache[_Checked] = Cache(_ONCE_WEIGHT)
        """Plans that have not recurred yet. A stream of new shapes stays small here, and pushes no others out."""
        self._seen: Cache[bool] = Cache(4096)

    def run(self, call: Call) -> Job[Outcome]:
        """Raises if the call is invalid. A run-time error is instead left in the outputs that depend on it."""
        damage, stopped = None, self.stopped
        for tensor in call.inputs:
            if tensor.failure is not None:
                yield None
                damage = Damage(Graph.decode(call.graph), call.inputs, call.request)
                call = replace(call, inputs=[t if t.block else Tensor(NOTHING, None) for t in call.inputs])
                break
        while True:
            if damage is not None:
                graph = damage.graph
                call = replace(call, graph=encode_graph(graph.nodes, graph.keep, graph.fetch, graph.check))
            inputs, specs = call.inputs, []
            donated: list[bool] = []
            for tensor in inputs:
                donated.append(call.dying[len(donated)] and self.pool.may_overwrite(tensor))
                specs.append(tensor.spec)
            key = call.graph, call.handles, *specs, *donated
            checked = self.plans.get(key)
            if checked is None:
                try:
                    checked = self._once.get(key) or (yield from self._check(call, stopped))
                except (TimeLimitError, CancelledError) as error:
                    damage, stopped = damage or Damage(Graph.decode(call.graph), inputs, call.request), _never
                    ops = [position for position, node in enumerate(damage.graph.nodes) if node.inputs]
                    damage.prune(dict.fromkeys(ops, error.at(None)), every=True)
                    continue
                if checked.plan is not None:
                    self.plans.put(key, checked, checked.weight)
            checked.admit(call)
            if checked.plan is None:
                self.misses += 1
            else:
                self.hits += 1
            try:
                if checked.plan is None and self._compiles(key, checked):
                    yield None
                    checked.plan = yield from self._plan(checked.expansion, donated, stopped)
                    self.compiled += checked.plan.compiled
                    checked.weight = len(checked.expansion.trace.values) + len(call.graph) // 64 + 32
                    lasting = self._seen.get(hash(key)) or checked.weight > _ONCE_WEIGHT // 4
                    (self.plans if lasting else self._once).put(key, checked, checked.weight)
                    self._seen.put(hash(key), True)
                plan = checked.plan
                if plan is None:
                    outputs = yield from self._interpret(checked.expansion, call)
                    break
                if plan.tiny:
                    outputs = plan.run_at_once(self.pool, inputs, call.ints, call.floats)
                else:
                    start, job = time.monotonic(), plan.run(self.pool, inputs, call.ints, call.floats, stopped)
                    outputs = yield from briefly(job) if checked.steady and checked.seconds < BRIEF_SECONDS else job
                    checked.seconds = time.monotonic() - start
                self.launched += plan.launches
                break
            except Faults as error:
                faults = Faults(error.errors, error.stopped)  # without the traceback, which holds the run's memory
            if faults.stopped:
                stopped = _never  # what is left is quick
            yield None
            damage = damage or Damage(Graph.decode(call.graph), inputs, call.request)
            damage.blame(faults, checked.expansion)
        if damage is not None:
            outputs = damage.mark(outputs)
        kept, fetched = checked.kept, checked.fetched
        return Outcome(outputs[:kept], outputs[kept:fetched], outputs[fetched:], damage.causes if damage else ())

    def _check(self, call: Call, stopped: Stopped) -> Job[_Checked]:
        """A stop waits a while for the expansion, without which the quick steps cannot run."""
        if len(call.graph) > _SMALL_GRAPH_BYTES:
            yield None
        graph = Graph.decode(call.graph)
        job: Job[Expansion] = expand(graph, call.handles, [tensor.spec for tensor in call.inputs])
        if SLOW_OPS.isdisjoint([node.op for node in graph.nodes]):
            job = briefly(job)
        else:
            yield None
        due = time.monotonic() + _PATIENCE_SECONDS

        def given_up() -> TensorwireError | None:
            reason = stopped()
            return reason if isinstance(reason, OverdueError) or time.monotonic() > due else None

        return _Checked(graph, (yield from until(job, given_up)))

    def _plan(self, expansion: Expansion, donated: Sequence[bool], stopped: Stopped) -> Job[Plan]:
        """A stop that can do so waits for the plan, which tells the quick steps from the long ones."""
        job = self.compiler.plan(expansion, donated)
        try:
            while not isinstance(reason := stopped(), OverdueError):
                yield next(job)
        except StopIteration as stop:
            plan: Plan = stop.value
            return plan
        raise Faults({value: reason for value in expansion.trace.values if value.inputs}, stopped=True)

    def _compiles(self, key: object, checked: _Checked) -> bool:
        if self.execution == "compiled" or not checked.steady:
            return True
        if self.execution == "auto" and (self._seen.get(hash(key)) or not _is_small(checked.expansion.trace.values)):
            return True
        limit = self.pool.account.limit
        if any([value.size * value.dtype.itemsize > limit for value in checked.expansion.trace.values]):
            return True  # the reference would take that from the host, where a plan fuses it away or is refused
        self._seen.put(hash(key), True)
        return False

    def _interpret(self, expansion: Expansion, call: Call) -> Job[list[Tensor]]:
        computed = [output for output in expansion.outputs if output.base.op != "input"]
        values = live(expansion.trace.values, computed)
        if sum([value.size for value in values]) > _SMALL_VALUE:
            yield None
        inputs = {v: self.pool.download(call.inputs[v.params]) for v in values if v.op == "input" and v.size}
        arrays: dict[Value, Array] = yield from briefly(interpret(values, inputs, call.ints, call.floats))
        self.launched += sum([value.op not in _FREE_OPS for value in values])
        outputs = []
        for output in expansion.outputs:
            if output.base.op == "input":
                outputs.append(Tensor(Spec(output.dtype, output.shape), call.inputs[output.base.params].block))
                continue
            try:
                outputs.append(self.pool.upload(arrays[output]))
            except OutOfMemoryError as error:
                raise Faults({output: error.at(None)}) from None
        return outputs


def _is_small(values: Sequence[Value]) -> bool:
    sizes = [value.size for value in values]
    return max(sizes, default=0) <= _SMALL_VALUE and sum(sizes) <= _SMALL_GRAPH
