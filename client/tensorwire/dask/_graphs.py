"""The last step in the optimisation of a graph with remote chunks: each fused task is run by `_tasks.run`."""

import contextlib
import functools
import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

import dask
from dask._task_spec import Alias, DataNode, Task, TaskRef, convert_legacy_graph
from dask.array.optimization import optimize as dask_optimize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from tensorwire_schemas.errors import CancelledError, TensorwireError

from . import _tasks
from ._chunks import Chunk, Lost, Site
from ._servers import on_worker

_REPORT_SECONDS = 0.5
"""For more tasks to fail; and then for the worker to report them."""
_failures: list[BaseException] = []
_failing = threading.Lock()
_earlier: Callable[..., Any] = dask.config.get("array_optimize", None) or dask_optimize


class _Input(DataNode):
    """A chunk or a site stays a node of its own, so that it is among the inputs of the task that uses it."""

    @property
    def block_fusion(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        """A scheduler keeps a log of what it has sent, which must not hold a chunk after its task is forgotten."""
        module = sys.modules.get("distributed.scheduler")
        for scheduler in [*module.Scheduler._instances] if module and type(self.value) is Chunk else ():
            if (state := scheduler.tasks.get(self.key)) is not None and state.run_spec is self:
                with contextlib.suppress(TensorwireError):  # then it has no hold
                    self.value.server().chores.add(functools.partial(self._let_go, state))
        return _Input, (self.key, self.value)

    def _let_go(self, state: Any) -> bool:
        if forgotten := bool(state.state == "forgotten"):
            self.value = Lost(self.value.address, self.value.view, CancelledError("the task was cancelled"))
        return forgotten


def _clear_failures() -> None:
    """The frames of a failed task, and the cycles that a worker makes of them, keep its inputs on their servers."""
    with _failing:
        errors, _failures[:] = [*_failures], []
    time.sleep(_REPORT_SECONDS)
    while errors:
        traceback.clear_frames((error := errors.pop()).__traceback__)
        errors += filter(None, [error.__context__])
        del error
    gc.collect()


def _clear_later(error: BaseException) -> None:
    with _failing:
        if not _failures:
            timer = threading.Timer(_REPORT_SECONDS, _clear_failures)
            timer.daemon = True
            timer.start()
        _failures.append(error)


class _Placed:
    """A task as a function of its dependencies' values."""

    def __init__(self, task: Task, keys: list[Any], wait: bool) -> None:
        self.task, self.keys, self.wait = task, keys, wait

    def __call__(self, *values: Any) -> Any:
        try:
            return _tasks.run(lambda *values: self.task(dict(zip(self.keys, values))), values, self.wait)
        except Exception as error:
            if on_worker():
                _clear_later(error)
            raise

    def __dask_tokenize__(self) -> object:
        return self.task


def _value(node: Any) -> Any:
    return node.value if isinstance(node, DataNode) else node


def _may_be_remote(node: Any) -> bool:
    """A reference stands for a future, whose type is not known here."""
    return isinstance(_value(node), Chunk | Site | TaskRef) or (type(node) is Task and type(node.func) is _Placed)


def _prepared(name: Any, layer: Mapping[Any, Any]) -> dict[Any, Any]:
    """The layer that ends a `compute` gets a download before each chunk, so results do not pile up on the servers."""
    nodes = {key: _Input(key, _value(x)) if isinstance(_value(x), Chunk | Site) else x for key, x in layer.items()}
    if str(name).startswith("finalize") and isinstance(last := nodes.get(name), Task):
        keys: dict[Any, Any]
        keys = {key: (f"download-{key[0]}", *key[1:]) for key in last.dependencies if isinstance(key, tuple)}
        nodes |= {new: Task(new, _tasks.downloaded, TaskRef(old)) for old, new in keys.items()}
        nodes[name] = last.substitute(keys)
    return nodes


def _index(key: Any) -> tuple[Any, ...]:
    return key[1:] if isinstance(key, tuple) else ()


def _placed(key: Any, node: Any, wait: bool) -> Any:
    """The inputs whose block index starts like the task's come first, and so win ties.

    That keeps the products for one row of blocks on one server, where they are then summed.
    """
    if not isinstance(node, Task) or not node.dependencies:
        return node

    def rank(other: Any) -> tuple[int, str]:
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(_index(key), _index(other)))
        return -len([*shared]), str(other)

    keys = sorted(node.dependencies, key=rank) if len(node.dependencies) > 1 else [*node.dependencies]
    return Task(key, _Placed(node, keys, wait), *map(TaskRef, keys), _data_producer=node.data_producer)


def optimize(graph: Any, keys: Any, **options: Any) -> Any:
    if not isinstance(graph, HighLevelGraph):
        graph = HighLevelGraph.from_collections(str(id(graph)), graph, dependencies=())
    plain = {name: layer for name, layer in graph.layers.items() if isinstance(layer, MaterializedLayer)}
    if not any([any(map(_may_be_remote, layer.values())) for layer in plain.values()]):
        return _earlier(graph, keys, **options)
    layers = {name: MaterializedLayer(_prepared(name, layer), layer.annotations) for name, layer in plain.items()}
    graph = _earlier(HighLevelGraph({**graph.layers, **layers}, graph.dependencies), keys, **options)
    nodes = convert_legacy_graph(dict(graph))
    results = set(flatten(keys if isinstance(keys, list) else [keys]))  # type: ignore[no-untyped-call]
    for key in [*results]:
        while isinstance(alias := nodes.get(key), Alias) and (key := alias.target) not in results:
            results.add(key)
    nodes = {key: _placed(key, node, key in results) for key, node in nodes.items()}
    if not isinstance(graph, HighLevelGraph):
        return nodes
    layers = {  # without fusion, the layers and their annotations are still there
        name: MaterializedLayer({key: nodes.get(key, node) for key, node in layer.items()}, layer.annotations)
        for name, layer in graph.layers.items()
    }
    return HighLevelGraph(layers, graph.dependencies)


def install() -> None:
    dask.config.set(array_optimize=optimize)
