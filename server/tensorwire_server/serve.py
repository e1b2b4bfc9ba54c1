"""Starts a server: opens the device, checks it, and only then answers."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import uvicorn
import uvloop
from pydantic import ValidationError

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import TensorwireError, TransportError, explain

from . import credentials
from .api.app import create_app
from .api.stream import UpgradingProtocol
from .backends import open_backend
from .backends.base import Backend
from .backends.binaries import Binaries
from .doctor import require_working
from .files import claim_folder
from .installed import install_ops
from .service import Service
from .settings import Settings

log = logging.getLogger("tensorwire")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise TransportError(f"cannot listen on {host} port {port}: {error.strerror}. Try --port.") from None


def _open_device(settings: Settings) -> Backend:
    install_ops()
    backend = open_backend(settings.device, settings.threads)
    backend.binaries = Binaries(settings.cache_dir)
    require_working(backend)
    return backend


def run(
    backend: Backend,
    listener: socket.socket,
    settings: Settings,
    token: str,
    data_dir: Path | None,
    started: Callable[[], None],
) -> None:
    """Serves until a signal comes. Raises if the device fails."""

    async def main() -> None:
        def stop() -> None:
            server.should_exit = True

        service = Service(backend, settings, token, data_dir, stop)
        config = uvicorn.Config(
            create_app(service),
            http=functools.partial(UpgradingProtocol, service),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        gc.freeze()  # the collector need not walk the libraries again during a request
        gc.set_threshold(20_000)  # nor stop several times in the expansion of one graph
        started()
        await server.serve([listener])
        if service.failure is not None:
            raise service.failure

    # uvicorn raises the signal again after it has shut down, which would skip the cleanup around this call.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with contextlib.suppress(KeyboardInterrupt), asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main())


def serve(settings: Settings) -> None:
    claim_folder(settings.data_dir)
    backend = _open_device(settings)
    given = credentials.given_token()
    token = given or credentials.stored_token(settings.data_dir)
    listener = _listen(settings.host, settings.port)
    address, port = listener.getsockname()[:2]

    def started() -> None:
        host = f"[{address}]" if ":" in address else address
        log.info("tensorwire %s on %s: %s", __version__, backend.name, backend.describe()["hardware"])
        log.info("Serving http://%s:%d; the API is described at /docs", host, port)
        log.info(
            "The token is %s",
            "TENSORWIRE_TOKEN" if given else f"in {settings.data_dir / 'token'}; `tensorwire token show` prints it",
        )

    with contextlib.nullcontext() if given else credentials.advertised(address, port, settings.data_dir):
        run(backend, listener, settings, token, settings.data_dir, started)


def serve_embedded(data_dir: Path | None) -> None:
    """For the SDK: reads a token from standard input, prints its port or its error, and ends when input does."""
    for name in ("HOST", "PORT", "DATA_DIR"):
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
    try:
        settings = Settings()
        if data_dir is not None:
            claim_folder(data_dir)
        backend, listener = _open_device(settings), _listen("127.0.0.1", 0)
    except (ValidationError, TensorwireError) as error:
        print(explain(error) if isinstance(error, ValidationError) else " ".join(str(error).split()), flush=True)
        sys.exit(1)
    run(backend, listener, settings, token, data_dir, lambda: print(listener.getsockname()[1], flush=True))
