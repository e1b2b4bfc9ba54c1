"""What Dask holds between tasks: a value on a server, or a place where one is to be made."""

from __future__ import annotations

import contextlib
import functools
import inspect
import secrets
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from dask._task_spec import DataNode
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import Array, DType
from tensorwire_schemas.errors import TensorwireError, UnknownHandleError
from tensorwire_schemas.layout import Layout

from .._array import LazyBuffer
from .._device import Device
from .._record import Cell
from . import _tasks
from ._servers import Address, Server, find

_alive: weakref.WeakValueDictionary[str, Chunk] = weakref.WeakValueDictionary()
"""The chunks that have been pickled or unpickled here, by name."""


class Site:
    """Stands, among a task's inputs, for bytes that the task will make. The task gets a device in its place."""

    def __init__(self, address: Address, nbytes: int, server: Server | None = None) -> None:
        self.address, self.nbytes, self._server = address, nbytes, server

    def __reduce__(self) -> tuple[Any, ...]:
        return Site, (self.address, self.nbytes)

    def __dask_tokenize__(self) -> object:
        return self.address.identity, self.nbytes

    def server(self) -> Server:
        return self._server or find(self.address)


class View(NamedTuple):
    """How an array reads the tensor that it is on."""

    spec: Spec
    base: Spec
    layout: Layout | None

    @classmethod
    def of(cls, x: LazyBuffer) -> View:
        return cls(x._spec, x._cell.spec, x._layout)


class Chunk(NDArrayOperatorsMixin):
    """An unchanging array on a server. A task gets it as a read-only LazyBuffer; elsewhere it acts as an array.

    Each Chunk has a hold of its own on the tensor: a session's handle, a REST handle, or both. A pickle carries
    another REST handle, which the Chunk that is loaded from it takes over.
    """

    __array_priority__ = 200

    def __init__(self, address: Address, view: View, name: str | None = None) -> None:
        self.address, self.view, self.name = address, view, name or secrets.token_hex(12)
        self.cell: Cell | None = None
        self.key: str | None = None
        self.copied_to: set[Server] = set()
        self._server: Server | None = None
        self._lent: str | None = None
        self._claims: tuple[str, ...] = ()
        """Its pickle's handles, until it has one of its own: the one that was lent, and the lender's."""
        self._lock = threading.RLock()

    def settle(self, server: Server, held: Cell | str) -> Chunk:
        self._server = server
        if isinstance(held, Cell):
            self.cell = held
        else:
            self.key = held
            server.owned.add(held)
        return self

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # Ctrl-C came while it was being made
            for server in self.copied_to:
                server.copies.pop(self.name, None)
            if self._server is not None and self.key is not None:
                self._server.drop(self.key)

    def server(self) -> Server:
        with self._lock:
            if self._server is None:
                server, lent, standing = find(self.address), *self._claims
                try:
                    self.settle(server, server.duplicate(lent, release=[lent]))
                except UnknownHandleError:  # the same pickle has been loaded before
                    self.settle(server, server.duplicate(standing))
            assert self._server is not None
            return self._server

    def rest_handle(self) -> str:
        server = self.server()
        with self._lock:
            if self.key is None:
                assert self.cell is not None
                self.settle(server, server.link.ask({"type": "handles", "lease": (self.cell.handle,)})[0][0])
            assert self.key is not None
            return self.key

    def _lend(self) -> tuple[str, str]:
        """Pickles share a handle until one is loaded, so one that is made and thrown away holds no memory."""
        server, key = self.server(), self.rest_handle()
        if self._lent is None or server.ask(renew=[self._lent])[1]:
            self._lent = server.duplicate(key)
        server.lent.add(self._lent)
        return self._lent, key

    def __reduce__(self) -> tuple[Any, ...]:
        """It does not raise for a lost server, as Dask would retry for ever. Using the copy does."""
        _alive[self.name] = self
        with self._lock:
            try:
                claims = self._claims if self._server is None else self._lend()
            except TensorwireError as error:
                return Lost(self.address, self.view, error.at(None)).__reduce__()
        return _loaded, (self.address, self.view, self.name, claims)

    def __dask_tokenize__(self) -> object:
        return "tensorwire.dask.Chunk", self.name

    def __repr__(self) -> str:
        return f"Chunk({self.dtype} {self.shape} at {self.address.url})"

    @property
    def device(self) -> Device:
        return self.server().device

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.spec.shape

    @property
    def dtype(self) -> DType:
        return self.view.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.nbytes // self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.view.spec.nbytes

    def numpy(self) -> Array:
        """Downloads a copy."""
        return _call(LazyBuffer.numpy, self)  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _call(np.asarray, self, dtype, copy=copy)  # type: ignore[no-any-return]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _call(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if not _tasks.holds_chunks((args, kwargs)):  # it was given as `like`
            return _call(lambda like: function(*args, **kwargs, like=like), self)
        return _call(function, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _call(LazyBuffer.__getitem__, self, key)

    def __getattr__(self, name: str) -> Any:
        member = None if name.startswith("_") else inspect.getattr_static(LazyBuffer, name, None)
        if member is None:
            raise AttributeError(f"a Chunk has no attribute {name!r}")
        if isinstance(member, property):
            return _call(getattr, self, name)
        return functools.partial(_call, lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs), self)

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __bool__(self) -> bool:
        return bool(self.item())


class Lost(Chunk):
    """One that has no hold on its tensor. Using it raises the reason."""

    def __init__(self, address: Address, view: View, fault: TensorwireError) -> None:
        super().__init__(address, view)
        self._fault = fault

    def server(self) -> Server:
        raise self._fault.at(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lost, (self.address, self.view, self._fault)


class Input(DataNode):
    """A chunk or a site stays a node of its own in a graph, so that it is among the inputs of the task that uses it."""

    def __init__(self, key: Any, value: Chunk | Site) -> None:
        super().__init__(key, value)
        if (module := sys.modules.get("distributed.scheduler")) and module.Scheduler._instances:
            from ._scheduler import watch

            watch()

    @property
    def block_fusion(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return Input, (self.key, self.value)


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _tasks.run(lambda args, kwargs: function(*args, **kwargs), (args, kwargs), wait=True)


def _loaded(address: Address, view: View, name: str, claims: tuple[str, str]) -> Chunk:
    """A process that cannot use the server, such as a scheduler without its URL, passes the handles on."""
    chunk = _alive.get(name)
    if chunk is not None and chunk._server is not None and chunk._server.usable:
        chunk._server.drop(claims[0])
        return chunk
    chunk = _alive[name] = Chunk(address, view, name)
    chunk._claims = claims
    with contextlib.suppress(TensorwireError):  # using it tries again, and raises
        chunk.server()
    return chunk
