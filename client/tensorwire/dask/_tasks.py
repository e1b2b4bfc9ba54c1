"""Runs one task: picks its server, brings its inputs there, records it, and sends it as one graph."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.errors import ArgumentError, OutOfMemoryError, TensorwireError

from .._array import LazyBuffer, realize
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


def _opened(chunks: Sequence[Chunk], server: Server) -> list[LazyBuffer]:
    """Arrays in a session with the chunks' own server. Keep the chunks until it has answered a later request."""
    arrays, hold, link = [], [], server.link
    for chunk in chunks:
        if (cell := chunk.cell) is None or cell.device is not server.device:
            cell = Cell(server.device, link.new_handle(), chunk.view.base)
            hold.append((cell.handle, chunk.rest_handle()))
        arrays.append(LazyBuffer(cell, chunk.view.spec, chunk.view.layout, frozen=True))
    if (release := server.dropped()) or hold or link.freed:  # what Dask has let go makes room first
        link.tell({"type": "handles", "hold": tuple(hold), "release": release})
    return arrays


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
        _opened((), server)
        for source, group in missing.items():
            for chunk, copy in zip(group, moved(_opened(group, source), server.device)):
                found[chunk.name] = LazyBuffer(copy._cell, copy._spec, frozen=True)
                chunk.copied_to.add(server)
        server.copies.update(found)
        server.trim_copies(server.link.welcome.memory_limit // _COPIES_SHARE)
    return [found[chunk.name] for chunk in chunks]


def _bound(args: Sequence[Any], inputs: Sequence[Chunk | Site], server: Server, copies: dict[int, Any]) -> Any:
    """The arguments, with arrays for chunks and the device for sites."""
    here = [x for x in inputs if isinstance(x, _chunks.Chunk) and id(x) not in copies]
    values = copies | dict(zip(map(id, here), _opened(here, server)))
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
    """A worker's results get REST handles in the same round trip, as it may have to pickle them while a task runs."""
    chunks = [chunk for chunk, _ in made]

    def lease() -> dict[str, Any]:
        handles = tuple([cell.handle for _, cell in made])
        made.clear()  # the same request then frees the session's handles
        return {"type": "handles", "lease": handles}

    if on_worker():
        for chunk, key in zip(chunks, server.link.ask_after_tape(lease)[0]):
            chunk.settle(server, key)
        return
    for chunk, cell in made:
        chunk.settle(server, cell)
    if wait and made:
        realize(*[LazyBuffer(cell, cell.spec) for _, cell in made])
    elif wait:
        server.link.ask_after_tape(lease)
    else:
        server.link.flush()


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
            _running.server = server
            result = _wrapped(function(*_bound(args, inputs, server, copies)), server, made)
        except Exception:
            with contextlib.suppress(TensorwireError):
                server.link.flush()  # what it has recorded would keep its inputs alive
            raise
        finally:
            _running.server = None
        _send(made, server, wait)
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
        try:
            return _attempt(function, args, inputs, server, wait)
        except OutOfMemoryError:
            if not server.copies:
                raise
        server.copies.clear()
        return _attempt(function, args, inputs, server, True)
    finally:
        server.tasks.discard(task)
        server.worked = time.monotonic()
