"""Routes that say what the server is and can do."""

import inspect
import sys
from collections.abc import Iterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tensorwire_schemas import __version__
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.messages import IDENTITY_HEADER, PROTOCOL_VERSION
from tensorwire_schemas.ops import OPS

from ..tenants import Tenant
from .access import Authorized
from .models import DeviceInfo, Health, OpInfo, OpList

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
        dtypes=sorted(NAMES.values()),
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
                params=op.params.model_json_schema(),
            )
            for name, op in sorted(OPS.items())
        ]
    )


class _Metrics(Collector):
    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    def collect(self) -> Iterator[Metric]:
        tenant, counters = self._tenant, self._tenant.counters()
        yield CounterMetricFamily(
            "tensorwire_kernels_launched", "Kernels and library calls", counters["kernels_launched"]
        )
        yield CounterMetricFamily("tensorwire_kernels_compiled", "Kernels compiled", counters["kernels_compiled"])
        yield GaugeMetricFamily("tensorwire_memory_used_bytes", "Bytes in live tensors", counters["memory_used"])
        yield GaugeMetricFamily("tensorwire_memory_limit_bytes", "Most bytes in tensors", tenant.pool.account.limit)
        stored = sum([len(session.programs) for session in tenant.sessions])
        yield GaugeMetricFamily("tensorwire_stored_programs", "Programs that SDK clients have stored", stored)
        if tenant.is_owner:
            jobs = tenant.service.executor.jobs
            yield GaugeMetricFamily("tensorwire_jobs", "Requests waiting for the device or on it", jobs)
            yield from tenant.service.executor.slices.collect()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(tenant: Authorized) -> Response:
    """Counters, in Prometheus's text format."""
    return Response(generate_latest(_Metrics(tenant)), media_type=CONTENT_TYPE_LATEST)
