"""Routes that say what the server is and can do."""

import inspect
import sys

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tensorwire_schemas import __version__
from tensorwire_schemas.dtypes import ALL_NAMES
from tensorwire_schemas.messages import IDENTITY_HEADER, PROTOCOL_VERSION
from tensorwire_schemas.ops import OPS

from ..installed import ParamsSchema
from ..tenants import Tenant
from .access import Authorized
from .metrics import Metrics
from .models import DeviceInfo, Health, OpInfo, OpList, TenantInfo, TenantList

router = APIRouter(tags=["server"])


@router.get("/healthz")
async def health(request: Request, response: Response) -> Health:
    """200 while the device works. It needs no token."""
    if (failure := request.app.state.service.failure) is not None:
        raise failure.at(None)
    response.headers[IDENTITY_HEADER] = request.app.state.service.identity
    return Health(status="ok")


@router.get("/v1/device")
async def device(tenant: Authorized) -> DeviceInfo:
    """The device, its libraries and its counters."""
    return DeviceInfo(
        device=tenant.service.backend.name,
        version=__version__,
        protocol=PROTOCOL_VERSION,
        details=tenant.service.description,
        dtypes=ALL_NAMES,
        memory_limit=tenant.pool.account.limit,
        **tenant.counters(),
    )


@router.get("/v1/ops")
def ops(_: Authorized) -> OpList:
    """The ops that a graph may use."""
    return OpList(
        ops=[
            OpInfo(
                name=name,
                description=inspect.getdoc(op.function) or "",
                inputs=[parameter.name for parameter in op.inputs],
                min_inputs=op.min_inputs,
                max_inputs=None if op.max_inputs == sys.maxsize else op.max_inputs,
                params=op.params.model_json_schema(schema_generator=ParamsSchema),
            )
            for name, op in sorted(OPS.items())
        ]
    )


@router.get("/v1/tenants")
async def list_tenants(tenant: Authorized) -> TenantList:
    """What each tenant holds: all of them for the owner, and only itself for another tenant."""
    if tenant.is_owner:
        tenant.service.meet_tenants()
    return TenantList(tenants=[*map(_described, tenant.visible())])


def _described(tenant: Tenant) -> TenantInfo:
    return TenantInfo(
        name=tenant.name,
        revoked=not tenant.is_admitted,
        memory_used=tenant.pool.used,
        memory_limit=tenant.pool.account.limit,
        disk_used=tenant.disk.used.nbytes,
        disk_limit=tenant.disk.limit,
        names=tenant.disk.used.names,
        handles=len(tenant.handles),
        clients=len(tenant.clients()),
        pending=tenant.pending(),
    )


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(tenant: Authorized) -> Response:
    """Metrics in Prometheus's text format: the server's and every tenant's for the owner, and its own for a tenant."""
    return Response(generate_latest(Metrics(tenant)), media_type=CONTENT_TYPE_LATEST)
