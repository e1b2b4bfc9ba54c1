"""The route by which another server collects what a client has offered it."""

import itertools

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from tensorwire_schemas.errors import AuthenticationError
from tensorwire_schemas.messages import OFFER_PATH

from ..service import Service
from . import bodies
from .openapi import gives

router = APIRouter(tags=["sdk"])

_BYTES = "application/octet-stream"


@router.get(
    OFFER_PATH, response_class=Response, responses=gives(None, _BYTES), openapi_extra={"security": [{"token": []}]}
)
async def collect_offer(request: Request) -> Response:
    """The bytes of the offered tensors, once. The offer's key stands in place of a token."""
    service: Service = request.app.state.service
    offer = service.offered(request.headers.get("authorization", "").encode("latin-1"))
    if offer is None:
        raise AuthenticationError(
            "this route is for other servers. It takes the key of an open offer, and not a token such as "
            "`tensorwire token show` prints."
        )
    tensors, offer.tensors = offer.tensors, []
    chunks = itertools.chain.from_iterable(map(offer.tenant.pool.chunks, tensors))
    size = sum([tensor.spec.nbytes for tensor in tensors])
    return StreamingResponse(bodies.copied(chunks), media_type=_BYTES, headers={"content-length": str(size)})
