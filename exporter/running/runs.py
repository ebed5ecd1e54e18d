"""What a reader tells of the runs that it makes besides the recorded one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from exporter.ir import Node, Value

Departs = Callable[[Any, Any], bool]
"""Tells whether two arrays differ by more than rounding."""

Blame = tuple[Node | None, str]
"""Where a plain run goes its own way, if that is known, and a sentence that says how."""


class PlainRun(NamedTuple):
    """The run that a user makes: with the fused kernels and optimisers that recording turns off."""

    recorded: Mapping[Value, Any]
    """The outputs of the recorded run."""
    outputs: Mapping[Value, Any]
    blame: Callable[[Departs], Blame | None]
    """Runs the model again to find why outputs differ. `None` says that any two runs would."""
    dtype: str | None = None
    """What the runtime chose to compute in, if that is coarser than the model asks for."""


class Site(NamedTuple):
    """One tensor of a run, by what stays the same when the model is read again."""

    path: str
    name: str | None
    turn: int
    """How many of that path and name came before it."""


class Sites:
    """Is shown the values of a run in order."""

    def __init__(self) -> None:
        self._turns: Counter[tuple[str, str | None]] = Counter()

    def of(self, value: Value) -> Site:
        """Return the site of the value that has just been computed."""
        key = value.producer.path, value.name
        self._turns[key] += 1
        return Site(*key, self._turns[key] - 1)


class Change(NamedTuple):
    """An array that is added to a tensor before its readers get it, or that takes its place."""

    array: Any
    replaces: bool = False


Rerun = Callable[[Mapping[Site, Change], Collection[Site]], dict[Site, Any]]
"""Runs a model with some tensors changed, and returns those that are wanted, before any change."""
