"""A client's session with a server: when the tape is sent, when handles are freed, and how errors come back."""

import atexit
import contextlib
import copy
import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import httpx

from tensorwire_schemas import __version__
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES, Array
from tensorwire_schemas.errors import (
    DeviceError,
    OutOfMemoryError,
    SessionError,
    TensorwireError,
    UnavailableError,
    UnknownHandleError,
    UnknownOpError,
    from_problem,
)
from tensorwire_schemas.messages import Welcome, parse_request

from ._background import Background
from ._channel import Channel, Request
from ._embedded import EmbeddedServer
from ._endpoint import Endpoint
from ._tape import FULL_NODES, StoredProgram, Tape
from ._tracers import TRACING, refuse_while_tracing

Wanted = Callable[[Tape], Sequence[int]]
"""Adds to a tape, and gives, the nodes that a read is about."""

_REMEMBERED_FAILURES = 10_000
_LONGEST_TAPE = 8 * FULL_NODES
_CALLED_TOGETHER = 256
_RENEWAL_SECONDS = 3
"""Short, as the server must allow for it on top of the lease, and as the clock stops while a machine sleeps."""

_open: set["Link"] = set()


class Link:
    """Any thread may use it. Hold `recording` to touch `tape`; finalizers only append to `freed`."""

    def __init__(self, endpoint: Endpoint, welcome: Welcome, embedded: EmbeddedServer | None) -> None:
        self.welcome = welcome
        self.tape = Tape()
        self.recording = threading.RLock()
        self.freed: list[int] = []
        self.new_handle: Callable[[], int] = itertools.count(1).__next__
        self.channel = Channel(endpoint, welcome.session, self._note_failures)
        self.channel.connect()
        self.ended: str | None = None
        """Why it can no longer be used."""
        self.abandoned = False
        self.background = Background(self)
        self._endpoint = endpoint
        self._embedded = embedded
        self._talking = threading.RLock()
        self._held_back: list[int] = []
        """Freed handles that the tape still mentions."""
        self._last_request = time.monotonic()
        self._failure_lines: dict[tuple[int, int | str], str] = {}
        _open.add(self)
        renewal = min(welcome.lease_seconds / 3, _RENEWAL_SECONDS)
        threading.Thread(target=self._keep_alive, args=(renewal,), name="tensorwire", daemon=True).start()

    def run(self, wanted: Wanted, fetch: bool) -> list[Array]:
        """Sends the tape, and waits. The wanted nodes are fetched, or only checked for errors."""
        if TRACING:
            refuse_while_tracing()
        with self._talking:
            request = self._cut(wanted, fetch)
            self.channel.round_trips += 1
            self._wait(request)
        return request.arrays

    def run_each(self, reads: Sequence[tuple[Wanted, bool]]) -> list[list[Array] | Exception]:
        """`run` for each, in one round trip. Gives each one's arrays, or its error."""
        requests: list[Request] = []
        outcomes: list[list[Array] | Exception] = []
        with self._talking:
            try:
                for read in reads:
                    requests.append(self._cut(*read))
                    requests[-1].wanted = True
                self.channel.round_trips += bool(requests)
                self.channel.drain()
            except Exception as error:
                for request in requests:
                    request.wanted, request.arrays = False, []
                return [error] * len(reads)
            for request in requests:
                try:
                    self._reply(request)
                    outcomes.append(request.arrays)
                except TensorwireError as error:
                    outcomes.append(error.at(error.node))
        return outcomes

    def explain(self, wanted: Wanted) -> Any:
        """Asks about the request that `run` would send, and leaves the tape as it is."""
        with self._talking:
            with self.recording:
                tape, freed = self.tape.copy(), self._held_back + self.freed
            header = tape.header(freed, wanted(tape), ())
            header = {key: tuple(value) if type(value) is list else value for key, value in header.items()}
            uploads = tuple([(NAMES[spec.dtype], spec.shape) for spec, _ in tape.tensors])
            return self.ask({**header, "type": "explain", "dying": header["free"], "uploads": uploads})

    def make_room(self, program: StoredProgram) -> None:
        """Before a call. Small programs share a request and fuse; a larger one has its own, so that one plan serves."""
        calls = self.tape.calls
        size = program.size + (calls.size if calls else 0)
        if size > _LONGEST_TAPE:
            self.flush()
        elif calls and size > _CALLED_TOGETHER:
            self.relieve()

    def relieve(self) -> None:
        """`flush`, unless that would wait for another thread's read and the tape still has room."""
        try:
            if self._talking.acquire(blocking=len(self.tape.nodes) > _LONGEST_TAPE):
                self.flush()
        finally:
            try:  # noqa: SIM105 (Ctrl-C can come at any call, so none may stand between taking the lock and this)
                self._talking.release()
            except RuntimeError:
                pass

    def flush(self) -> None:
        """Sends the tape without waiting for it."""
        with self._talking:
            if self.tape.nodes:
                self._cut(lambda _: (), False)
                self._exchange(None)

    def _cut(self, wanted: Wanted, fetch: bool) -> Request:
        self.check_open()
        with self.recording:
            tape, fresh = self.tape, Tape()
            try:
                nodes = wanted(tape)
            except BaseException:
                tape.repair()
                raise
            freed = self.freed[:]
            header = tape.header(self._held_back + freed, nodes if fetch else (), () if fetch else nodes)
            request = Request(header, tape.tensors, tape)
            self._commit(request, fresh, [], len(freed))
        return request

    def _commit(self, request: Request, tape: Tape, held_back: list[int], freed: int) -> None:
        """Queues a request and gives up what it carries, or does neither, wherever Ctrl-C comes."""
        try:
            self.channel.enqueue(request)
        finally:
            if request.number:  # Python handles signals only at calls and loops, so these lines have none
                self.tape, self._held_back = tape, held_back
                del self.freed[:freed]

    def ask(self, header: dict[str, Any], tensors: Sequence[tuple[Spec, Array]] = (), counted: bool = True) -> Any:
        """Makes a request that does not need the tape, and gives the value of its reply."""
        parse_request(header)  # a request that cannot be encoded would hold up all that follow
        with self._talking:
            self.check_open()
            request, behind = Request(header, tensors), bool(self.channel.unanswered)
            try:
                self._enqueue(request)
                self.channel.round_trips += counted
                return self._wait(request).get("value")
            except BaseException as error:
                # If it has not reached the server, it must not take effect later, from an array that has changed.
                request.header, request.tensors = {"type": "ping", "free": request.header.get("free", ())}, ()
                if not (tensors and behind and isinstance(error, OutOfMemoryError)):
                    raise
            return self.ask(header, tensors, counted)  # the requests that were ahead of it may have made room

    def ask_after_tape(self, header: Callable[[], dict[str, Any]]) -> Any:
        """`ask` about values that may be on the tape, in one round trip. No write falls between `header` and it."""
        with self._talking:
            self.check_open()
            with self.recording:
                if self.tape.nodes:
                    self._cut(lambda _: (), False)
                self._enqueue(request := Request(header()))
            self.channel.round_trips += 1
            return self._wait(request).get("value")

    def tell(self, header: dict[str, Any]) -> None:
        """Queues a request whose reply is of no interest. It leaves with the next."""
        with self._talking:
            self.check_open()
            self._enqueue(Request(header))

    def turn(self) -> "threading.RLock":
        """While a thread has it, no other sends the tape, so what that thread records stays in one graph."""
        return self._talking

    def sibling(self) -> "Link":
        """Another session with the same server and token, which does not wait for this one's work."""
        self.check_open()
        endpoint = copy.copy(self._endpoint)
        endpoint.http = endpoint.new_client()
        try:
            return Link(endpoint, endpoint.open_session(), None)
        except httpx.TransportError as error:
            raise endpoint.explain(error) from None

    def _enqueue(self, request: Request) -> None:
        with self.recording:
            freed, tape = self.freed[:], self.tape
            held = {handle for handle in freed if handle in tape.made or handle in tape.positions}
            request.header = {**request.header, "free": [handle for handle in freed if handle not in held]}
            self._commit(request, tape, [*self._held_back, *held], len(freed))

    def release_inputs(self) -> None:
        """Sends the tape if dropped arrays are waiting for it, so that uploads in a loop do not pile up."""
        with self.recording:
            waiting = not self.tape.positions.keys().isdisjoint(self._held_back + self.freed)
        if waiting:
            self.flush()

    def _wait(self, request: Request) -> dict[str, Any]:
        request.wanted = True
        try:
            self._exchange(request)
        except BaseException:
            request.wanted, request.arrays = False, []
            raise
        return self._reply(request)

    def _exchange(self, request: Request | None) -> None:
        try:
            self.channel.exchange(request)
        except SessionError as error:
            raise self._located(error) from None

    def _reply(self, request: Request) -> dict[str, Any]:
        self._last_request = time.monotonic()
        reply = request.reply
        assert reply is not None
        if "error" in reply:
            raise self._located(from_problem(reply["error"]))
        return reply

    def _note_failures(self, request: Request, nodes: Sequence[int | str]) -> None:
        """An error is raised at a later read, when its tape is gone, so this keeps the line that made it."""
        for node in nodes:
            if site := request.note.site(node):
                code, offset = site
                line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
                self._failure_lines[request.number, node] = f"{code.co_filename}:{line}"
            if len(self._failure_lines) > _REMEMBERED_FAILURES:
                del self._failure_lines[next(iter(self._failure_lines))]

    def _located(self, error: TensorwireError) -> TensorwireError:
        if isinstance(error, SessionError | UnavailableError | DeviceError | UnknownHandleError):
            where = self._endpoint.http.base_url.netloc.decode()
            return type(error)(f"{error} (the server at {where})", node=error.node, request=error.request)
        if isinstance(error, UnknownOpError):
            return UnknownOpError(f"the server's {error}. This client is tensorwire {__version__}.", node=error.node)
        if error.node is not None and (line := self._failure_lines.get((error.request or 0, error.node))):
            return type(error)(f"{error} (the op was called at {line})", node=error.node, request=error.request)
        return error

    def check_open(self) -> None:
        if self.ended is not None:
            raise SessionError(self.ended)

    def _keep_alive(self, renewal: float) -> None:
        """Renews the lease of an idle client, frees what it has dropped, and cancels what it has interrupted."""
        pause, channel = min(1.0, renewal / 2), self.channel
        while not self.abandoned and self.ended is None:
            if interrupted := channel.interrupted.wait(pause):
                channel.interrupted.clear()
            idle = time.monotonic() - self._last_request
            untidy = self.freed or channel.holds_memory or channel.unanswered
            due = interrupted or idle + pause >= renewal or (idle >= pause and untidy)
            if due and channel.lost is None and self._talking.acquire(timeout=pause if interrupted else 0):
                try:
                    with contextlib.suppress(Exception):  # the user's next call meets it, and can act on it
                        self.check_open()
                        if not channel.unanswered:  # so that pings do not queue up while the server is away or busy
                            self._enqueue(Request({"type": "ping"}))
                        pinged = channel.unanswered[-1].header["type"] == "ping"
                        channel.drain(patient=False)
                        if pinged and not channel.unanswered:
                            self._last_request = time.monotonic()
                finally:
                    self._talking.release()
        self.close()

    def close(self) -> None:
        if self.ended is not None:
            return
        self.ended = self.channel.lost = (
            "this device has been closed, which freed its arrays. Read results before the `with` block ends or "
            "close() is called; for new work, connect again"
        )
        _open.discard(self)
        if self._embedded is not None:
            self._embedded.stop()
        else:  # before the lock is taken, as this also ends another thread's wait
            # If it fails, the lease frees the tensors. The shared client may be replaced at any moment.
            with contextlib.suppress(httpx.HTTPError, TensorwireError), self._endpoint.new_client() as http:
                http.delete(self.channel.session, timeout=2)
        if self._talking.acquire(timeout=1):
            try:
                self.channel.disconnect()
                self._endpoint.http.close()
            finally:
                self._talking.release()

    def disown(self) -> None:
        """In a forked child: the session stays the parent's."""
        self.ended = "this device belongs to the parent process; after a fork, call tw.connect() again"
        self._talking, self.recording = threading.RLock(), threading.RLock()
        if self._embedded is not None:
            self._embedded.disown()


@atexit.register
def _close_all() -> None:
    for link in list(_open):
        link.close()


def _disown_all() -> None:
    while _open:
        _open.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
