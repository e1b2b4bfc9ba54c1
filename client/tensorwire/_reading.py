"""Reads of several arrays at once, reads to await, and `explain`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tensorwire_schemas.dtypes import Array
from tensorwire_schemas.errors import DTypeError
from tensorwire_schemas.explanation import Explanation

from . import _array, _record
from ._tracers import refuse_while_tracing

if TYPE_CHECKING:
    from ._array import LazyBuffer
    from ._link import Link, Wanted

Result = TypeVar("Result")


def _link(arrays: Sequence[LazyBuffer], function: str) -> Link:
    if not all([type(x) is _array.LazyBuffer for x in arrays]):
        raise DTypeError(f"{function} takes LazyBuffers; for a list of them, call {function}(*arrays)")
    refuse_while_tracing()
    return _record.common_device(arrays)._link


def _positions(arrays: Sequence[LazyBuffer]) -> Wanted:
    return lambda tape: [_record.position(tape, x) for x in arrays]


def fetch(*arrays: LazyBuffer) -> list[Array]:
    """Computes and downloads arrays of one device, all in one round trip."""
    return _link(arrays, "fetch").run(_positions(arrays), True) if arrays else []


def explain(*arrays: LazyBuffer) -> Explanation:
    """The kernels, the memory plan and the source with which the server would compute the arrays if they were read now.

    That includes all else that is pending and still referred to. Nothing is run, and nothing changes.
    """
    return Explanation.model_validate(_link(arrays, "explain").explain(_positions(arrays)))


def start(
    arrays: Sequence[LazyBuffer], function: str, download: bool, finish: Callable[[list[Array]], Result]
) -> Coroutine[Any, Any, Result]:
    """Starts a read of the arrays' present values, and gives a coroutine that waits for it."""
    future = None
    if arrays:
        link = _link(arrays, function)
        values = [(x if download else _array.LazyBuffer(x._cell, x._cell.spec)).copy() for x in arrays]
        future = link.background.submit(_positions(values), download)

    async def wait() -> Result:
        import asyncio  # whoever awaits has loaded it, and no one else should pay for it

        return finish([] if future is None else await asyncio.wrap_future(future))

    return wait()


def fetch_async(*arrays: LazyBuffer) -> Coroutine[Any, Any, list[Array]]:
    """`fetch`, to await. It takes the values that the arrays have at this call."""
    return start(arrays, "fetch_async", True, list)


def realize_async(*arrays: LazyBuffer) -> Coroutine[Any, Any, None]:
    """`realize`, to await, for arrays of one device."""
    return start(arrays, "realize_async", False, lambda _: None)
