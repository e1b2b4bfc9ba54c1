"""A bounded cache."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Cache(Generic[Item]):
    """Keeps the most recently used items, up to a total weight."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._weight = self.hits = 0
        self._items: OrderedDict[Hashable, tuple[Item, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Hashable) -> Item | None:
        entry = self._items.get(key)
        if entry is None:
            return None
        self.hits += 1
        self._items.move_to_end(key)
        return entry[0]

    def put(self, key: Hashable, item: Item, weight: int = 1) -> None:
        if weight > self._capacity or key in self._items:
            return
        self._items[key] = item, weight
        self._weight += weight
        while self._weight > self._capacity:
            self._weight -= self._items.popitem(last=False)[1][1]
