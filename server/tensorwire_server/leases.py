"""Things that are kept for as long as someone goes on using them."""

import secrets
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


def session_grace(seconds: float) -> float:
    """A client's last renewal is a little before an outage, and it takes a while to reconnect after one."""
    return min(seconds * 2 / 3, 20)


class Leases(Generic[Item]):
    """Items under keys that cannot be guessed, and that no other boot of the server reuses."""

    def __init__(self, seconds: float, grace: float = 0) -> None:
        self.seconds = seconds
        self._grace = grace
        self._items: dict[str, tuple[Item, float]] = {}

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Item]:
        return iter([item for item, _ in self._items.values()])

    def add(self, item: Item) -> str:
        key = secrets.token_hex(16)
        self._items[key] = item, time.monotonic()
        return key

    def renew(self, key: str) -> Item | None:
        if key not in self._items:
            return None
        item = self._items[key][0]
        self._items[key] = item, time.monotonic()
        return item

    def remove(self, key: str) -> Item | None:
        return self._items.pop(key, (None,))[0]

    def remove_if(self, condition: Callable[[Item], bool]) -> None:
        self._items = {key: entry for key, entry in self._items.items() if not condition(entry[0])}

    def clear(self) -> list[Item]:
        items, self._items = self._items, {}
        return [item for item, _ in items.values()]

    def expire(self, in_use: Callable[[Item], bool] = lambda _: False) -> list[Item]:
        """Renews the items that are in use, and removes and returns those whose time is up."""
        now, expired = time.monotonic(), []
        for key, (item, renewed) in list(self._items.items()):
            if in_use(item):
                self._items[key] = item, now
            elif now - renewed > self.seconds + self._grace:
                expired.append(self._items.pop(key)[0])
        return expired
