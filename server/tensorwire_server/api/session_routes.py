"""The SDK's routes: its handshake, and its messages where a proxy refuses the stream."""

import asyncio
from collections.abc import Iterable, Iterator

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from tensorwire_schemas import __version__
from tensorwire_schemas.codec import PREFIX, Chunk, Decoder
from tensorwire_schemas.errors import MessageError, SessionError, VersionError, quoted
from tensorwire_schemas.messages import MESSAGE_MEDIA_TYPE, PROTOCOL_VERSION, UPGRADE_TOKEN, Hello, Welcome

from ..sessions import SESSION_LOST, Intake, Session
from ..tenants import Tenant
from . import bodies
from .access import Authorized
from .openapi import gives, takes

router = APIRouter(prefix="/v1/sessions", tags=["sdk"])


def _session(tenant: Tenant, key: str) -> Session:
    session = tenant.sessions.renew(key)
    if session is None:
        raise SessionError(SESSION_LOST)
    return session


@router.post("", status_code=201, openapi_extra=takes(Hello, bodies.JSON))
async def open_session(request: Request, tenant: Authorized) -> Welcome:
    """Agrees a protocol version, and starts a lease under which the client's handles live."""
    hello = await bodies.read_document(request, Hello)
    if hello.protocol != PROTOCOL_VERSION:
        raise VersionError(
            f"the client (tensorwire {quoted(hello.version)}) speaks protocol {quoted(hello.protocol)}, but the server "
            f"(tensorwire {__version__}) speaks {PROTOCOL_VERSION}; upgrade the older one"
        )
    key = tenant.sessions.add(Session(tenant))
    return Welcome(
        session=key, lease_seconds=tenant.sessions.seconds, device=tenant.service.backend.name, version=__version__
    )


@router.delete("/{session}", status_code=204)
async def close_session(session: str, tenant: Authorized) -> None:
    """Ends the lease, and frees the client's tensors."""
    _session(tenant, session).close()
    tenant.sessions.remove(session)


@router.get("/{session}/stream", status_code=101, response_class=Response)
async def open_stream(session: str, tenant: Authorized) -> None:
    """With `Connection: Upgrade` and `Upgrade: tensorwire`, the connection becomes a stream of messages."""
    _session(tenant, session)
    raise HTTPException(426, "the Upgrade header did not arrive; POST the messages instead", {"Upgrade": UPGRADE_TOKEN})


@router.post(
    "/{session}/messages",
    response_class=Response,
    responses=gives(None, MESSAGE_MEDIA_TYPE),
    openapi_extra=takes(None, MESSAGE_MEDIA_TYPE),
)
async def exchange(session: str, request: Request, tenant: Authorized) -> Response:
    """Takes one message, and answers with its reply."""
    held = _session(tenant, session)
    replies: asyncio.Queue[Iterable[Chunk]] = asyncio.Queue()
    decoder = Decoder(Intake(held, replies.put_nowait))
    prefix, received = b"", 0
    async for chunk in request.stream():
        prefix += chunk[: PREFIX.size - len(prefix)]
        received += len(chunk)
        if len(prefix) == PREFIX.size and received > PREFIX.size + sum(PREFIX.unpack(prefix)[1:3]):
            raise MessageError("the body goes on after the end of its message")
        held.active = True
        decoder.feed(chunk)
    if decoder.midway or not received:
        raise MessageError(f"the message is truncated: the body ends after {received} bytes")
    with bodies.departure(request) as gone:
        held.connections.add(gone)
        gone.add_done_callback(held.connections.discard)
        reply = await replies.get()
    if type(reply) is tuple:
        return Response(reply[0], media_type=MESSAGE_MEDIA_TYPE)

    def renewing() -> Iterator[Chunk]:
        for chunk in reply:
            held.active = True
            yield chunk

    return StreamingResponse(bodies.copied(renewing()), media_type=MESSAGE_MEDIA_TYPE)
