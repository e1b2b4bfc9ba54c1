"""The servers that this process may use, and the REST handles and copies that it has on each."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util
import os
import queue
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensorwire_schemas.errors import ArgumentError, SessionError, TensorwireError

from .. import _device
from .._array import LazyBuffer
from .._device import Device

VARIABLE = "TENSORWIRE_SERVERS"

_GATHER_SECONDS = 0.005
"""For more handles to be dropped, so that one request releases them all."""
_IDLE_SECONDS = 2
"""Without a task, after which a server's copies of other servers' chunks are dropped."""
_CHORE_SECONDS = 0.25
_SEARCH_SECONDS = 2
"""For which a server that was not found is not looked for again."""

_servers: dict[Device, Server] = {}
_missed: dict[str, tuple[float, str]] = {}
_searching = threading.RLock()
_workers: weakref.WeakSet[Any] = weakref.WeakSet()


class Address(NamedTuple):
    """How a pickle names a server. The URL is for messages, and is never connected to."""

    identity: str
    url: str


def on_worker() -> bool:
    """Whether this thread runs a task of dask.distributed."""
    module = sys.modules.get("distributed.worker")
    if module is None or not hasattr(module.thread_state, "execution_state"):
        return False
    _workers.add(module.get_worker())
    return True


def _spilled() -> bool:
    return any([len(getattr(worker.data, "slow", ())) for worker in [*_workers]])


class Server:
    """Finalizers may call `drop`, and pop from `copies`."""

    def __init__(self, device: Device) -> None:
        self.device, self.link = device, device._link
        self.address = Address(self.link.welcome.server, device.url)
        self.owned: set[str] = set()
        """The REST handles of this process's chunks."""
        self.lent: set[str] = set()
        """Those of pickles. They are renewed only while a worker may have the pickle on its disk."""
        self.copies: dict[str, LazyBuffer] = {}
        """Of other servers' chunks, by name. The one that was used last comes last."""
        self.arriving = threading.Lock()
        self.tasks: set[object] = set()
        self.worked = time.monotonic()
        self._dropped: deque[str] = deque()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._control: Device | None = None
        self._opening, self._releasing = threading.Lock(), threading.Lock()
        threading.Thread(target=self._keep, name="tensorwire chunks", daemon=True).start()

    @property
    def usable(self) -> bool:
        return self.link.ended is None and self.link.channel.lost is None

    def control(self) -> Device:
        """A second session, whose requests about handles and offers wait for no task."""
        with self._opening:
            if self._control is None:
                control = self.link.sibling()
                if control.welcome.server != self.address.identity:
                    control.close()
                    raise SessionError(f"the server at {self.address.url} has restarted, and its chunks are gone")
                self._control = Device(self.device.url, self.device.name, control)
            return self._control

    def ask(self, **fields: Iterable[Any]) -> Any:
        """A `handles` request."""
        return self.control()._link.ask({"type": "handles", **{name: tuple(each) for name, each in fields.items()}})

    def duplicate(self, key: str, release: Iterable[str] = ()) -> str:
        """Another REST handle of the same tensor."""
        link = self.control()._link
        handle = link.new_handle()
        with link.turn():
            link.freed.append(handle)  # at the end of the same request
            (made,), _ = self.ask(hold=[(handle, key)], lease=[handle], release=release)
        return str(made)

    def drop(self, key: str) -> None:
        self.owned.discard(key)
        self._dropped.append(key)
        self._wake.put(None)

    def dropped(self) -> tuple[str, ...]:
        """The handles to release, each given once."""
        keys = []
        with contextlib.suppress(IndexError):
            while True:
                keys.append(self._dropped.popleft())
        return tuple(keys)

    def copied_bytes(self) -> int:
        return sum([x.nbytes for x in [*self.copies.values()]])

    def trim_copies(self, budget: int) -> None:
        excess = self.copied_bytes() - budget
        for name in [*self.copies] if excess > 0 else ():
            if excess > 0 and (x := self.copies.pop(name, None)) is not None:
                excess -= x.nbytes

    def _keep(self) -> None:
        renewal = self.link.welcome.lease_seconds / 4
        due = time.monotonic() + renewal
        while self.usable:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=min(renewal, _CHORE_SECONDS))
                time.sleep(_GATHER_SECONDS)
                while True:
                    self._wake.get_nowait()
            if not self.tasks and time.monotonic() - self.worked > _IDLE_SECONDS:
                self.copies.clear()
            with contextlib.suppress(TensorwireError):  # the next task meets it, and the lease frees what is left
                self._release()
                self._free_cells()
                if time.monotonic() > due:
                    self._renew()
                    due = time.monotonic() + renewal
        self.close()

    def _release(self, *keys: str) -> None:
        with self._releasing:  # so that the process does not end while another thread has some in hand
            if keys := (*keys, *self.dropped()):
                self.ask(release=keys)

    def _free_cells(self) -> None:
        """Sooner than the session would by itself, unless it is busy: then its next request does."""
        link = self.link
        if link.freed and not self.tasks and (turn := link.turn()).acquire(blocking=False):
            try:
                if not link.channel.unanswered:
                    link.ask({"type": "handles"}, counted=False)
            finally:
                turn.release()

    def _renew(self) -> None:
        lent = [*self.lent]
        if not _spilled():
            self.lent.difference_update(lent)
        for keys in (self.owned, self.lent):
            if keys:
                keys.difference_update(self.ask(renew=[*keys])[1])

    def close(self) -> None:
        """Chunks end with their device, as its arrays do."""
        _servers.pop(self.device, None)
        self.copies.clear()
        with contextlib.suppress(TensorwireError):
            self._release(*self.owned)
        if self._control is not None:
            self._control.close()


def server_of(device: Device) -> Server:
    """From now on, pickles may lead to this device's server."""
    if (server := _servers.get(device)) is None:
        with _searching:
            device._link.check_open()
            server = _servers[device] = _servers.get(device) or Server(device)
    return server


def _listed() -> list[str]:
    return (os.environ.get(VARIABLE, "").strip() or os.environ.get("TENSORWIRE_URL", "")).replace(",", " ").split()


def connect(urls: Iterable[str] | None = None, *, token: str | None = None) -> list[Device]:
    """`tw.connect` for each URL, or for each that TENSORWIRE_SERVERS lists with commas between them."""
    if not (urls := _listed() if urls is None else urls.split(",") if isinstance(urls, str) else [*urls]):
        raise ArgumentError(f"give the servers' URLs, or list them in {VARIABLE}")
    with contextlib.ExitStack() as undo:
        devices = [server_of(undo.enter_context(_device.connect(url, token=token))).device for url in urls]
        undo.pop_all()
    return devices


def _connected(identity: str) -> Server | None:
    return next((s for s in reversed([*_servers.values()]) if s.address.identity == identity and s.usable), None)


def find(address: Address) -> Server:
    """Among the devices in use, or else among the servers that this process's own environment names."""
    if server := _connected(address.identity):
        return server
    with _searching:
        if time.monotonic() - _missed.get(address.identity, (-_SEARCH_SECONDS, ""))[0] >= _SEARCH_SECONDS:
            faults = []
            for url in sorted(_listed(), key=lambda url: url.rstrip("/") != address.url):
                if _connected(address.identity) is None:
                    try:
                        device = _device.connect(url)
                    except TensorwireError as error:
                        faults.append(f" {error}")
                    else:
                        device.close() if _connected(device._link.welcome.server) else server_of(device)
            _missed.clear()
            _missed[address.identity] = time.monotonic(), "".join(faults)
        if server := _connected(address.identity):
            return server
        raise SessionError(
            f"cannot use the server at {address.url}: it has stopped or restarted, or is not among those that "
            f"{VARIABLE} lists in this process.{_missed[address.identity][1]}"
        )


@atexit.register
def _close_all() -> None:
    for server in [*_servers.values()]:
        server.close()


multiprocessing.util.Finalize(None, _close_all, exitpriority=0)  # a worker's process skips atexit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_servers.clear)
