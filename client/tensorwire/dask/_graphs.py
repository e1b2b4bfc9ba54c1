"""The last step in the optimisation of a graph with remote chunks: each fused task is run by `_tasks.run`."""

import copy
import functools
import gc
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import dask
import dask.array as da
from dask._expr import HLGExpr
from dask._task_spec import Alias, DataNode, Task, TaskRef, convert_legacy_graph
from dask.array.dispatch import percentile_lookup
from dask.array.percentile import _percentile
from dask.array.slicing import setitem
from dask.array.utils import asanyarray_safe, asarray_safe
from dask.base import dont_optimize
from dask.blockwise import Blockwise
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from .._array import LazyBuffer
from .._creation import asarray
from . import _tasks
from ._chunks import Chunk, Input, Site
from ._servers import on_worker

_REPORT_SECONDS = 0.5
"""For more tasks to fail; and then for the worker to report them."""
_failures: list[BaseException] = []
_failing = threading.Lock()
_dask_expression = HLGExpr.from_collection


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


def _plain(graph: HighLevelGraph) -> dict[Any, MaterializedLayer]:
    return {name: layer for name, layer in graph.layers.items() if isinstance(layer, MaterializedLayer)}


def _is_remote(graph: HighLevelGraph, futures: bool) -> bool:
    """A reference stands for a future, whose type is not known here."""
    kinds = (Chunk, Site, TaskRef) if futures else (Chunk, Site)
    nodes = (node for layer in _plain(graph).values() for node in layer.values())
    return any(isinstance(_value(x), kinds) or (type(x) is Task and type(x.func) is _Placed) for x in nodes)


def _setitem(x: Any, value: Any, indices: list[Any]) -> Any:
    """Dask's removes its placeholders only from NumPy's integers, and would download a value into a NumPy block."""
    if remote := [each for each in (value, *indices) if type(each) is LazyBuffer]:
        x = asarray(x, device=remote[0].device)
    indices = [i[i < n] if type(i) is LazyBuffer and i.dtype != bool else i for i, n in zip(indices, x.shape)]
    return setitem(x, value, indices)  # type: ignore[no-untyped-call]


def _converted(convert: Any, block: Any) -> Any:
    """`x[...] = y` and `like=x` would convert chunks to the type of the meta, which is NumPy's."""
    return asarray(block, convert.keywords["dtype"]) if type(block) is LazyBuffer else convert(block)


def _adapted_layer(layer: Any) -> Any:
    if type(layer) is Blockwise and (task := _adapted(None, layer.task)) is not layer.task:
        layer = copy.copy(layer)
        layer.task = task
        vars(layer).pop("_cached_dict", None)
    return layer


def _adapted(key: Any, node: Any) -> Any:
    if type(node) is Task and getattr(node.func, "func", None) in (asarray_safe, asanyarray_safe):
        return Task(node.key, functools.partial(_converted, node.func), *node.args)
    if type(node) is tuple and node and node[0] is setitem:
        return _setitem, *node[1:]
    return Input(key, _value(node)) if isinstance(_value(node), Chunk | Site) else node


def _prepared(name: Any, layer: Mapping[Any, Any]) -> dict[Any, Any]:
    """The layer that ends a `compute` gets a download before each chunk, so results do not pile up on the servers."""
    nodes = {key: _adapted(key, node) for key, node in layer.items()}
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


def _all_placed(graph: Any, keys: Any) -> Any:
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


@dataclass(frozen=True)
class _Optimizer:
    """Dask optimises together the collections whose optimisers are equal."""

    earlier: Callable[..., Any]

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        if not isinstance(graph, HighLevelGraph):
            graph = HighLevelGraph.from_collections(str(id(graph)), graph, dependencies=())
        if not _is_remote(graph, futures=True):
            return self.earlier(graph, keys, **options)
        layers = {name: _adapted_layer(layer) for name, layer in graph.layers.items()}
        layers |= {name: MaterializedLayer(_prepared(name, x), x.annotations) for name, x in _plain(graph).items()}
        return _all_placed(self.earlier(HighLevelGraph(layers, graph.dependencies), keys, **options), keys)


def _expression(collection: Any, optimize_graph: bool = True) -> Any:
    """Tasks are placed even if the optimiser is off or has been replaced. Dask has no setting for that."""
    expression = _dask_expression(collection, optimize_graph)  # type: ignore[no-untyped-call]
    chosen, graph = expression.low_level_optimizer, expression.hlg
    of_arrays = getattr(collection, "__dask_optimize__", None) is da.Array.__dask_optimize__
    if type(chosen) is _Optimizer or not (of_arrays and _is_remote(graph, futures=not optimize_graph)):
        return expression
    return HLGExpr(graph, _Optimizer(chosen or dont_optimize), expression.output_keys, expression.postcompute)  # type: ignore[no-untyped-call]


def install() -> None:
    dask.config.set(array_optimize=_Optimizer(da.Array.__dask_optimize__))
    HLGExpr.from_collection = staticmethod(_expression)  # type: ignore[method-assign]
    percentile_lookup.register(LazyBuffer, lambda *args: _tasks.downloaded(_percentile(*args)))  # type: ignore[no-untyped-call]
