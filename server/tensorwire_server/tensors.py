"""Tensors, the blocks of device memory that they hold, and the accounts that are charged for those."""

from collections import deque
from dataclasses import dataclass, field

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import TensorwireError

from .backends.base import Memory


@dataclass(eq=False, slots=True)
class Account:
    """The owner of some allocations: a tenant, or the whole server."""

    limit: int
    used: int = 0
    adopted: int = 0
    """The part of `used` that is in loans whose lender has let go."""
    spare: dict[int, list[tuple[Memory, int]]] = field(default_factory=dict)
    """Its freed memory by size, with when it was freed. No other tenant gets it, as it still holds the old contents."""

    def adopt(self, nbytes: int) -> None:
        self.used += nbytes
        self.adopted += nbytes

    def fullness(self) -> str:
        text = f"{self.used:,} of your quota of {self.limit:,} are in use"
        if self.adopted:
            text += f", {self.adopted:,} of them in published tensors that have been deleted or replaced; drop those"
        return text


@dataclass(eq=False, slots=True)
class Block:
    """An allocation in use. It may be overwritten only while it has one holder, and no loans."""

    memory: Memory
    nbytes: int
    account: Account
    returns: deque["Block"]
    holders: int = 0
    loans: dict[Account, int] | None = None
    """How many each other tenant has of it. The heap's lock guards it."""
    orphaned: bool = False
    """Whether only loans are left, and each borrower is charged in its owner's place."""


@dataclass(eq=False, slots=True, kw_only=True)
class Loan(Block):
    """Another tenant's block, read-only."""

    lender: Block
    borrower: Account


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
