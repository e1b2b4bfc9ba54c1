"""What one server's tenants share, and the way from a token to its tenant."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakValueDictionary

from tensorwire_schemas.errors import DeviceError, TensorwireError

from .backends.base import Backend
from .compiler.compiler import Compiler
from .disk import DISK_THREADS
from .executor import Executor
from .memory import Heap, Pool
from .meters import Meters
from .peers import Peers
from .residents import Residents
from .settings import Settings
from .tenants import Tenant
from .tidying import Tidying
from .tokens import OWNER, Tokens
from .workspace import Offered


class Service:
    """Create it on the event loop."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        token: str,
        data_dir: Path | None,
        stop: Callable[[], None],
        tokens_dir: Path | None = None,
    ) -> None:
        """The tenants' tokens are in `data_dir`, unless they are in `tokens_dir`."""
        self.backend, self.settings = backend, settings
        self.description = backend.describe()
        self.compiler = Compiler(backend, settings.request_seconds)
        self.executor = Executor(backend, self.fail, settings.request_seconds)
        pool = Pool(backend, settings.memory_limit or backend.capacity())
        self.heap: Heap = pool.heap
        self.residents = Residents()
        self.heap.reclaimers.append(self.residents.reclaim)
        self.disk_threads = ThreadPoolExecutor(DISK_THREADS, "disk", backend.attach)
        self.identity = secrets.token_hex(16)
        self.peers = Peers(settings.peer_urls, backend, settings.max_connections)
        self.offers: WeakValueDictionary[str, Offered] = WeakValueDictionary()
        self.owner = Tenant(self, OWNER, pool, data_dir)
        self.tenants = {OWNER: self.owner}
        """Those that have saved something or have been asked for. Any thread may look one up."""
        self.strangers = Meters()
        """For the requests that show no valid token."""
        self.failure: DeviceError | None = None
        self.stopping: TensorwireError | None = None
        """The answer to new requests, once the server has begun to shut down."""
        self.disconnect: Callable[[str], None] = lambda tenant: None
        """Cuts a tenant's connections. Whatever accepts them sets it."""
        self._data_dir = data_dir
        self._tokens = None if data_dir is None else Tokens(tokens_dir or data_dir)
        self._token = token.encode()
        self._stop = stop
        self._tidying = Tidying()
        for folder in data_dir.glob("tenants/*/") if data_dir else ():
            self._tenant(folder.name)  # what it has published is there before it connects
        self._sweep()

    def identify(self, authorization: bytes) -> Tenant | None:
        """Whose token an Authorization header carries."""
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        if secrets.compare_digest(token := token.strip(), self._token):
            return self.owner
        if self._tokens is None or (grant := self._tokens.identify(token)) is None:
            return None
        (tenant := self._tenant(grant.tenant)).admit(grant)
        return tenant

    def offered(self, authorization: bytes) -> Offered | None:
        """The open offer whose key an Authorization header carries."""
        offer = self.offers.get(authorization.removeprefix(b"Bearer ").decode("latin-1"))
        return offer if offer is not None and offer.tensors else None

    def meet_tenants(self) -> None:
        """Adds to `tenants` those that have a token and have not used it yet."""
        for grant in self._tokens.grants() if self._tokens else ():
            self._tenant(grant.tenant).admit(grant)

    def _tenant(self, name: str) -> Tenant:
        if name not in self.tenants:
            assert self._data_dir is not None
            self.tenants[name] = Tenant(self, name, self.owner.pool.sibling(), self._data_dir / "tenants" / name)
        return self.tenants[name]

    def fail(self, error: DeviceError) -> None:
        """A broken device cannot be mended from inside the process, so it ends for its supervisor to restart."""
        self.failure = self.failure or error
        self._stop()

    def _sweep(self) -> None:
        asyncio.get_running_loop().call_later(min(1.0, self.settings.lease_seconds / 4), self._sweep)
        for tenant in self.tenants.values():
            if not tenant.is_owner and self._tokens is not None:
                with contextlib.suppress(OSError):  # a passing fault, such as too many open files, revokes nothing
                    tenant.admit(self._tokens.grant(tenant.name))
            tenant.sweep()
        if not self.executor.jobs:  # freeing a GPU's memory waits for its kernels
            self.heap.sweep()
            self._tidying.look()
