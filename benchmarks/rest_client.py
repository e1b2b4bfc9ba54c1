"""A keep-alive client of the REST routes. It uses http.client, which adds less time than httpx does."""

import http.client
import io
import json
import time
from typing import Any

import msgpack
import numpy as np
from numpy.lib import format as npy

from .peers import HOST

JSON, MSGPACK, NPY = "application/json", "application/msgpack", "application/x-npy"
_IDLE_SECONDS = 3  # the server closes a connection that has been idle for a little longer


def to_document(array: np.ndarray, kind: str) -> dict[str, Any]:
    flat = array.ravel()
    listed = np.stack([flat.real, flat.imag], 1) if array.dtype.kind == "c" else flat
    data = listed.tolist() if kind == JSON else array.tobytes()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}


def to_array(document: dict[str, Any]) -> np.ndarray:
    read = np.frombuffer if isinstance(document["data"], bytes) else np.array
    parts = np.empty(0, document["dtype"]).real.dtype
    return read(document["data"], parts).view(document["dtype"]).reshape(document["shape"])


class Rest:
    def __init__(self, port: int, token: str) -> None:
        self._connection = http.client.HTTPConnection(HOST, port)
        self._authorization = f"Bearer {token}"
        self._used = time.monotonic()

    def close(self) -> None:
        self._connection.close()

    def _request(self, method: str, path: str, kind: str, *body: bytes | memoryview) -> http.client.HTTPResponse:
        if time.monotonic() - self._used > _IDLE_SECONDS:
            self._connection.close()
        self._used = time.monotonic()
        headers = {"Authorization": self._authorization, "Content-Type": kind, "Accept": kind}
        self._connection.request(method, path, body, headers | {"Content-Length": str(sum(map(len, body)))})
        response = self._connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} answered {response.status}: {response.read().decode()}")
        return response

    def call(self, method: str, path: str, document: object = None, kind: str = JSON) -> Any:
        body = () if document is None else (json.dumps(document).encode() if kind == JSON else msgpack.packb(document),)
        response = self._request(method, path, kind, *body)
        answer = response.read()
        return (
            msgpack.unpackb(answer) if response.getheader("Content-Type") == MSGPACK else json.loads(answer or "null")
        )

    def run(self, graph: dict[str, Any], kind: str = JSON) -> list[np.ndarray]:
        """The values that the graph fetches."""
        outputs = self.call("POST", "/v1/run", graph, kind)["outputs"]
        return [to_array(outputs[name]) for name in graph["fetch"]]

    def upload(self, array: np.ndarray, kind: str = NPY) -> str:
        """Sends a contiguous array, and gives its handle."""
        if kind != NPY:
            return self.call("POST", "/v1/handles", to_document(array, kind), kind)["handle"]
        header = io.BytesIO()
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
        return json.load(self._request("POST", "/v1/handles", NPY, header.getvalue(), array.data.cast("B")))["handle"]

    def download(self, handle: str, kind: str = NPY) -> np.ndarray:
        """Receives .npy straight into a fresh array."""
        if kind != NPY:
            return to_array(self.call("GET", f"/v1/handles/{handle}", kind=kind))
        response = self._request("GET", f"/v1/handles/{handle}", NPY)
        npy.read_magic(response)
        shape, _, dtype = npy.read_array_header_1_0(response)
        array = np.empty(shape, dtype)
        response.readinto(array.data.cast("B"))
        return array

    def delete(self, handle: str) -> None:
        self.call("DELETE", f"/v1/handles/{handle}")
