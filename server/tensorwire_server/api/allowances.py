"""Bounds the host memory that one tenant's large documents take, by making the rest wait their turn."""

import asyncio
from weakref import WeakKeyDictionary

from tensorwire_schemas.errors import BusyError
from tensorwire_schemas.limits import MAX_DOCUMENT_BYTES, MAX_TENANT_DOCUMENT_BYTES, MAX_WAIT_SECONDS

from ..memory import Pool

FREE_BYTES = 1 << 16
"""A document up to this size never waits."""


class _Allowance:
    def __init__(self) -> None:
        self._left = MAX_TENANT_DOCUMENT_BYTES
        self._line = asyncio.Lock()
        self._returned = asyncio.Event()

    async def take(self, size: int) -> None:
        async with self._line:
            while size > self._left:
                self._returned.clear()
                await self._returned.wait()
            self._left -= size

    def give(self, size: int) -> None:
        self._left += size
        self._returned.set()


class Allowances:
    """One for each tenant, which is known by its pool."""

    def __init__(self) -> None:
        self._tenants: WeakKeyDictionary[Pool, _Allowance] = WeakKeyDictionary()

    async def reserve(self, pool: Pool, size: int) -> None:
        """Waits for room, and holds it until the request's task ends."""
        if size <= FREE_BYTES:
            return
        allowance, size = self._tenants.setdefault(pool, _Allowance()), min(size, MAX_DOCUMENT_BYTES)
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                await allowance.take(size)
        except TimeoutError:
            raise BusyError(
                f"your other large JSON or msgpack requests left no room for {MAX_WAIT_SECONDS} s; "
                "send fewer at once, or move tensors as .npy"
            ) from None
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: allowance.give(size))
