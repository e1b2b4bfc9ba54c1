"""The stored tensors that are in device memory. As their files can be read again, they give way to all others."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from .tensors import Account, Block, Loan, Tensor


@dataclass(eq=False, slots=True)
class Seat:
    """Where one stored tensor is kept while it is loaded. Only `Residents` touches it."""

    tensor: Tensor | None = None


class Residents:
    """Those of all tenants. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seats: OrderedDict[Block, set[Seat]] = OrderedDict()
        """The least recently used first. One value may have been saved under several names."""

    def keep(self, seat: Seat, tensor: Tensor) -> None:
        """Fills an empty seat, unless the memory is another tenant's."""
        assert tensor.block is not None
        if not isinstance(tensor.block, Loan):
            with self._lock:
                seat.tensor = tensor.share()
                self._seats.setdefault(tensor.block, set()).add(seat)
                self._seats.move_to_end(tensor.block)

    def get(self, seat: Seat) -> Tensor | None:
        with self._lock:
            if seat.tensor is None or seat.tensor.block is None:
                return None
            self._seats.move_to_end(seat.tensor.block)
            return seat.tensor.share()

    def drop(self, seats: Iterable[Seat]) -> None:
        with self._lock:
            for seat in seats:
                self._vacate(seat)

    def _vacate(self, seat: Seat) -> None:
        if seat.tensor is not None and (block := seat.tensor.block) is not None:
            self._seats[block].remove(seat)
            if not self._seats[block]:
                del self._seats[block]
        seat.tensor = None

    def reclaim(self, account: Account | None) -> bool:
        """Frees one block, of that account or of any. One that is held elsewhere stays: it would free nothing."""
        with self._lock:
            in_use, idle = [], []
            for block, seats in self._seats.items():
                if block.nbytes and account in (None, block.account):
                    if block.holders == len(seats) and not block.loans:
                        idle = [*seats]
                        break
                    in_use.append(block)
            for block in in_use:
                self._seats.move_to_end(block)
            for seat in idle:
                self._vacate(seat)
            return bool(idle)
