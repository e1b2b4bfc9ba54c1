"""Whose turn it is on the device: the tenant that has used it least, and of its clients the one that has."""

import threading
from collections import deque
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Share(Generic[Item]):
    """A tenant's claim to the device, or with a parent, that of one of its clients."""

    __slots__ = ("floor", "items", "parent", "seconds", "waiting")

    def __init__(self, parent: "Share[Item] | None" = None) -> None:
        self.parent = parent
        self.seconds = 0.0
        self.floor = 0.0
        """What the last of its children to be served had used. One that has been away starts from there."""
        self.waiting: dict[Share[Item], None] = {}
        self.items: deque[Item] = deque()


class Turns(Generic[Item]):
    """A queue in which a client's items keep their order. Any thread may use it."""

    def __init__(self) -> None:
        self.root: Share[Item] = Share()
        self._changed = threading.Condition()

    def __bool__(self) -> bool:
        return bool(self.root.waiting)

    def put(self, share: Share[Item], item: Item) -> None:
        with self._changed:
            share.items.append(item)
            while (parent := share.parent) is not None and share not in parent.waiting:
                share.seconds, parent.waiting[share] = max(share.seconds, parent.floor), None
                share = parent
            self._changed.notify()

    def get(self) -> Item:
        with self._changed:
            self._changed.wait_for(self.__bool__)
            share = self.root
            while share.waiting:
                parent, share = share, min(share.waiting, key=lambda each: each.seconds)
                parent.floor = share.seconds
            item = share.items.popleft()
            while share.parent is not None and not (share.items or share.waiting):
                del share.parent.waiting[share]
                share = share.parent
            return item

    def charge(self, share: Share[Item] | None, seconds: float) -> None:
        with self._changed:
            while share is not None:
                share.seconds += seconds
                share = share.parent
