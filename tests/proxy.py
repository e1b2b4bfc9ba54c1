"""A loopback proxy that misbehaves as real ones do."""

import contextlib
import itertools
import select
import socket
import threading
import time

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 13\r\nConnection: close\r\n\r\n<h1>Down</h1>"
TOO_LARGE = BAD_GATEWAY.replace(b"502 Bad Gateway", b"413 Request Entity Too Large")


class Proxy:
    """`edit` may change each piece that the client sends. A connection that is silent for `idle` seconds is cut."""

    def __init__(self, port, edit=lambda data: data, idle=None):
        self._target, self._edit, self._idle = port, edit, idle
        self.cuts = self.carried = 0
        self.half_open = False
        """Whether the server's side of a cut connection stays open. Those sockets are in `stranded`."""
        self.stranded = []
        self.swallowing = False
        """While it is set, bytes vanish. A connection that has lost any never carries more."""
        self.page = None
        """An HTTP response to give each new connection, in the server's place."""
        self.limit = None
        """The most bytes that a request may have. A longer one gets 413."""
        self._fault = lambda data: None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def leading_to(self, server):
        """Its URL, with the server's scheme and pin."""
        return server.url.replace(f":{self._target}", f":{self._listener.getsockname()[1]}", 1)

    def after(self, count, action=None):
        """Once, at exactly that many more bytes in both directions: calls `action`, or with None, cuts."""
        self._at_bytes(iter([count]), action)

    def cut_every(self, count):
        """`count` is a number of bytes, or a function that gives each."""
        self._at_bytes(iter(count if callable(count) else lambda: count, None), None)

    def _at_bytes(self, gaps, action):
        due = self.carried + next(gaps)

        def fault(data):
            nonlocal due
            if self.carried + len(data) <= due:
                return None
            kept = max(due - self.carried, 0)
            due = self.carried + kept + next(gaps, 1 << 62)
            if action is None:
                return kept
            action()

        self._fault = fault

    def drop_every(self, count):
        """Cuts in place of carrying each `count`th of the SDK's requests and replies."""
        numbers = itertools.count(1)
        self._fault = lambda data: 0 if b"TWR1" in data and next(numbers) % count == 0 else None

    def mend(self):
        self._fault, self.swallowing, self.page = lambda data: None, False, None

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, near):
        with near, contextlib.suppress(OSError):
            try:
                far = None if self.page else socket.create_connection(("127.0.0.1", self._target))
            except ConnectionRefusedError:
                far = None
            if far is None:
                near.sendall(self.page or BAD_GATEWAY)
                while near.recv(1 << 16):
                    pass
                return
            with far:
                state = {"moved": time.monotonic(), "lost": False, "stranded": False}
                back = threading.Thread(target=self._carry, args=(far, near, near, state), daemon=True)
                back.start()
                self._carry(near, far, near, state)
                back.join()

    def _carry(self, source, sink, near, state):
        far, waiting = sink if source is near else source, select.poll()
        with contextlib.suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            waiting.register(source, select.POLLIN)
            while not state["stranded"]:
                if not waiting.poll(100):
                    if self._idle and time.monotonic() - state["moved"] > self._idle:
                        self.cuts += 1
                        break
                    continue
                if not (data := source.recv(1 << 16)):
                    break
                state["moved"], state["lost"] = time.monotonic(), state["lost"] or self.swallowing
                if state["lost"]:
                    continue
                if self.limit and source is near:
                    state["size"] = len(data) + (0 if data.startswith((b"POST /", b"GET /")) else state.get("size", 0))
                    if state["size"] > self.limit:
                        near.sendall(TOO_LARGE)
                        while near.recv(1 << 16):
                            pass
                        break
                data = self._edit(data) if source is near else data
                kept = self._fault(data)
                self.carried += len(data[:kept])
                sink.sendall(data[:kept])
                if kept is not None:
                    self.cuts += 1
                    if self.half_open:
                        self.stranded.append((far.dup(), data[kept:]))
                        state["stranded"] = True
                    break
        for each in (near,) if state["stranded"] or state["lost"] else (near, far):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for connection, _ in self.stranded:
            connection.close()
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)


def without_upgrade(data):
    return data.replace(b"Upgrade: tensorwire\r\n", b"")
