"""RPyC, with compression off, TCP_NODELAY, and bulk data in asynchronous 256 KiB chunks.

The remote methods are looked up once and arrays travel as bytes, so no proxy costs a round trip.
"""

import socket

import numpy as np
import rpyc
from rpyc.utils.server import ThreadedServer

from . import HOST, announce, dial, tuned

_CHUNK = (256 << 10) // 4  # elements


class _Stream(rpyc.SocketStream):
    MAX_IO_CHUNK = 1 << 20  # a chunk then takes one send


def _channel(connection: socket.socket) -> rpyc.Channel:
    return rpyc.Channel(_Stream(connection), compress=False)


class _Service(rpyc.Service):
    held = np.empty(0, np.float32)

    def exposed_write(self, size: int, start: int, data: bytes) -> None:
        if size != self.held.size:
            self.held = np.empty(size, np.float32)
        self.held[start : start + _CHUNK] = np.frombuffer(data, np.float32)

    def exposed_read(self, start: int) -> bytes:
        return self.held[start : start + _CHUNK].tobytes()

    def exposed_add(self, number: float) -> bytes:
        return (self.held + number).tobytes()


class _Server(ThreadedServer):
    def _serve_client(self, sock: socket.socket, credentials: object) -> None:
        rpyc.connect_channel(_channel(tuned(sock)), self.service).serve_all()


class Rpyc:
    """Its server holds one flat array for each connection."""

    def __init__(self, port: int) -> None:
        self._connection = rpyc.connect_channel(_channel(dial(port)))
        root = self._connection.root
        self._write, self._read, self._add = rpyc.async_(root.write), rpyc.async_(root.read), root.add

    def close(self) -> None:
        self._connection.close()

    def upload(self, array: np.ndarray) -> None:
        starts = range(0, array.size, _CHUNK)
        for reply in [self._write(array.size, start, array[start : start + _CHUNK].tobytes()) for start in starts]:
            reply.wait()

    def download(self, size: int) -> np.ndarray:
        array = np.empty(size, np.float32)
        for start, reply in [(start, self._read(start)) for start in range(0, size, _CHUNK)]:
            array[start : start + _CHUNK] = np.frombuffer(reply.value, np.float32)
        return array

    def add(self, number: float) -> np.ndarray:
        """The held array plus a number, in one round trip."""
        return np.frombuffer(self._add(number), np.float32)


if __name__ == "__main__":
    server = _Server(_Service, hostname=HOST, port=0, auto_register=False)
    server.listener.listen()
    announce(server.port)
    server.start()
