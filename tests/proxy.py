"""A loopback proxy that misbehaves as real ones do."""

import contextlib
import itertools
import socket
import threading


class Proxy:
    """`edit` may change each piece that the client sends."""

    def __init__(self, port, edit=lambda data: data):
        self._target, self._edit, self._cut_every = port, edit, None
        self._carried, self.cuts = 0, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_every(self, count):
        self._carried, self._cut_every = 0, count

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._target))
                for source, sink in itertools.permutations((near, far)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink, source is near), daemon=True).start()

    def _carry(self, source, sink, upstream):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                data = self._edit(data) if upstream else data
                self._carried += len(data)
                if self._cut_every and self._carried >= self._cut_every:
                    self._carried, self.cuts = 0, self.cuts + 1
                    sink.sendall(data[: len(data) // 2])
                    break
                sink.sendall(data)
            source.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)


def without_upgrade(data):
    return data.replace(b"Upgrade: tensorwire\r\n", b"")
