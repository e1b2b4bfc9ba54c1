"""Every op that `GET /v1/ops` lists, through `POST /v1/run` as JSON and as msgpack, with small inputs in the request
and the result in the answer, beside NumPy or torch in this process. Then each kind of body beside the SDK, on 13 x 17
and 501 x 523 float32 elements: an upload and its deletion, a download, and `x + 1` from an array here to an array
here, which takes five requests as .npy. Times include this end's encoding and decoding.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tensorwire as tw

from .expressions import Case, bind, check_results, peer_call
from .measure import check
from .peers.local import require_torch
from .report import Row
from .rest_cases import CASES, CONSTANTS
from .rest_client import JSON, MSGPACK, NPY, Rest, to_document
from .servers import tensorwire_server
from .wide import Survey, require_cases, wanted

_DOCUMENTS = {"JSON": JSON, "msgpack": MSGPACK}
_SHAPES = {"large": (501, 523), "small": (13, 17)}


class _Graph:
    """Stands for `xp` in a case, and notes each call as a node."""

    def __init__(self, case: Case) -> None:
        self._inputs: dict[str, np.ndarray] = {}
        self.nodes: list[dict[str, Any]] = []
        self.nn = self.special = self
        self._result = bind(case.ours, "small", case.dtype, self._input, xp=self, **CONSTANTS)()

    def _input(self, array: np.ndarray) -> str:
        self._inputs[name := f"input{len(self._inputs)}"] = array
        return name

    def __getattr__(self, op: str) -> Callable[..., str]:
        def node(*inputs: object, **params: object) -> str:
            self.nodes.append({"id": f"node{len(self.nodes)}", "op": op, "inputs": inputs, "params": params})
            return self.nodes[-1]["id"]

        return node

    def send(self, rest: Rest, kind: str) -> list[np.ndarray]:
        inputs = {name: to_document(array, kind) for name, array in self._inputs.items()}
        return rest.run({"inputs": inputs, "nodes": self.nodes, "fetch": [self._result]}, kind)


def _ops(rest: Rest, device: str) -> Iterator[Row]:
    graphs = {case: _Graph(case) for case in CASES}
    listed = [op["name"] for op in rest.call("GET", "/v1/ops")["ops"]]
    require_cases(listed, [node["op"] for graph in graphs.values() for node in graph.nodes])
    for label, kind in _DOCUMENTS.items():
        survey = Survey(f"graphs as {label}")
        for case, graph in graphs.items():
            if wanted(name := f"{case.name.replace('tw.', '')} as {label}"):
                with survey.case(name):
                    ours, theirs = partial(graph.send, rest, kind), peer_call(case, "small", device)
                    for _ in range(2):  # the server compiles a small graph when it recurs
                        check_results("REST", ours(), theirs())
                    survey.time(name, "small", {"REST": ours, case.peer: theirs})
        yield from survey.rows()


def _add_one(rest: Rest, array: np.ndarray, kind: str) -> np.ndarray:
    nodes = [{"id": "y", "op": "add", "inputs": ["x", 1]}]
    if kind != NPY:
        return rest.run({"inputs": {"x": to_document(array, kind)}, "nodes": nodes, "fetch": ["y"]}, kind)[0]
    x = rest.upload(array)
    y = rest.call("POST", "/v1/run", {"inputs": {"x": {"handle": x}}, "nodes": nodes, "keep": ["y"]})["handles"]["y"]
    result = rest.download(y)
    rest.delete(x)
    rest.delete(y)
    return result


def _body(survey: Survey, rest: Rest, dev: tw.Device, label: str, kind: str, size: str) -> None:
    array = np.random.default_rng(0).standard_normal(_SHAPES[size], np.float32)
    handle, held = rest.upload(array, kind), tw.asarray(array, device=dev).realize()
    steps = {
        "upload": (lambda: rest.delete(rest.upload(array, kind)), lambda: tw.asarray(array, device=dev).realize()),
        "download": (lambda: rest.download(handle, kind), held.numpy),
        "run": (lambda: _add_one(rest, array, kind), lambda: (tw.asarray(array, device=dev) + 1).numpy()),
    }
    for step, expected in 2 * (("download", array), ("run", array + 1)):
        for who, call in zip((f"REST, as {label},", "the SDK"), steps[step]):
            check(who, call(), expected)
    for step, calls in steps.items():
        if wanted(name := f"{step} as {label}"):
            survey.time(name, size, dict(zip(("REST", "SDK"), calls)))
    rest.delete(handle)


def run(device: str) -> Iterator[Row]:
    require_torch(device)
    with tensorwire_server(device) as server, server.rest() as rest, server.connect() as dev:
        yield from _ops(rest, device)
        survey = Survey("uses of a body")
        for label, kind in (*_DOCUMENTS.items(), (".npy", NPY)):
            for size in _SHAPES:
                _body(survey, rest, dev, label, kind, size)
        yield from survey.rows()
