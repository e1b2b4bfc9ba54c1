"""The SDK's routes: its handshake, and its messages where a proxy refuses the stream."""

from fastapi import APIRouter, HTTPException, Request, Response

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import LimitError, MessageError, SessionError, VersionError, quoted
from tensorwire_schemas.limits import MAX_SESSIONS
from tensorwire_schemas.messages import (
    MESSAGE_MEDIA_TYPE,
    PROTOCOL_VERSION,
    UPGRADE_TOKEN,
    Hello,
    Resume,
    Resumed,
    Welcome,
)

from ..sessions import SESSION_LOST, Session
from ..tenants import Tenant
from . import bodies
from .access import Authorized
from .openapi import gives, takes
from .posts import Post

router = APIRouter(prefix="/v1/sessions", tags=["sdk"])


def _session(request: Request, key: str, attempt: int | None = None) -> Session:
    tenant: Tenant = request.state.tenant
    session = tenant.sessions.renew(key)
    request.state.client = session and session.id
    if session is None or session.closed:
        raise SessionError(SESSION_LOST if session is None else session.reason)
    if attempt not in (None, session.attempt):
        raise MessageError(f"this connection is of attempt {attempt}, but the session is at {session.attempt}")
    return session


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


@router.post("", status_code=201, openapi_extra=takes(Hello, bodies.JSON))
async def open_session(request: Request, tenant: Authorized) -> Welcome:
    """Agrees a protocol version, and starts a lease under which the client's handles live."""
    hello = await bodies.read_document(request, Hello)
    if hello.protocol != PROTOCOL_VERSION:
        raise VersionError(
            f"the client (tensorwire {quoted(hello.version)}) speaks protocol {quoted(hello.protocol)}, but the server "
            f"(tensorwire {__version__}) speaks {PROTOCOL_VERSION}; upgrade the older one"
        )
    if len(tenant.sessions) >= MAX_SESSIONS:
        tenant.sessions.remove_if(lambda session: session.closed)
    if len(tenant.sessions) >= MAX_SESSIONS:
        raise LimitError(
            f"{tenant.name} has its limit of {MAX_SESSIONS} clients; close one, or end one that GET /v1/clients lists"
        )
    key = tenant.sessions.add(opened := Session(tenant, _address(request)))
    request.state.client = opened.id
    return Welcome(
        session=key,
        lease_seconds=tenant.sessions.seconds,
        device=tenant.service.backend.name,
        version=__version__,
        server=tenant.service.identity,
        has_peers=bool(tenant.service.peers),
        memory_limit=tenant.pool.account.limit,
    )


@router.delete("/{session}", status_code=204)
async def close_session(session: str, request: Request, tenant: Authorized) -> None:
    """Ends the lease, and frees the client's tensors."""
    _session(request, session).close()
    tenant.sessions.remove(session)


@router.post(
    "/{session}/resume",
    openapi_extra={"requestBody": {"required": True, "content": {bodies.JSON: {"schema": Resume.model_json_schema()}}}},
)
async def resume_session(session: str, request: Request, _: Authorized) -> Resumed:
    """Ends the session's connections, cancels what the client has given up, and says how far its requests got."""
    resume = await bodies.read_document(request, Resume)
    held = _session(request, session)
    resumed, held.address = held.resume(resume), _address(request)
    return resumed


@router.get("/{session}/stream", status_code=101, response_class=Response)
async def open_stream(session: str, request: Request, _: Authorized, attempt: int = 0) -> None:
    """With `Connection: Upgrade` and `Upgrade: tensorwire`, the connection becomes a stream of messages."""
    _session(request, session, attempt)
    raise HTTPException(426, "the Upgrade header did not arrive; POST the messages instead", {"Upgrade": UPGRADE_TOKEN})


@router.post(
    "/{session}/messages",
    response_class=Response,
    responses=gives(None, MESSAGE_MEDIA_TYPE),
    openapi_extra=takes(None, MESSAGE_MEDIA_TYPE),
)
async def exchange(
    session: str, request: Request, _: Authorized, attempt: int = 0, start: int | None = None
) -> Response:
    """Takes one message, and answers with its reply, after heartbeats if that takes long.

    With `start`, the body is the piece of a message that begins at that byte. Each piece but the last gets 204.
    """
    return await Post.at(_session(request, session, attempt), start or 0).read(request, start is not None)
