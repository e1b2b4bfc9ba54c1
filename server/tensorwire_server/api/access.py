"""What a route gets from a request: the service, and only with the token."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from tensorwire_schemas.errors import AuthenticationError

from ..service import Service


class _Bearer(HTTPBearer):
    async def __call__(self, request: Request) -> Service:  # type: ignore[override]
        service: Service = request.app.state.service
        header = request.headers.get("authorization")
        if header is None or not service.admits(header.encode("latin-1")):
            raise AuthenticationError(
                f"{'no token was sent' if header is None else 'the token is wrong'}. Run `tensorwire token show` "
                "on the server, and give its output as TENSORWIRE_TOKEN, connect(token=...) or "
                "'Authorization: Bearer TOKEN'."
            )
        return service


Authorized = Annotated[Service, Depends(_Bearer(scheme_name="token"))]
