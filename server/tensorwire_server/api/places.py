"""Which connections may stay. Those without a token make room for newer ones, so they can lock nobody out."""

import contextlib
import socket
import time
from collections import Counter

from tensorwire_schemas.errors import UnavailableError

from ..tokens import OWNER

_FEWEST_GUESTS = 64


def cut(connection: socket.socket) -> None:
    """Whichever transport has the socket sees it end, and closes it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Places:
    """A connection is a member while it carries a stream or a request with a valid token, and otherwise a guest."""

    def __init__(self, limit: int) -> None:
        self.members: dict[socket.socket, str] = {}
        """With their tenants."""
        self.guests: dict[socket.socket, float] = {}
        """With the times when they began to wait, oldest first."""
        self._limit = limit
        self._held: Counter[str] = Counter()

    def wait(self, connection: socket.socket) -> None:
        self.leave(connection)
        if len(self.guests) >= max(self._limit, _FEWEST_GUESTS):
            self.evict()
        self.guests[connection] = time.monotonic()

    def evict(self) -> None:
        """Cuts the guest that has waited longest."""
        if (oldest := next(iter(self.guests), None)) is not None:
            del self.guests[oldest]
            cut(oldest)

    def admit(self, connection: socket.socket, tenant: str) -> UnavailableError | None:
        """Makes it a member, or gives the reason why not."""
        if connection in self.members:
            return None
        if self._refusal(tenant):
            self._forget_closed()
            if refusal := self._refusal(tenant):
                return refusal
        self.guests.pop(connection, None)
        self.members[connection] = tenant
        self._held[tenant] += 1
        return None

    def _refusal(self, tenant: str) -> UnavailableError | None:
        if len(self.members) >= self._limit:
            who, most = "the server", self._limit
        elif tenant != OWNER and self._held[tenant] >= (half := (self._limit + 1) // 2):
            who, most = tenant, half
        else:
            return None
        return UnavailableError(
            f"{who} has its limit of {most} connections; close some, or raise the server's --max-connections"
        )

    def leave(self, connection: socket.socket) -> None:
        self.guests.pop(connection, None)
        if (tenant := self.members.pop(connection, None)) is not None:
            self._held[tenant] -= 1

    def expel(self, tenant: str) -> None:
        for connection in [each for each, holder in self.members.items() if holder == tenant]:
            self.leave(connection)
            cut(connection)

    def _forget_closed(self) -> None:
        for connection in [each for each in self.members if each.fileno() < 0]:
            self.leave(connection)

    def sweep(self, patience: float) -> None:
        self._forget_closed()
        while self.guests and time.monotonic() - next(iter(self.guests.values())) > patience:
            self.evict()
