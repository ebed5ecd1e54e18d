"""What is known at one point of the code: variables, attributes, and the contents of containers.

An item is a number, text, `None`, a tuple, list or dictionary of items, a record of the pickles, a
`Module`, or else a `Value` of the graph, which stands for what only a run would tell.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from exporter.ir import Scope, Value
from exporter.readers.torchscript.pickles import Instance

T = TypeVar("T")

Item: TypeAlias = Any
Slot: TypeAlias = tuple[int, object]
"""The `id` of an object, and one of its attributes or `CONTENT`."""
Changes: TypeAlias = dict[Slot, Item]

UNSET: Item = object()
"""What a variable holds that has no value, on a path where it is not read."""
CONTENT = ""
"""The slot for what a list, a dictionary or a tensor holds once it is changed in place."""


@dataclass(frozen=True, slots=True)
class Module:
    """A module, with the scope that the way to it gives."""

    instance: Instance
    scope: Scope


class RaisesError(Exception):
    """The model's code raises here, whatever the inputs that are not known."""


class State:
    """Nothing is changed in place, so that a branch can be tried and then taken back."""

    def __init__(self) -> None:
        self._layers: list[Changes] = [{}]
        self._owners: dict[int, object] = {}
        self._births: dict[int, int] = {}
        self.calls = Instance("calls")
        """How often each scope has been entered."""

    @property
    def time(self) -> int:
        """Return a mark for `existed`."""
        return len(self._births)

    def new(self, item: T) -> T:
        """Note an object that the code makes."""
        self._owners[id(item)] = item
        self._births.setdefault(id(item), self.time)
        return item

    def existed(self, slot: Slot, time: int) -> bool:
        """Tell whether a slot is one of an object that was there at some time."""
        return slot[0] != id(self.calls) and self._births.get(slot[0], -1) < time

    def slot(self, owner: object, name: object = CONTENT) -> Slot:
        """Return one of an object's slots."""
        self._owners[id(owner)] = owner
        return id(owner), name

    def get(self, slot: Slot) -> Item:
        """Return what a slot holds."""
        for layer in reversed(self._layers):
            if slot in layer:
                return layer[slot]
        owner = self._owners[slot[0]]
        return owner.fields.get(slot[1], UNSET) if isinstance(owner, Instance) else owner

    def set(self, slot: Slot, item: Item) -> None:
        """Change what a slot holds."""
        self._layers[-1][slot] = item

    def current(self, item: Item) -> Item:
        """Return an item as it is now, after any changes in place."""
        is_changed = id(item) in self._owners and isinstance(item, list | dict | Value)
        return self.get((id(item), CONTENT)) if is_changed else item

    @contextmanager
    def trial(self, changes: Changes) -> Iterator[None]:
        """Let some changes hold for a while, and gather all further ones with them."""
        self._layers.append(changes)
        try:
            yield
        finally:
            self._layers.pop()

    def adopt(self, changes: Changes) -> None:
        """Keep the changes of a trial."""
        self._layers[-1].update(changes)

    def adopt_calls(self, changes: Changes) -> None:
        """Keep only a trial's calls, so that a later call of a module has a scope of its own."""
        for slot, count in changes.items():
            if slot[0] == id(self.calls):
                self.set(slot, count if (old := self.get(slot)) is UNSET else max(old, count))
