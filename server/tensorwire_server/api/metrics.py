"""What /metrics shows a tenant: its own figures, or for the owner, every tenant's and the server's."""

from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tensorwire_schemas import __version__

from ..meters import BOUNDS, OK, Durations, Meters
from ..service import Service
from ..tenants import Tenant

_Counter = CounterMetricFamily
_Gauge = GaugeMetricFamily
_ENDS = [*map(floatToGoString, BOUNDS), "+Inf"]
_PROCESS = ProcessCollector(registry=None)

_OF_TENANT: list[tuple[type[_Counter | _Gauge], str, str, Callable[[Tenant], int | None]]] = [
    (_Gauge, "memory_used_bytes", "Bytes in live tensors", lambda t: t.pool.used),
    (_Gauge, "memory_limit_bytes", "Most bytes in tensors", lambda t: t.pool.account.limit),
    (_Gauge, "disk_used_bytes", "Bytes in named tensors and programs", lambda t: t.disk.used.nbytes),
    (_Gauge, "disk_limit_bytes", "Most bytes in named tensors and programs", lambda t: t.disk.limit),
    (_Gauge, "names", "Named tensors and programs", lambda t: t.disk.used.names),
    (_Gauge, "clients", "SDK clients that hold a lease", lambda t: len(t.clients())),
    (_Gauge, "rest_handles", "Tensors that REST callers hold", lambda t: len(t.handles)),
    (_Gauge, "stored_programs", "Programs that SDK clients have stored", Tenant.stored_programs),
    (_Gauge, "pending_requests", "Requests that are waiting for their turn or running", Tenant.pending),
    (_Counter, "kernels_launched", "Kernels and library calls", lambda t: t.engine.launched),
    (_Counter, "kernels_compiled", "Kernels compiled", lambda t: t.engine.compiled),
    (_Counter, "plan_cache_hits", "Graphs that found their plan", lambda t: t.engine.hits),
    (_Counter, "plan_cache_misses", "Graphs that were planned, or run by the reference", lambda t: t.engine.misses),
]


def _add(family: HistogramMetricFamily, labels: list[str], durations: Durations) -> None:
    family.add_metric(labels, [*zip(_ENDS, accumulate(durations.counts))], durations.total)


def _of_requests(by_tenant: dict[str, Meters]) -> list[Metric]:
    kind, way = ["tenant", "api", "operation"], ["tenant", "carrier"]
    requests = _Counter("tensorwire_requests", "Answered requests", labels=[*kind, "code"])
    seconds = HistogramMetricFamily("tensorwire_request_seconds", "From a request's arrival to its answer", labels=kind)
    received = _Counter("tensorwire_received_bytes", "In HTTP bodies, and on streams", labels=way)
    sent = _Counter("tensorwire_sent_bytes", "In HTTP bodies, and on streams", labels=way)
    for tenant, meters in by_tenant.items():
        for api, operations in (("rest", meters.rest), ("sdk", meters.sdk)):
            for name, operation in operations.items():
                _add(seconds, labels := [tenant, api, name], operation)
                succeeded = sum(operation.counts) - sum(operation.errors.values())
                for code, count in {OK: succeeded, **operation.errors}.items():
                    requests.add_metric([*labels, code], count)
        for carrier, traffic in (("http", meters.http), ("stream", meters.stream)):
            received.add_metric([tenant, carrier], traffic.received)
            sent.add_metric([tenant, carrier], traffic.sent)
    return [requests, seconds, received, sent]


def _of_server(service: Service) -> Iterator[Metric]:
    executor, whole, kernels = service.executor, service.heap.account, service.compiler.kernels
    info = _Gauge("tensorwire_info", "Always 1", labels=["version", "device"])
    info.add_metric([__version__, service.backend.name], 1)
    yield info
    yield _Gauge("tensorwire_device_memory_used_bytes", "Bytes in all live tensors", service.heap.used)
    yield _Gauge("tensorwire_device_memory_limit_bytes", "Most bytes in all tensors", whole.limit)
    yield _Counter("tensorwire_kernel_cache_hits", "Kernels that a new plan found loaded", kernels.hits)
    yield _Gauge("tensorwire_jobs", "Requests waiting for the device or on it", executor.jobs)
    _add(
        waits := HistogramMetricFamily("tensorwire_queue_seconds", "Waits for a turn on the device"), [], executor.waits
    )
    yield waits
    yield from executor.slices.collect()
    yield from _PROCESS.collect()


class Metrics(Collector):
    """Collect it on the event loop."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant

    def collect(self) -> Iterator[Metric]:
        service, tenants = self._tenant.service, self._tenant.visible()
        meters = {tenant.name: tenant.meters for tenant in tenants}
        for kind, name, text, read in _OF_TENANT:
            family = kind(f"tensorwire_{name}", text, labels=["tenant"])
            for tenant in tenants:
                if (value := read(tenant)) is not None:
                    family.add_metric([tenant.name], value)
            yield family
        if self._tenant.is_owner:
            meters[""] = service.strangers
            yield from _of_server(service)
        yield from _of_requests(meters)
