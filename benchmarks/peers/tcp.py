"""Raw TCP: blocking sockets, 1 MiB sends, and receives straight into the array."""

import socket
import struct

import numpy as np

from . import accept, dial

_SEND_BYTES = 1 << 20
_COMMAND = struct.Struct("<cQ")
_UPLOAD_FRESH, _UPLOAD_REUSED, _DOWNLOAD = b"f", b"r", b"d"


def _send(connection: socket.socket, array: np.ndarray) -> None:
    data = array.data.cast("B")
    for start in range(0, len(data), _SEND_BYTES):
        connection.sendall(data[start : start + _SEND_BYTES])


def _receive(connection: socket.socket, array: np.ndarray) -> np.ndarray:
    rest = array.data.cast("B")
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionResetError("the other end closed the connection")
        rest = rest[count:]
    return array


class Tcp:
    """Its server holds one array."""

    def __init__(self, port: int) -> None:
        self._connection = dial(port)

    def close(self) -> None:
        self._connection.close()

    def upload(self, array: np.ndarray, *, reuse: bool) -> None:
        """Returns once the server has it all. With `reuse`, it overwrites the server's array of the same size."""
        self._connection.sendall(_COMMAND.pack(_UPLOAD_REUSED if reuse else _UPLOAD_FRESH, array.size))
        _send(self._connection, array)
        _receive(self._connection, np.empty(1, np.uint8))

    def download(self, into: np.ndarray) -> np.ndarray:
        self._connection.sendall(_COMMAND.pack(_DOWNLOAD, into.size))
        return _receive(self._connection, into)


def serve() -> None:
    connection, held = accept(), np.empty(0, np.float32)
    while message := connection.recv(_COMMAND.size, socket.MSG_WAITALL):
        command, size = _COMMAND.unpack(message)
        if command == _DOWNLOAD:
            _send(connection, held)
            continue
        if command == _UPLOAD_FRESH or size != held.size:
            held = np.empty(size, np.float32)
        _receive(connection, held)
        connection.sendall(b".")


if __name__ == "__main__":
    serve()
