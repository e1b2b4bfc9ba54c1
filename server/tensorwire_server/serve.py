"""Starts a server: opens the device, checks it, and only then answers."""

import asyncio
import contextlib
import errno
import gc
import logging
import os
import resource
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, NoReturn

import uvloop
from pydantic import ValidationError

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import TensorwireError, TransportError, UnavailableError, explain

from . import credentials, logs, tls
from .api.gate import Gate
from .backends import open_backend
from .backends.base import Backend
from .backends.binaries import Binaries
from .doctor import require_working
from .files import claim_folder
from .installed import install_ops
from .routines.parts import limit_threads
from .service import Service
from .settings import Settings, is_loopback

log = logging.getLogger("tensorwire")

_LISTEN_FIXES = {
    errno.EADDRINUSE: "Choose another with --port. If a server of yours has it, `tensorwire status` shows that.",
    errno.EACCES: "Choose a --port above 1023.",
}
_OTHER_DESCRIPTORS = 1024
_LAST_SECONDS = 2
"""For answers to leave, once their requests have been cancelled or the device has failed."""


class Member(NamedTuple):
    """What a server is given when it is one of a machine's several."""

    listener: socket.socket
    folder: Path
    """For what its tenants save. The tokens and the TLS key are in the data folder."""
    siblings: int
    """The servers that divide its device's memory."""
    ready: Connection


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else getattr(error, "strerror", error)
        fix = _LISTEN_FIXES.get(number, "Give --host one of this machine's addresses, or 0.0.0.0 for all of them.")
        raise TransportError(f"cannot listen on {host} port {port}: {reason}. {fix}") from None


@contextlib.contextmanager
def logging_as(settings: Settings, **constants: object) -> Iterator[None]:
    """Sets the log up. In one of JSON, the reason why a server cannot start is JSON too."""
    as_json = settings.log_format == "json"
    logs.configure(settings.log_level, logs.Formatter(as_json, [credentials.given_token()], **constants))
    try:
        yield
    except (TensorwireError, OSError) as error:
        if not as_json:
            raise
        log.error("%s", error)
        sys.exit(1)


def _open_device(settings: Settings) -> Backend:
    install_ops()
    backend = open_backend(settings.device, settings.threads)
    if settings.threads:
        limit_threads(settings.threads)
    backend.binaries = Binaries(settings.cache_dir)
    require_working(backend)
    return backend


def _allow_descriptors(connections: int) -> None:
    """The usual soft limit, 1,024, is less than the connections and the guests beside them need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * connections + _OTHER_DESCRIPTORS
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
            )


async def _shut_down(service: Service, gate: Gate, hurry: asyncio.Event) -> None:
    seconds = service.settings.drain_seconds
    if service.failure is not None:
        service.stopping, seconds = service.failure.at(None), min(seconds, _LAST_SECONDS)
    else:
        service.stopping = UnavailableError("the server is shutting down and takes no new work; connect again later")
        log.info("Shutting down; running requests have %g s to finish", seconds)
    if not await gate.drain(seconds, hurry):
        log.warning("Cancelling the requests that have not finished")
        for tenant in service.tenants.values():
            tenant.executor.abandon()
            for session in tenant.sessions:
                session.cancelled = session.expected
        await gate.drain(_LAST_SECONDS, asyncio.Event())


def run(
    backend: Backend,
    listener: socket.socket,
    context: ssl.SSLContext | None,
    settings: Settings,
    token: str,
    data_dir: Path | None,
    serving: contextlib.AbstractContextManager[None],
    tokens_dir: Path | None = None,
) -> NoReturn:
    """Serves, inside `serving`, until a signal comes or the device fails. Then it drains, and ends the process."""

    async def main() -> Service:
        stop, hurry = asyncio.Event(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
        service = Service(backend, settings, token, data_dir, stop.set, tokens_dir)
        gate = Gate(service, listener, context)
        gc.freeze()  # the collector need not walk the libraries again during a request
        gc.set_threshold(20_000)  # nor stop several times in the expansion of one graph
        with serving:
            await stop.wait()
            await _shut_down(service, gate, hurry)
        return service

    _allow_descriptors(settings.max_connections)
    loop = uvloop.new_event_loop()
    failure = loop.run_until_complete(main()).failure
    if failure is not None:
        log.error("tensorwire: %s", failure)
    # A kernel may still be running, on memory and code that the interpreter's own exit would free under it.
    # Every save that was acknowledged is already on disk.
    sys.stdout.flush()
    os._exit(0 if failure is None else 1)


def serve(settings: Settings, member: Member | None = None) -> None:
    claim_folder(folder := member.folder if member else settings.data_dir)
    backend = _open_device(settings)
    if member and not settings.memory_limit:
        settings = settings.model_copy(update={"memory_limit": backend.capacity() // member.siblings})
    given = credentials.given_token()
    token = given or credentials.stored_token(settings.data_dir)
    listener = member.listener if member else listen(settings.host, settings.port)
    address, port = listener.getsockname()[:2]
    context, pin = tls.load(settings) if settings.uses_tls(address) else (None, None)

    @contextlib.contextmanager
    def serving() -> Iterator[None]:
        with contextlib.nullcontext() if given else credentials.advertised(address, port, settings.data_dir, pin):
            log.info("tensorwire %s on %s: %s", __version__, backend.name, backend.describe()["hardware"])
            log.info(
                "The token is %s",
                "TENSORWIRE_TOKEN" if given else f"in {settings.data_dir / 'token'}; `tensorwire token show` prints it",
            )
            log.info("Connect to %s", tls.client_url(address, port, pin))
            if pin is not None:
                log.info("With curl, leave out the pin and add %s", tls.curl_flags(pin))
            elif not is_loopback(address):
                log.warning("TLS is off: whoever can watch the network to this port can read tokens and tensors")
            if not member:
                log.info("In Python: import tensorwire as tw; tw.connect(URL). In a shell: tensorwire status")
                if is_loopback(address):
                    log.info("Only this machine can connect. To serve others, start it with --host 0.0.0.0")
                else:
                    log.info("Clients elsewhere need TENSORWIRE_TOKEN; `tensorwire token create NAME` makes one each")
            host = f"[{address}]" if ":" in address else address
            log.info("Serving %s://%s:%d; a browser can try the API at /docs", "https" if pin else "http", host, port)
            if member:
                member.ready.send(True)
            yield

    run(backend, listener, context, settings, token, folder, serving(), settings.data_dir)


def serve_embedded(data_dir: Path | None) -> None:
    """For the SDK: reads a token from standard input, prints its port or its error, and ends when input does."""
    for name in ("HOST", "PORT", "DATA_DIR", "TLS", "TLS_CERT", "TLS_KEY", "PEERS"):
        os.environ.pop(f"TENSORWIRE_{name}", None)
    # Only its parent uses it, and a parent that is paused in a debugger must not lose its tensors.
    os.environ.setdefault("TENSORWIRE_LEASE_SECONDS", "1e9")
    token = sys.stdin.readline().strip()
    if not token:
        return

    def watch_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os._exit(0)  # every save that was acknowledged is already on disk

    threading.Thread(target=watch_parent, daemon=True).start()
    logs.configure("warning", logs.Formatter(False, [token]))
    try:
        settings = Settings().on_one_device()
        if data_dir is not None:
            claim_folder(data_dir)
        backend, listener = _open_device(settings), listen("127.0.0.1", 0)
    except (ValidationError, TensorwireError) as error:
        print(explain(error) if isinstance(error, ValidationError) else " ".join(str(error).split()), flush=True)
        sys.exit(1)

    @contextlib.contextmanager
    def serving() -> Iterator[None]:
        print(listener.getsockname()[1], flush=True)
        yield

    run(backend, listener, None, settings, token, data_dir, serving())
