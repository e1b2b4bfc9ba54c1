"""The names that a tenant can use: its own, and those that the others publish.

A name that starts with `public/` is published. To the other tenants it is `@TENANT/public/...`, and read-only.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Generic, Self

from pydantic import ValidationError

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import (
    ArgumentError,
    ForbiddenError,
    LimitError,
    OutOfMemoryError,
    StorageError,
    UnknownNameError,
    explain,
    quoted,
)
from tensorwire_schemas.limits import MAX_NAME_LENGTH
from tensorwire_schemas.program import NamedProgram

from .executor import Job
from .shelves import Shelf, Summary, unknown
from .stored import damaged
from .tensors import Tensor

if TYPE_CHECKING:
    from .tenants import Tenant

PUBLIC = "public/"


class Store(abc.ABC, Generic[Summary]):
    """Under each name are some tensors, and a summary that is known without loading them."""

    noun: ClassVar[str]

    def __init__(self, tenant: "Tenant", store_of: Callable[["Tenant"], Self]) -> None:
        """`store_of` gives any tenant's store of this kind."""
        self._tenant, self._store_of = tenant, store_of
        self._shelf = Shelf(self.noun, self._summarize, tenant.disk, tenant.pool, tenant.service.residents)

    @abc.abstractmethod
    def _summarize(self, metadata: Mapping[str, str], specs: Sequence[Spec]) -> Summary: ...

    def _as_published(self, summary: Summary) -> Summary:
        """How the other tenants see it."""
        return summary

    def _qualified(self, name: str) -> str:
        return name if name.startswith("@") else f"@{self._tenant.name}/{name}"

    def _published(self, name: str) -> tuple["Store[Summary]", str]:
        """The store that an @ name leads to, and its name there. What is not published is like what does not exist."""
        publisher, _, there = name[1:].partition("/")
        tenant = self._tenant.service.tenants.get(publisher)
        if tenant is None or not tenant.is_admitted or not there.startswith(PUBLIC):
            raise unknown(self.noun, name)
        return self._store_of(tenant), there

    def listing(self) -> dict[str, Summary]:
        found = self._shelf.listing()
        for tenant in [*self._tenant.service.tenants.values()]:
            if tenant is not self._tenant and tenant.is_admitted:
                store = self._store_of(tenant)
                found |= {store._qualified(name): summary for name, summary in store._shelf.listing(PUBLIC).items()}
        return dict(sorted(found.items()))

    def summary(self, name: str) -> Summary:
        if not name.startswith("@"):
            return self._shelf.summary(name)
        store, there = self._published(name)
        try:
            return store._as_published(store._shelf.summary(there))
        except UnknownNameError:
            raise unknown(self.noun, name) from None

    def _load(self, name: str) -> Job[tuple[Summary, list[Tensor]]]:
        if not name.startswith("@"):
            return (yield from self._shelf.load(name))
        store, there = self._published(name)
        try:
            summary, tensors = yield from store._shelf.load(there)
        except UnknownNameError:
            raise unknown(self.noun, name) from None
        except OutOfMemoryError:
            raise OutOfMemoryError(
                f"cannot load {quoted(name)}: there is no room in its publisher's memory quota, or on the device"
            ) from None
        return store._as_published(summary), tensors if store is self else [*map(self._tenant.pool.borrow, tensors)]

    def check_writable(self, name: str) -> None:
        if name.startswith("@"):
            raise ForbiddenError(
                f"{quoted(name)} is read-only: a name that starts with @ stands for what a tenant has published. "
                f"To publish a {self.noun} of your own, start its name with {PUBLIC}"
            )
        if name.startswith(PUBLIC) and len(self._qualified(name)) > MAX_NAME_LENGTH:
            raise LimitError(f"a published name may have {MAX_NAME_LENGTH} characters with {self._qualified('')}")

    def delete(self, name: str) -> Job[None]:
        self.check_writable(name)
        yield from self._shelf.delete(name)


class Names(Store[Spec]):
    """Named tensors."""

    noun = "tensor"

    def _summarize(self, metadata: Mapping[str, str], specs: Sequence[Spec]) -> Spec:
        if len(specs) != 1:
            raise damaged(f"it has {len(specs)} tensors")
        return specs[0]

    def save(self, name: str, tensor: Tensor) -> Job[None]:
        self.check_writable(name)
        yield from self._shelf.save(name, [tensor])

    def load(self, name: str) -> Job[Tensor]:
        _, tensors = yield from self._load(name)
        return tensors[0]


class ProgramFiles(Store[NamedProgram]):
    """Named programs, each with the tensors that it keeps."""

    noun = "program"

    def _summarize(self, metadata: Mapping[str, str], specs: Sequence[Spec]) -> NamedProgram:
        try:
            program = NamedProgram.model_validate_json(metadata.get("program", ""))
        except ValidationError as error:
            raise StorageError(f"its program is malformed: {explain(error)}") from None
        if any([each.tensor is not None and each.tensor >= len(specs) for each in program.parameters]):
            raise StorageError("its program needs a tensor that it lacks")
        return program

    def _as_published(self, summary: NamedProgram) -> NamedProgram:
        """The names in it are the publisher's, and a caller reaches them only as it could by itself."""
        parameters = [
            each if each.named is None else each.model_copy(update={"named": self._qualified(each.named)})
            for each in summary.parameters
        ]
        return summary.model_copy(update={"parameters": parameters})

    def save(self, name: str, program: NamedProgram, tensors: Sequence[Tensor]) -> Job[None]:
        self.check_writable(name)
        for each in program.parameters if name.startswith(PUBLIC) else ():
            if each.named is not None and not each.named.startswith((PUBLIC, "@")):
                raise ArgumentError(
                    f"a published program cannot use the private tensor {quoted(each.named)}; "
                    f"save that under a name that starts with {PUBLIC}",
                    node=each.name,
                )
        yield from self._shelf.save(name, tensors, program=program.model_dump_json())

    def load(self, name: str) -> Job[tuple[NamedProgram, list[Tensor]]]:
        return self._load(name)
