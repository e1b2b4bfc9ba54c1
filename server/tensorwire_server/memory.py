"""Allocates device memory: a pool for each tenant, on one heap that reuses what is freed."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tensorwire_schemas.buffer import Spec, bytes_of, dense_chunks
from tensorwire_schemas.codec import Chunk, MemorySink, fill
from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import OutOfMemoryError

from .backends.base import Backend, Memory
from .tensors import Account, Block, Loan, Tensor

_IDLE_SWEEPS = 3
_NO_MEMORY = Memory(0, 0, None)


@functools.lru_cache(maxsize=1024)
def _size_class(nbytes: int) -> int:
    """Rounds up by an eighth at most, and by 2 MiB at most, so that freed memory often fits again."""
    step = min(max(1 << nbytes.bit_length() >> 4, 256), 2 << 20)
    return (nbytes // step + 1) * step if nbytes % step or not nbytes else nbytes


class Heap:
    """The device's memory. What is freed is kept for a few seconds, as fresh memory is slow to get and to touch."""

    def __init__(self, backend: Backend, limit: int) -> None:
        self.backend = backend
        self.account = Account(limit)
        self.accounts: list[Account] = []
        self.lock = threading.Lock()
        self.returns: deque[Block] = deque()
        self.spare_bytes = 0
        self.reclaimers: list[Callable[[Account | None], bool]] = []
        """Each lets go of one tensor that can be had again, of that account or of any, and gives whether it did."""
        self._sweeps = 0

    def fresh(self, capacity: int) -> Memory | None:
        """None if the device is full."""
        used = self.account.used
        if self.spare_bytes + capacity > min(self.account.limit - used, max(used, 1 << 30)):
            self._drop(self._sweeps + 1)
        try:
            return self.backend.allocate(capacity)
        except MemoryError:
            if not self.spare_bytes:
                return None
        self._drop(self._sweeps + 1)
        return self.fresh(capacity)

    def collect(self) -> None:
        while self.returns:
            block = self.returns.popleft()
            if type(block) is Loan:
                self._end_loan(block)
                if not (block := block.lender).orphaned or block.loans:
                    continue
            else:
                block.account.used -= block.nbytes
                if block.loans:
                    block.orphaned = True
                    for borrower in block.loans:
                        borrower.adopt(block.nbytes)
                    continue
            self.account.used -= block.nbytes
            if capacity := block.memory.capacity:
                block.account.spare.setdefault(capacity, []).append((block.memory, self._sweeps))
                self.spare_bytes += capacity

    @staticmethod
    def _end_loan(loan: Loan) -> None:
        loans = loan.lender.loans
        assert loans is not None
        loans[loan.borrower] -= 1
        if not loans[loan.borrower]:
            del loans[loan.borrower]
            if loan.lender.orphaned:
                loan.borrower.adopt(-loan.nbytes)

    @property
    def used(self) -> int:
        """The bytes in live tensors. Those that several tenants hold count once."""
        with self.lock:
            self.collect()
        return self.account.used

    def _drop(self, before: int) -> None:
        self.spare_bytes = 0
        for account in self.accounts:
            kept = {size: [entry for entry in spare if entry[1] >= before] for size, spare in account.spare.items()}
            account.spare = {size: spare for size, spare in kept.items() if spare}
            self.spare_bytes += sum(size * len(spare) for size, spare in account.spare.items())

    def sweep(self) -> None:
        """Gives back memory that has lain unused for a few sweeps."""
        with self.lock:
            self.collect()
            self._sweeps += 1
            self._drop(self._sweeps - _IDLE_SWEEPS)


class Pool:
    """Allocates one tenant's tensors."""

    def __init__(self, backend: Backend, limit: int, heap: Heap | None = None) -> None:
        self.backend = backend
        self.account = Account(limit)
        self.heap = heap or Heap(backend, limit)
        self.heap.accounts.append(self.account)
        self._wipes = heap is not None

    def sibling(self) -> "Pool":
        """Another tenant's, on the same heap. Its fresh memory is cleared, as others may have used it."""
        return Pool(self.backend, self.account.limit, self.heap)

    @property
    def used(self) -> int:
        """The bytes in live tensors."""
        with self.heap.lock:
            self.heap.collect()
        return self.account.used

    def allocate(self, spec: Spec, nbytes: int, real: bool = True) -> Tensor:
        """Unless it is `real`, the tensor has no memory, and only stands for what a library will take by itself."""
        account, heap, capacity = self.account, self.heap, _size_class(nbytes)
        while True:
            with heap.lock:
                if heap.returns:
                    heap.collect()
                if fits := account.used + nbytes <= account.limit and heap.account.used + nbytes <= heap.account.limit:
                    memory: Memory | None
                    if real and (spare := account.spare.get(capacity)):
                        memory, dirty = spare.pop()[0], False
                        heap.spare_bytes -= capacity
                    else:
                        memory, dirty = heap.fresh(capacity) if real else _NO_MEMORY, real and self._wipes
                    if memory is not None:
                        account.used += nbytes
                        heap.account.used += nbytes
                        break
            self._make_room(nbytes, fits)
        tensor = Tensor(spec, Block(memory, nbytes, account, heap.returns))
        if dirty:
            self.backend.wipe(memory)
        return tensor

    def may_overwrite(self, tensor: Tensor) -> bool:
        """Whether it is the only holder of its memory, and that is not another tenant's."""
        block = tensor.block
        return block is not None and block.holders == 1 and block.account is self.account and not block.loans

    def borrow(self, tensor: Tensor) -> Tensor:
        """Another tenant's tensor, read-only. It is charged to its owner for as long as that holds it too."""
        account, block = self.account, tensor.block
        assert block is not None
        while self.used > account.limit:  # or it could hoard every version that was ever published
            if not any(reclaim(account) for reclaim in self.heap.reclaimers):
                raise OutOfMemoryError(f"cannot load a published tensor: {account.fullness()}")
        with self.heap.lock:
            loans = block.loans = block.loans or {}
            loans[account] = loans.get(account, 0) + 1
        loan = Loan(block.memory, block.nbytes, block.account, block.returns, lender=block, borrower=account)
        return Tensor(tensor.spec, loan)

    def _make_room(self, nbytes: int, within_limits: bool) -> None:
        account, whole = self.account, self.heap.account
        own = account.used + nbytes > account.limit < whole.limit
        if nbytes <= account.limit and any(reclaim(account if own else None) for reclaim in self.heap.reclaimers):
            return
        if within_limits:
            raise OutOfMemoryError(f"the device has no room for {nbytes:,} more bytes")
        if own:
            held = account.fullness()
        else:  # a tenant is not told what the others hold
            held = f"{'too many' if self._wipes else f'{whole.used:,}'} of the server's {whole.limit:,} are in use"
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes: {held}")

    def receive(self, spec: Spec, chunks: Iterable[Chunk]) -> Tensor:
        """A tensor from exactly its row-major bytes."""
        tensor = self.allocate(spec, spec.nbytes)
        self.write(tensor, chunks)
        return tensor

    def write(self, tensor: Tensor, chunks: Iterable[Chunk]) -> None:
        sink = self.backend.writer(tensor.memory, tensor.spec.nbytes)
        for chunk in chunks:
            fill(sink, chunk)

    def upload(self, array: Array) -> Tensor:
        dtype = array.dtype.newbyteorder("=")
        return self.receive(Spec(dtype, array.shape), dense_chunks(array, dtype))

    def chunks(self, tensor: Tensor) -> Iterator[memoryview]:
        """The tensor's bytes. They stay valid until the iterator is finished or dropped."""
        assert tensor.block is not None
        yield from self.backend.reader(tensor.block.memory, tensor.block.nbytes)

    def download(self, tensor: Tensor) -> Array:
        array = np.empty(tensor.spec.shape, tensor.spec.dtype)
        sink = MemorySink(bytes_of(array))
        for chunk in self.chunks(tensor):
            fill(sink, chunk)
        return array
