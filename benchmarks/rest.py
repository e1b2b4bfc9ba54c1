"""A keep-alive client of the REST routes. It uses http.client, which adds less time than httpx does."""

import http.client
import io
import json
import time
from typing import Any

import numpy as np
from numpy.lib import format as npy

from .peers import HOST

_JSON, _NPY = "application/json", "application/x-npy"
_IDLE_SECONDS = 3  # the server closes a connection that has been idle for a little longer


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

    def json(self, method: str, path: str, document: object = None) -> Any:
        body = () if document is None else (json.dumps(document).encode(),)
        return json.loads(self._request(method, path, _JSON, *body).read() or "null")

    def upload(self, array: np.ndarray) -> str:
        """Sends a contiguous array as .npy, and gives its handle."""
        header = io.BytesIO()
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
        return json.load(self._request("POST", "/v1/handles", _NPY, header.getvalue(), array.data.cast("B")))["handle"]

    def download(self, handle: str) -> np.ndarray:
        """Receives .npy straight into a fresh array."""
        response = self._request("GET", f"/v1/handles/{handle}", _NPY)
        npy.read_magic(response)
        shape, _, dtype = npy.read_array_header_1_0(response)
        array = np.empty(shape, dtype)
        response.readinto(array.data.cast("B"))
        return array

    def delete(self, handle: str) -> None:
        self.json("DELETE", f"/v1/handles/{handle}")
