"""Routes that list the SDK's clients, and end one."""

import time

from fastapi import APIRouter
from pydantic import BaseModel, Field

from tensorwire_schemas.errors import UnknownHandleError, quoted

from ..sessions import Session
from ..tenants import Tenant
from .access import Authorized

router = APIRouter(prefix="/v1/clients", tags=["server"])


class Client(BaseModel):
    id: str
    tenant: str
    address: str = Field(description="Where it last connected from.")
    age_seconds: float
    idle_seconds: float = Field(description="Since its last work ended. Renewals of its lease do not count.")
    bytes_held: int = Field(description="In its arrays, its uploads and the replies that are kept for it.")
    running: bool = Field(description="Whether a request of its is running, or waiting for its turn.")
    connected: bool = Field(description="Whether it has a stream open, or a POST under way.")


class ClientList(BaseModel):
    clients: list[Client]


def _visible(tenant: Tenant) -> list[Session]:
    return [session for each in tenant.visible() for session in each.clients()]


def _described(session: Session) -> Client:
    now = time.monotonic()
    return Client(
        id=session.id,
        tenant=session.tenant.name,
        address=session.address,
        age_seconds=round(now - session.opened, 3),
        idle_seconds=0 if session.running else round(now - session.worked, 3),
        bytes_held=session.bytes_held(),
        running=session.running,
        connected=bool(session.connections),
    )


@router.get("")
async def list_clients(tenant: Authorized) -> ClientList:
    """The SDK clients that hold a lease: all of them for the owner, and its own for another tenant."""
    return ClientList(clients=[*map(_described, _visible(tenant))])


@router.delete("/{id}", status_code=204)
async def end_client(id: str, tenant: Authorized) -> None:
    """Stops a client's work and frees its arrays. Its next call says who ended it."""
    session = next((session for session in _visible(tenant) if session.id == id), None)
    if session is None:
        raise UnknownHandleError(f"there is no client {quoted(id)}; GET /v1/clients lists them")
    who = "the server's owner" if tenant.is_owner else f"a holder of {tenant.name}'s token"
    session.close(f"{who} ended this client, and its tensors are gone. Connect again.")
