"""A server for each of a machine's devices. They are each other's peers, and share their tokens and TLS key."""

import contextlib
import ipaddress
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from tensorwire_schemas.errors import ArgumentError, DeviceError, TensorwireError

from . import credentials, tls
from .backends import open_backend
from .serve import Member, listen, logging_as, serve
from .settings import Settings

log = logging.getLogger("tensorwire")

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
"""Seconds before a server that has ended is started again. The pause doubles while it fails to start."""
_LOOK_SECONDS = 0.1
_SIGNALS = signal.SIGTERM, signal.SIGINT
_LAST_PORT = 65535


def _devices(text: str) -> list[str]:
    if text != "all":
        return text.split(",")
    with contextlib.suppress(ImportError, RuntimeError):
        import cupy

        if count := cupy.cuda.runtime.getDeviceCount():
            return [f"cuda:{index}" for index in range(count)]
    open_backend("cuda:0")  # its error has the cause and the fix
    raise DeviceError("cannot count this machine's GPUs; list them, as in --device cuda:0,cuda:1")


def _run_member(settings: Settings, member: Member) -> None:
    """It starts with both signals blocked. SIGTERM counts once, as systemd sends it and so does the parent."""

    def await_sigterm() -> None:
        signal.sigwait([signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGINT)

    def watch_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    os.setsid()  # Ctrl-C then comes once, from the parent
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    for watch in (await_sigterm, watch_parent):
        threading.Thread(target=watch, daemon=True).start()
    try:
        with logging_as(settings, port=settings.port):
            serve(settings, member)
    except (TensorwireError, OSError) as error:
        sys.exit(f"tensorwire: {settings.device}: {error}")


@dataclass
class _Child:
    settings: Settings
    index: int
    siblings: int
    process: BaseProcess | None = None
    pause: float = _FIRST_PAUSE
    due: float = 0

    def start(self, listener: socket.socket) -> None:
        """This process does not keep the socket, so a server that has died refuses connections."""
        context, root = multiprocessing.get_context("spawn"), self.settings.data_dir
        self.news: Connection
        self.news, ready = context.Pipe(duplex=False)
        with listener, ready:
            member = Member(listener, root / "servers" / str(self.index) if self.index else root, self.siblings, ready)
            process = context.Process(target=_run_member, args=(self.settings, member))
            resource_tracker.ensure_running()  # starting it unblocks the signals
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
            try:
                process.start()
                self.process = process
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self, hurry: bool = False) -> None:
        """One that is not yet serving has nothing to drain."""
        if self.process is not None and (pid := self.process.pid) and self.process.is_alive():
            serving = self.news.closed or self.news.poll()
            os.kill(pid, signal.SIGKILL if not serving else signal.SIGINT if hurry else signal.SIGTERM)

    def ending(self) -> str:
        """Waits for its end, and says how that came."""
        assert self.process is not None
        self.process.join()
        status = self.process.exitcode or 0
        how = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
        return f"server for {self.settings.device} on port {self.settings.port} ended with {how}"

    def served(self) -> bool:
        """Waits until it serves or has ended. Ask once."""
        with self.news, contextlib.suppress(EOFError):
            return bool(self.news.recv())
        return False

    def revive(self) -> None:
        if self.process is not None and not self.process.is_alive():
            self.pause = _FIRST_PAUSE if self.news.closed or self.served() else min(2 * self.pause, _LONGEST_PAUSE)
            log.error("The %s; it starts again in %g s", self.ending(), self.pause)
            self.process, self.due = None, time.monotonic() + self.pause
        elif self.process is None and time.monotonic() > self.due:
            try:
                self.start(listen(self.settings.host, self.settings.port))
            except (TensorwireError, OSError) as error:
                log.error("%s", error)
                self.due = time.monotonic() + _LONGEST_PAUSE


def _urls(settings: Settings, listeners: list[socket.socket]) -> tuple[list[str], list[str]]:
    """As clients reach the servers, and as they reach each other."""
    address, ports = listeners[0].getsockname()[0], [listener.getsockname()[1] for listener in listeners]
    pin = tls.load(settings)[1] if settings.uses_tls(address) else None
    inside = ("::1" if ":" in address else "127.0.0.1") if ipaddress.ip_address(address).is_unspecified else address
    return [tls.client_url(address, port, pin) for port in ports], [tls.client_url(inside, port, pin) for port in ports]


def serve_each(settings: Settings) -> None:
    """Returns once a signal has stopped them all. One that ends before then is started again."""
    devices = _devices(settings.device)
    if settings.port + len(devices) - 1 > _LAST_PORT:
        raise ArgumentError(f"{len(devices)} servers need a --port of {_LAST_PORT + 1 - len(devices)} or less")
    listeners = [listen(settings.host, settings.port and settings.port + index) for index in range(len(devices))]
    if not credentials.given_token():
        credentials.stored_token(settings.data_dir)
    public, inside = _urls(settings, listeners)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    children = []
    for index, (device, listener) in enumerate(zip(devices, listeners)):
        own = {
            "device": device,
            "port": listener.getsockname()[1],
            "peers": ",".join([*inside[:index], *inside[index + 1 :], *settings.peer_urls]),
            "threads": settings.threads or max(cores // len(devices), 1),
        }
        children.append(_Child(settings.model_copy(update=own), index, devices.count(device)))
    stopping: list[bool] = []

    def stop(*_: object) -> None:
        for child in children:
            child.stop(hurry=bool(stopping))
        stopping.append(True)

    for number in _SIGNALS:
        signal.signal(number, stop)
    try:
        for child, listener in zip(children, listeners):
            child.start(listener)
        for child in children:
            if not stopping and not child.served() and not stopping:
                raise DeviceError(f"cannot start them all: the {child.ending()}")
        if not stopping:
            log.info("All are serving: TENSORWIRE_SERVERS=%s", ",".join(public))
        while not stopping:
            for child in children:
                child.revive()
            time.sleep(_LOOK_SECONDS)
    finally:
        for child in children:
            child.stop()  # it may have been started after the signal
        for child in children:
            if child.process is not None:
                child.process.join()
