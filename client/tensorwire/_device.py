"""A connection to a server, and the default one."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import httpx

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES, as_dtype
from tensorwire_schemas.errors import ArgumentError
from tensorwire_schemas.ops import Signature

from . import _array, _constructors, _record
from ._arguments import plain
from ._embedded import EmbeddedServer
from ._endpoint import Endpoint
from ._link import Link
from ._tracers import refuse_while_tracing, tracing_tape
from ._watching import refuse_watched

if TYPE_CHECKING:
    from ._array import LazyBuffer, Operand
    from ._programs import Program


@dataclass(frozen=True, slots=True)
class Stats:
    """The first five count for this client, and the rest for its tenant or, for the owner, the whole server."""

    round_trips: int
    """Times that it has waited for the server, other than for these statistics."""
    bytes_sent: int
    bytes_received: int
    implicit_downloads: int
    """Large arrays that `np.asarray` or DLPack has taken. `tw.implicit_downloads` says what is large."""
    implicit_bytes: int
    kernels_launched: int
    kernels_compiled: int
    memory_used: int
    """Bytes in live tensors."""


def _ask_signature(link: Link, op: str, params: tuple[tuple[str, Any], ...], *operands: Spec | str) -> Signature:
    described = tuple([x if isinstance(x, str) else (NAMES[x.dtype], x.shape) for x in operands])
    return Signature.decode(*link.ask({"type": "infer", "op": op, "params": dict(params), "operands": described}))


class Device:
    """One server's device. Get it from `connect`. Threads may share it."""

    def __init__(self, url: str, name: str, link: Link) -> None:
        self.url = url
        self.name = name
        """What the server computes on: "cpu" or "cuda:N"."""
        self._link = link
        self._implicit_downloads = self._implicit_bytes = 0
        self._generators: dict[str, Any] = {}
        """Those that `tw.random` keeps for it."""
        self._infer = functools.lru_cache(1024)(functools.partial(_ask_signature, link))
        weakref.finalize(self, setattr, link, "abandoned", True)

    def __repr__(self) -> str:
        return f"Device({self.name} at {self.url})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def close(self) -> None:
        """Frees this client's arrays, and stops the server if it is embedded. Named tensors stay."""
        self._link.close()

    @property
    def carrier(self) -> str | None:
        """How messages travel: "stream", "post" where a proxy refuses the upgrade, or None while disconnected."""
        return self._link.channel.carrier

    def save(self, name: str, x: "Operand") -> None:
        """Stores the present value of `x` on the server's disk, under a name that outlives this client."""
        refuse_while_tracing("save an array")
        x = x if isinstance(x, _array.LazyBuffer) else _record.from_host(x, None, self)
        _record.common_device([x], self)
        refuse_watched(x._cell)
        value = x.copy()
        self._link.flush()
        self._link.ask({"type": "save", "name": name, "handle": value._cell.handle})

    def load(self, name: str) -> "LazyBuffer":
        """A named tensor. Writing to the result leaves the stored one as it is."""
        cell = _record.Cell(self, self._link.new_handle(), _record.UNKNOWN)
        dtype, shape = self._link.ask({"type": "load", "name": name, "handle": cell.handle})
        cell.spec = Spec(as_dtype(dtype), shape)
        loaded = _array.LazyBuffer(cell, cell.spec)
        return loaded.copy() if tracing_tape() else loaded  # each call of a trace must have one of its own

    def delete(self, name: str) -> None:
        """Removes a named tensor. Arrays that were loaded from it keep their values."""
        self._link.ask({"type": "delete", "name": name})

    def names(self) -> list[str]:
        """The names of the stored tensors."""
        return list(self._link.ask({"type": "names"}))

    def save_program(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        """Stores a function on the server's disk, with the present values of the arrays that it closes over.

        It is traced on the example arguments, and not run. Calls give arrays of the same types, and ints and floats.
        """
        from ._programs import save  # it needs the array class, which needs this one

        save(self, name, function, args, kwargs)

    def load_program(self, name: str) -> "Program":
        """A named program, to call as a function. It stays as it is now, whatever happens to the name."""
        from ._programs import load

        return load(self, name)

    def delete_program(self, name: str) -> None:
        """Removes a named program. Those who have loaded it can still call it."""
        self._link.ask({"type": "delete_program", "name": name})

    def programs(self) -> list[str]:
        """The names of the stored programs."""
        return list(self._link.ask({"type": "programs"}))

    def call(self, op: str, /, *operands: "Operand", **params: Any) -> "LazyBuffer | tuple[LazyBuffer, ...]":
        """Records any op that the server lists, such as one that its operator installed. A bundle gives a tuple.

        The first call of an installed op on given shapes and dtypes costs a round trip, to learn the result's.
        """
        result, slots = _record.apply_bundled(op, operands, {key: plain(value) for key, value in params.items()}, self)
        return result if slots is None else tuple([_record.slot(result, place) for place in slots])

    preferred_order = _constructors.preferred_order
    make_tensor, dense = _constructors.make_tensor, _constructors.make_tensor
    zeros, ones, filled, eye = _constructors.zeros, _constructors.ones, _constructors.filled, _constructors.eye

    def stats(self) -> Stats:
        """Counters. Asking for them computes nothing."""
        counters = self._link.ask({"type": "stats"}, counted=False)
        channel = self._link.channel
        traffic = channel.round_trips, channel.bytes_sent, channel.bytes_received
        return Stats(*traffic, self._implicit_downloads, self._implicit_bytes, **counters)


_default: Device | None = None
_earlier: list[weakref.ref[Device]] = []
_choosing = threading.RLock()


def present_default() -> Device | None:
    """The default device, if there is one without connecting."""
    global _default
    with _choosing:
        while _earlier and (_default is None or _default._link.ended):
            _default = _earlier.pop()()
        return None if _default is None or _default._link.ended else _default


def default_device() -> Device:
    """The newest device that is still open. If there is none, this connects as `connect()` does."""
    device = _default
    if device is not None and device._link.ended is None:
        return device
    with _choosing:
        return present_default() or connect()


def connect(
    url: str | None = None, *, token: str | None = None, data_dir: str | os.PathLike[str] | None = None
) -> Device:
    """Connects to a server, whose device becomes the default one.

    Without `url` it uses TENSORWIRE_URL, or else starts an embedded server, which keeps named tensors in
    `data_dir`. Without `token` it uses TENSORWIRE_TOKEN, or that of a server which this account runs here.
    An https:// URL may end in `#pin=...`, as `tensorwire url` prints it; then only that key is trusted.
    """
    global _default
    if not isinstance(url, str | None) or not isinstance(token, str | None):
        raise ArgumentError('the URL and the token are strings, as in connect("http://127.0.0.1:8470", token="...")')
    url = (url or os.environ.get("TENSORWIRE_URL", "")).strip()
    if url and data_dir is not None:
        raise ArgumentError("data_dir is for the embedded server, but a URL is given, or TENSORWIRE_URL is set")
    with contextlib.ExitStack() as undo:
        embedded = None
        if not url:
            embedded = EmbeddedServer(data_dir)
            undo.callback(embedded.stop)
            url, token = embedded.url, embedded.token
        endpoint = Endpoint(url, token)
        http = endpoint.http
        undo.callback(http.close)
        try:
            welcome = endpoint.open_session()
            device = Device(endpoint.url, welcome.device, Link(endpoint, welcome, embedded))
        except httpx.TransportError as error:
            raise endpoint.explain(error) from None
        undo.pop_all()
    with _choosing:
        _earlier[:] = [ref for ref in _earlier if ref()] + ([weakref.ref(_default)] if _default else [])
        _default = device
    return device
