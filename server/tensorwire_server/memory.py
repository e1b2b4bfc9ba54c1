"""Device memory: tensors, who is charged for them, and the reuse of freed allocations."""

import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tensorwire_schemas.buffer import Spec, bytes_of, dense_chunks
from tensorwire_schemas.codec import Chunk, MemorySink, fill
from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import OutOfMemoryError, TensorwireError

from .backends.base import Backend, Memory

_IDLE_SWEEPS = 3


@dataclass(slots=True)
class Account:
    """The owner of some allocations."""

    limit: int
    used: int = 0


@dataclass(eq=False, slots=True)
class Block:
    """An allocation in use. It may be overwritten only while it has one holder."""

    memory: Memory
    nbytes: int
    account: Account
    returns: deque["Block"]
    holders: int = 0


@dataclass(eq=False, slots=True)
class Failure:
    """A run-time error, shared by all the values that it reached."""

    error: TensorwireError
    reported: bool = False


class Tensor:
    """One holder of a value: a handle, a name, or a reply that has not been acknowledged.

    A value that could not be computed has a failure and no block. The target of a failed write has both:
    its previous contents, which can be used again once the failure has been reported.
    """

    __slots__ = ("block", "failure", "spec")

    def __init__(self, spec: Spec, block: Block | None, failure: Failure | None = None) -> None:
        self.spec = spec
        self.block = block
        self.failure = failure
        if block is not None:
            block.holders += 1

    def __del__(self) -> None:
        block = self.block
        if block is not None:
            block.holders -= 1
            if not block.holders:
                block.returns.append(block)  # a finalizer may run anywhere, so it takes no lock

    @property
    def memory(self) -> Memory:
        assert self.block is not None
        return self.block.memory

    def release(self) -> None:
        """Lets go of the memory now, for a tensor that has been given up but is still referred to."""
        self.__del__()
        self.block = None

    def share(self) -> "Tensor":
        return Tensor(self.spec, self.block, self.failure)

    def active_failure(self) -> Failure | None:
        if self.failure is not None and self.failure.reported and self.block is not None:
            self.failure = None
        return self.failure

    def report(self) -> None:
        """Raises the error that a reader of this tensor must see, if there is one."""
        if (failure := self.active_failure()) is not None:
            failure.reported = True
            raise failure.error.at(failure.error.node)


@functools.lru_cache(maxsize=1024)
def _size_class(nbytes: int) -> int:
    """Rounds up by an eighth at most, and by 2 MiB at most, so that freed memory often fits again."""
    step = min(max(1 << nbytes.bit_length() >> 4, 256), 2 << 20)
    return (nbytes // step + 1) * step if nbytes % step or not nbytes else nbytes


class Pool:
    """Allocates tensors. Freed memory is kept for a few seconds, as fresh memory is slow to get and to touch."""

    def __init__(self, backend: Backend, limit: int) -> None:
        self.backend = backend
        self.account = Account(limit)
        self._lock = threading.Lock()
        self._returns: deque[Block] = deque()
        self._spare: dict[int, list[tuple[Memory, int]]] = {}
        self._spare_bytes = 0
        self._sweeps = 0

    @property
    def used(self) -> int:
        """The bytes in live tensors."""
        with self._lock:
            self._collect()
        return self.account.used

    def allocate(self, spec: Spec, nbytes: int) -> Tensor:
        account, capacity = self.account, _size_class(nbytes)
        with self._lock:
            if self._returns:
                self._collect()
            if account.used + nbytes > account.limit:
                raise OutOfMemoryError(
                    f"cannot allocate {nbytes:,} bytes: {account.used:,} of the server's {account.limit:,} are in use"
                )
            if spare := self._spare.get(capacity):
                memory = spare.pop()[0]
                self._spare_bytes -= capacity
            else:
                memory = self._fresh(capacity)
            account.used += nbytes
        return Tensor(spec, Block(memory, nbytes, account, self._returns))

    def _fresh(self, capacity: int) -> Memory:
        used = self.account.used
        if self._spare_bytes + capacity > min(self.account.limit - used, max(used, 1 << 30)):
            self._drop(self._sweeps + 1)
        try:
            return self.backend.allocate(capacity)
        except MemoryError:
            if not self._spare_bytes:
                raise OutOfMemoryError(f"the device has no room for {capacity:,} more bytes") from None
        self._drop(self._sweeps + 1)
        return self._fresh(capacity)

    def _collect(self) -> None:
        while self._returns:
            block = self._returns.popleft()
            block.account.used -= block.nbytes
            self._spare.setdefault(block.memory.capacity, []).append((block.memory, self._sweeps))
            self._spare_bytes += block.memory.capacity

    def _drop(self, before: int) -> None:
        kept = {size: [entry for entry in spare if entry[1] >= before] for size, spare in self._spare.items()}
        self._spare = {size: spare for size, spare in kept.items() if spare}
        self._spare_bytes = sum(size * len(spare) for size, spare in self._spare.items())

    def sweep(self) -> None:
        """Gives back memory that has lain unused for a few sweeps."""
        with self._lock:
            self._collect()
            self._sweeps += 1
            self._drop(self._sweeps - _IDLE_SWEEPS)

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
