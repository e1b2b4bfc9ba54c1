"""The route by which another server collects what a client has offered it."""

from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response

from tensorwire_schemas.buffer import CHUNK_BYTES
from tensorwire_schemas.codec import Chunk
from tensorwire_schemas.errors import AuthenticationError
from tensorwire_schemas.messages import OFFER_PATH

from ..memory import Pool
from ..service import Service
from ..tensors import Tensor
from .openapi import gives
from .streamed import Streamed

router = APIRouter(tags=["sdk"])

_COPIED_BYTES = 2 * CHUNK_BYTES
_BYTES = "application/octet-stream"


async def _bytes_of(tensors: list[Tensor], pool: Pool) -> AsyncGenerator[Chunk, None]:
    """Only each tensor's end is copied. A write waits for room, so what came before has left once that is taken."""
    for tensor in tensors:
        left = tensor.spec.nbytes
        for chunk in pool.chunks(tensor):
            left -= len(chunk)
            yield chunk if left > _COPIED_BYTES else bytes(chunk)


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
    size = sum([tensor.spec.nbytes for tensor in tensors])
    return Streamed(_bytes_of(tensors, offer.tenant.pool), size, _BYTES)
