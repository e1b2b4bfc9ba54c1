"""Everything that one server holds, for the REST routes and the stream to share."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path

from tensorwire_schemas.errors import DeviceError

from .backends.base import Backend
from .engine import Engine
from .executor import Executor
from .leases import Leases
from .memory import Pool, Tensor
from .names import Names
from .programs import Programs
from .runner import Runner
from .sessions import Session
from .settings import Settings


class Service:
    """Create it on the event loop."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        token: str,
        data_dir: Path | None,
        stop: Callable[[], None],
    ) -> None:
        self.backend = backend
        self.description = backend.describe()
        self.pool = Pool(backend, settings.memory_limit or backend.capacity())
        self.engine = Engine(self.pool, settings.execution)
        self.executor = Executor(backend, self.fail)
        self.names = Names(self.pool, data_dir and data_dir / "tensors")
        self.runner = Runner(self.engine)
        self.programs = Programs(self.runner, self.names, data_dir and data_dir / "programs")
        self.sessions: Leases[Session] = Leases(settings.lease_seconds)
        self.handles: Leases[Tensor] = Leases(settings.lease_seconds)
        """The tensors that REST callers hold."""
        self.failure: DeviceError | None = None
        self._token = token.encode()
        self._stop = stop
        self._sweep()

    def admits(self, authorization: bytes) -> bool:
        """Whether an Authorization header carries the token."""
        scheme, _, token = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and secrets.compare_digest(token.strip(), self._token)

    def fail(self, error: DeviceError) -> None:
        """A broken device cannot be mended from inside the process, so it ends for its supervisor to restart."""
        self.failure = self.failure or error
        self._stop()

    def counters(self) -> dict[str, int]:
        return {
            "kernels_launched": self.engine.launched,
            "kernels_compiled": self.engine.compiler.compiled,
            "memory_used": self.pool.used,
        }

    def _sweep(self) -> None:
        for session in self.sessions.expire(Session.in_use):
            session.close()
        self.handles.expire()
        if not self.executor.jobs:  # freeing a GPU's memory waits for its kernels
            self.pool.sweep()
        asyncio.get_running_loop().call_later(min(1.0, self.sessions.seconds / 4), self._sweep)
