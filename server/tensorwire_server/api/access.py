"""What a route gets from a request: the tenant whose token it carries."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from tensorwire_schemas.errors import AuthenticationError

from ..service import Service
from ..tenants import Tenant


class _Bearer(HTTPBearer):
    async def __call__(self, request: Request) -> Tenant:  # type: ignore[override]
        service: Service = request.app.state.service
        header = request.headers.get("authorization")
        if header is None or (tenant := service.identify(header.encode("latin-1"))) is None:
            raise AuthenticationError(
                f"{'no token was sent' if header is None else 'the token is wrong or revoked'}. Ask the server's owner "
                "for one, or run `tensorwire token show` there. Give it as TENSORWIRE_TOKEN, connect(token=...) or "
                "'Authorization: Bearer TOKEN'."
            )
        tenant.executor.enter()
        request.state.tenant = tenant
        return tenant


Authorized = Annotated[Tenant, Depends(_Bearer(scheme_name="token"))]
