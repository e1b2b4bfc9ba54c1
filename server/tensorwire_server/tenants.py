"""All that one tenant holds and may reach. It shares only the device, its kernels and what it publishes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorwire_schemas.errors import LimitError, UnknownHandleError, quoted
from tensorwire_schemas.limits import MAX_REST_HANDLES

from . import logs
from .disk import DEFAULT_DISK_LIMIT, Disk
from .engine import Engine
from .executor import Lane
from .leases import Leases, session_grace
from .memory import Pool
from .meters import Meters
from .names import Names, ProgramFiles
from .programs import Programs
from .runner import Runner
from .sessions import Session
from .tensors import Tensor
from .tokens import OWNER, Grant

if TYPE_CHECKING:
    from .service import Service


class Tenant:
    def __init__(self, service: "Service", name: str, pool: Pool, folder: Path | None) -> None:
        self.service, self.name, self.pool = service, name, pool
        self.grant: Grant | None = None
        """That of its present token. The owner has none, and neither has a tenant whose token was revoked."""
        settings = service.settings
        self.meters = Meters()
        self.executor = Lane(service.executor)
        self.engine = Engine(pool, settings.execution, service.compiler, service.executor.stopped)
        self.runner = Runner(self.engine)
        self.disk = Disk(folder, service.disk_threads)
        self.names: Names = Names(self, lambda tenant: tenant.names)
        files = ProgramFiles(self, lambda tenant: tenant.programs.files)
        self.programs: Programs = Programs(self.runner, self.names, files)
        self.sessions: Leases[Session] = Leases(settings.lease_seconds, session_grace(settings.lease_seconds))
        self.handles: Leases[Tensor] = Leases(settings.lease_seconds)
        """The tensors that REST callers hold."""

    @property
    def is_owner(self) -> bool:
        return self.name == OWNER

    @property
    def is_admitted(self) -> bool:
        return self.is_owner or self.grant is not None

    def admit(self, grant: Grant | None) -> None:
        """Takes a new token's limits, or None for a revoked one. All that the old token had opened ends."""
        if grant != self.grant:
            for session in self.sessions.clear():
                session.close()
            self.handles.clear()
            self.executor.abandon()
            self.service.disconnect(self.name)
            self.grant, whole = grant, self.service.heap.account.limit
            self.pool.account.limit = min(grant.memory_limit or whole // 2, whole) if grant else whole // 2
            self.disk.limit = (grant and grant.disk_limit) or DEFAULT_DISK_LIMIT

    def held(self, handle: str) -> Tensor:
        """The tensor of a REST handle, whose lease this renews."""
        tensor = self.handles.renew(handle)
        if tensor is None:
            raise UnknownHandleError(
                f"there is no handle {quoted(handle)}; one ends when the server restarts, "
                f"or after {self.handles.seconds:g} seconds without use"
            )
        return tensor

    def lease(self, tensors: Sequence[Tensor]) -> list[str]:
        """A new REST handle for each."""
        if len(self.handles) + len(tensors) > MAX_REST_HANDLES:
            raise LimitError(f"a tenant may hold {MAX_REST_HANDLES} handles; DELETE some, or let their leases end")
        return [*map(self.handles.add, tensors)]

    def sweep(self) -> None:
        for session in self.sessions.expire(Session.in_use):
            if not session.closed:
                logs.event(logging.INFO, "A client's lease ran out", tenant=self.name, client=session.id)
            session.close()
        self.handles.expire()

    def visible(self) -> list["Tenant"]:
        """Those that it may know about."""
        return [*self.service.tenants.values()] if self.is_owner else [self]

    def clients(self) -> list[Session]:
        return [session for session in self.sessions if not session.closed]

    def pending(self) -> int:
        """Its requests that are waiting for their turn or running."""
        return self.executor.pending + sum([session.pending for session in self.sessions])

    def stored_programs(self) -> int:
        return sum([len(session.workspace.programs) for session in self.sessions])

    def counters(self) -> dict[str, int]:
        """The owner's are those of the whole server."""
        tenants = self.visible()
        return {
            "kernels_launched": sum([tenant.engine.launched for tenant in tenants]),
            "kernels_compiled": sum([tenant.engine.compiled for tenant in tenants]),
            "memory_used": self.service.heap.used if self.is_owner else self.pool.used,
        }
