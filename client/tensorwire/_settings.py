"""Process-wide settings, which a call changes for good and a `with` block for a while."""

from contextlib import AbstractContextManager, ExitStack
from typing import Generic, TypeAlias, TypeVar

Value = TypeVar("Value")
Change: TypeAlias = AbstractContextManager[object]


class Setting(Generic[Value]):
    def __init__(self, value: Value) -> None:
        self.value = value

    def change(self, value: Value) -> Change:
        """Takes effect now. Leaving the result's `with` block brings back the earlier value."""
        undo = ExitStack()
        undo.callback(setattr, self, "value", self.value)
        self.value = value
        return undo
