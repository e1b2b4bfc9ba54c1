"""Runs one task: picks its server, brings its inputs there, records it, and sends it as one graph."""

from __future__ import annotations

import contextlib
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.errors import ArgumentError, OutOfMemoryError, TensorwireError

from .._array import LazyBuffer
from .._device import Device
from .._host import ImplicitDownloadWarning
from .._moving import moved
from .._record import Cell
from . import _chunks
from ._servers import Server, on_worker

if TYPE_CHECKING:
    from ._chunks import Chunk, Site

_COPIES_SHARE = 4
"""Copies of other servers' chunks may take up one part in this many of a server's memory."""
_CAREFUL_SHARE = 16
"""Past this part, a task is waited for, so that it can be tried again without the copies if it does not fit."""
_PAUSES = 0.02, 0.2, 1.0
"""Seconds before a worker tries again a task that did not fit, as other workers' tasks may soon make room."""


class _Running(threading.local):
    server: Server | None = None


_running = _Running()


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple | dict):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(part)
    else:
        yield tree


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """With each leaf of the lists, tuples and dicts replaced. Those in which nothing changes stay the same objects."""
    if not isinstance(tree, list | tuple | dict):
        return function(tree)
    old = [*tree.values()] if isinstance(tree, dict) else tree
    new = [mapped(function, part) for part in old]
    if all([a is b for a, b in zip(old, new)]):
        return tree
    if isinstance(tree, dict):
        return dict(zip(tree, new))
    return getattr(tree, "_make", type(tree))(new)


def downloaded(block: Any) -> Any:
    """A 0-d array comes as a scalar, which is what NumPy's reductions give."""
    return mapped(lambda x: x.numpy()[()] if isinstance(x, LazyBuffer | _chunks.Chunk) else x, block)


def _remote(tree: Any) -> list[Chunk | Site]:
    return [*{id(x): x for x in _leaves(tree) if isinstance(x, _chunks.Chunk | _chunks.Site)}.values()]


def holds_chunks(tree: Any) -> bool:
    return bool(_remote(tree))


def _choose(inputs: Sequence[Chunk | Site]) -> Server:
    """That with the most bytes; of equals, that of the first input. Copies are not counted: work would pile up."""
    weights: dict[str, int] = {}
    for x in inputs:
        weights[x.address.identity] = weights.get(x.address.identity, 0) + x.nbytes
    identity = max(weights, key=weights.__getitem__)
    return next(x for x in inputs if x.address.identity == identity).server()


def _opened(chunks: Sequence[Chunk], device: Device, release: Sequence[str] = ()) -> list[LazyBuffer]:
    """Arrays in a session with the chunks' own server. Keep the chunks until it has answered a later request."""
    arrays, hold, link = [], [], device._link
    for chunk in chunks:
        if (cell := chunk.cell) is None or cell.device is not device:
            cell = Cell(device, link.new_handle(), chunk.view.base)
            hold.append((cell.handle, chunk.rest_handle()))
        arrays.append(LazyBuffer(cell, chunk.view.spec, chunk.view.layout, frozen=True))
    if release or hold or link.freed:  # what Dask has let go makes room first
        link.tell({"type": "handles", "hold": tuple(hold), "release": release})
    return arrays


def _moved(chunks: Sequence[Chunk], source: Server, server: Server) -> list[LazyBuffer]:
    """Chunks with REST handles are finished, so they need not wait for the tasks that their server has since begun."""
    if not all([chunk.key for chunk in chunks]):
        return moved(_opened(chunks, source.device), server.device)
    copies = moved(_opened(chunks, source.control()), server.device)
    source.ask()  # which lets go of them there
    return copies


def _brought(chunks: Sequence[Chunk], server: Server) -> list[LazyBuffer]:
    """Copies of other servers' chunks. They are kept for later tasks, as far as there is room."""
    with server.arriving:
        found, missing = {}, dict[Server, list["Chunk"]]()
        for chunk in chunks:
            if (copy := server.copies.pop(chunk.name, None)) is None:
                missing.setdefault(chunk.server(), []).append(chunk)
            else:
                found[chunk.name] = copy
        server.trim_copies(server.link.welcome.memory_limit // _COPIES_SHARE - sum([x.nbytes for x in chunks]))
        _opened((), server.device, server.dropped())
        for source, group in missing.items():
            for chunk, copy in zip(group, _moved(group, source, server)):
                found[chunk.name] = LazyBuffer(copy._cell, copy._spec, frozen=True)
                chunk.copied_to.add(server)
        server.copies.update(found)
        server.trim_copies(server.link.welcome.memory_limit // _COPIES_SHARE)
    return [found[chunk.name] for chunk in chunks]


def _bound(args: Sequence[Any], inputs: Sequence[Chunk | Site], server: Server, copies: dict[int, Any]) -> Any:
    """The arguments, with arrays for chunks and the device for sites."""
    here = [x for x in inputs if isinstance(x, _chunks.Chunk) and id(x) not in copies]
    values = copies | dict(zip(map(id, here), _opened(here, server.device, server.dropped())))
    values |= {id(x): server.device for x in inputs if isinstance(x, _chunks.Site)}
    return mapped(lambda x: values.get(id(x), x), args)


def _wrapped(result: Any, server: Server, made: list[tuple[Chunk, Cell]]) -> Any:
    def wrap(x: Any) -> Any:
        if type(x) is not LazyBuffer:
            return x
        if x.device is not server.device:
            raise ArgumentError(f"a task on {server.device} gave an array on {x.device}; pass device=block.device")
        # A part must not keep the whole alive, and an array from outside the task may be written to later.
        outside = not x._frozen and x._cell.handle not in server.link.tape.made
        if outside or (x._layout is not None and 2 * x.nbytes <= x._cell.spec.nbytes):
            x = x.copy()
        made.append((_chunks.Chunk(server.address, _chunks.View.of(x)), x._cell))
        return made[-1][0]

    return mapped(wrap, result)


def _send(made: list[tuple[Chunk, Cell]], server: Server, wait: bool) -> None:
    """Results that are waited for get REST handles in the same round trip. On a worker, they get nothing else."""
    chunks, worker = [chunk for chunk, _ in made], on_worker()
    for chunk, cell in () if worker else made:
        chunk.settle(server, cell)

    def lease() -> dict[str, Any]:
        handles = tuple([cell.handle for _, cell in made])
        made.clear()  # the same request then frees the session's handles that no chunk has
        return {"type": "handles", "lease": handles}

    if not (wait or worker):
        return server.link.flush()
    for chunk, key in zip(chunks, server.link.ask_after_tape(lease)[0]):
        chunk.settle(server, key)


def _attempt(
    function: Callable[..., Any], args: Sequence[Any], inputs: Sequence[Chunk | Site], server: Server, wait: bool
) -> Any:
    chunks = [x for x in inputs if isinstance(x, _chunks.Chunk)]
    away = [x for x in chunks if x.address.identity != server.address.identity]
    copies = dict(zip(map(id, away), _brought(away, server))) if away else {}
    wait = wait or any([x.cell is None or x.cell.device is not server.device for x in chunks if id(x) not in copies])
    wait = wait or server.copied_bytes() > server.link.welcome.memory_limit // _CAREFUL_SHARE
    made: list[tuple[Chunk, Cell]] = []
    with server.link.turn():
        try:
            if server.link.tape.made:  # so that arrays from outside the task are told from its own
                server.link.flush()
            _running.server, taken = server, server.device._implicit_bytes
            result = _wrapped(function(*_bound(args, inputs, server, copies)), server, made)
        except Exception:
            with contextlib.suppress(TensorwireError):
                server.link.flush()  # what it has recorded would keep its inputs alive
            raise
        finally:
            _running.server = None
        taken = server.device._implicit_bytes - taken
        _send(made, server, wait)
    if taken:
        message = f"a task downloaded {taken:,} bytes from {server.device}; if you mean it, use tensorwire.dask.to_host"
        warnings.warn(message, ImplicitDownloadWarning, stacklevel=1)
    return result


def run(function: Callable[..., Any], args: Sequence[Any], wait: bool) -> Any:
    """`function(*args)`, with chunks for the arrays that it gives. Unless it must `wait`, errors stay in them."""
    if not (inputs := _remote(args)):
        return function(*args)
    if (server := _running.server) is not None:
        if any([isinstance(x, _chunks.Chunk) and x.address.identity != server.address.identity for x in inputs]):
            raise ArgumentError("a task uses a chunk of another server that is not among its arguments; pass it as one")
        return function(*_bound(args, inputs, server, {}))
    server, task = _choose(inputs), object()
    try:
        server.tasks.add(task)
        for pause in _PAUSES if on_worker() else (0,):
            try:
                return _attempt(function, args, inputs, server, wait)
            except OutOfMemoryError:
                if not (pause or server.copies):
                    raise
            server.copies.clear()
            time.sleep(pause)
        return _attempt(function, args, inputs, server, True)
    finally:
        server.tasks.discard(task)
        server.worked = time.monotonic()
