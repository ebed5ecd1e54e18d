"""Which weights have other values, and by how much."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from exporter.ir import Graph, Node, Scope
from exporter.ir.tensors import format_shape
from exporter.ir.weights import Weight, Weights

_PIECE = 1 << 20
"""How many elements are in memory at once."""
_WRAPPERS = re.compile(
    r"^(module\.|base_model\.model\.|_orig_mod\.)+"
    r"|(?<![^.])(base_layer|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\."
)
"""What peft, `torch.compile` and parallel training add to a weight's name."""


@dataclass(slots=True)
class Tally:
    """How far the values of one or more weights have moved."""

    weights: int = 0
    changed_weights: int = 0
    elements: int = 0
    changed_elements: int = 0
    largest_change: float = 0.0
    squared_change: float = 0.0
    squared_before: float = 0.0

    @property
    def relative_change(self) -> float:
        """Return the norm of the change over that of the old values."""
        if not self.squared_before:
            return math.inf if self.squared_change else 0.0
        return math.sqrt(self.squared_change / self.squared_before)

    def add(self, other: Tally) -> None:
        """Count another's weights too."""
        largest = max(self.largest_change, other.largest_change)
        for name, figure in asdict(other).items():
            setattr(self, name, getattr(self, name) + figure)
        self.largest_change = largest

    def to_dict(self) -> dict[str, Any]:
        """Return the figures. One that is infinite is `None`, which JSON can hold."""
        figures = asdict(self) | {"relative_change": self.relative_change}
        kept = {name: each for name, each in figures.items() if not name.startswith("squared")}
        return {name: each if math.isfinite(each) else None for name, each in kept.items()}

    def __str__(self) -> str:
        counted = f"{self.changed_elements:,} of {self.elements:,} values"
        if not math.isfinite(self.largest_change):
            return f"{counted}, some to or from NaN or infinity"
        share = f"{100 * self.relative_change:.3g}% of the norm"
        size = share if self.squared_before else "from all zeros"
        return f"{size}, at most {self.largest_change:.3g}, in {counted}"


@dataclass(frozen=True, slots=True)
class WeightChange:
    """A weight that both models have, with other values or of another type."""

    name: str
    name_before: str
    types: tuple[str, str]
    tally: Tally | None
    """`None` where the shapes differ."""

    def __str__(self) -> str:
        retyped = " -> ".join(self.types) if self.types[0] != self.types[1] else None
        moved = self.tally if self.tally and self.tally.changed_elements else None
        return ", ".join(str(each) for each in (retyped, moved) if each)


@dataclass(slots=True)
class WeightDiff:
    """The comparison of two sets of weights."""

    changed: list[WeightChange] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    scopes: defaultdict[Scope, Tally] = field(default_factory=lambda: defaultdict(Tally))
    """For each scope that the names have, all the weights in it."""

    def __bool__(self) -> bool:
        return bool(self.changed or self.added or self.removed)

    def to_dict(self) -> dict[str, Any]:
        """Return every change, and the sum for each scope that has one."""
        changed = [
            {"name": each.name, "name_before": each.name_before}
            | dict(zip(("type_before", "type"), each.types, strict=True))
            | (each.tally.to_dict() if each.tally else {})
            for each in self.changed
        ]
        scopes = [
            {"scope": "/".join(scope)} | tally.to_dict()
            for scope, tally in self.scopes.items()
            if tally.changed_weights
        ]
        return {"changed": changed, "added": self.added, "removed": self.removed, "scopes": scopes}


def compare_weights(before: Weights, after: Weights, renamed: Mapping[str, str]) -> WeightDiff:
    """Compare weights of the same name, but for those whose earlier name `renamed` gives."""
    result, partners = WeightDiff(), _partners(before, after, renamed)
    compared: set[tuple[Weight, Weight]] = set()
    for name, earlier in partners.items():
        old, new = before[earlier], after[name]
        if (old, new) in compared:  # Tied weights are one weight with several names.
            continue
        compared.add((old, new))
        tally = _tally(old, new) if old.shape == new.shape else Tally(weights=1)
        types = _type(old), _type(new)
        if tally.changed_elements or types[0] != types[1]:
            tally.changed_weights = 1
            known = tally if old.shape == new.shape else None
            result.changed.append(WeightChange(name, earlier, types, known))
        path = scope_of(name)
        for depth in range(len(path) + 1):
            result.scopes[path[:depth]].add(tally)
    paired = {weight for pair in compared for weight in pair}
    result.added = [name for name, each in after.items() if each not in paired]
    result.removed = [name for name, each in before.items() if each not in paired]
    return result


def _partners(before: Weights, after: Weights, renamed: Mapping[str, str]) -> dict[str, str]:
    """Return the earlier name of each weight that has one, in the order of `after`."""
    found, taken = dict(renamed), set(renamed.values())
    for spell in (str, lambda name: _WRAPPERS.sub("", name)):
        waiting = {spell(name): name for name in before if name not in taken}
        for name in after:
            if name not in found and (earlier := waiting.pop(spell(name), None)) is not None:
                found[name] = earlier
                taken.add(earlier)
    return {name: found[name] for name in after if name in found}


def names_of_nodes(graph: Graph, names: Iterable[str]) -> dict[Node, str]:
    """Return the weight that each stored node stands for, where its name leaves no doubt."""
    by_ending: defaultdict[Scope, list[str]] = defaultdict(list)
    whole = {scope_of(name): name for name in names}
    for path, name in whole.items():
        for start in range(len(path)):
            by_ending[path[start:]].append(name)
    found = {}
    for node in graph.nodes:
        if node.kind.is_stored and node.outputs:
            paths = [
                scope_of(each)
                for each in (node.outputs[0].name, node.original_name, node.path)
                if each
            ]
            exact = (whole[path] for path in paths if path in whole)
            ending = (by_ending[path][0] for path in paths if len(by_ending.get(path, ())) == 1)
            if best := next(exact, None) or next(ending, None):
                found[node] = best
    return found


def scope_of(name: str) -> Scope:
    """Return the parts of a weight's name."""
    return tuple(part for part in re.split(r"[./]", name) if part) or (name,)


def _type(weight: Weight) -> str:
    return f"{weight.dtype} {format_shape(weight.shape)}"


def _tally(before: Weight, after: Weight) -> Tally:
    tally = Tally(weights=1, elements=math.prod(before.shape))
    with np.errstate(all="ignore"):
        for old, new in zip(_pieces(before), _pieces(after), strict=True):
            finite = _widened(old[np.isfinite(old)])
            tally.squared_before += float(np.vdot(finite, finite).real)
            change = _distances(old, new)
            if count := len(change):
                tally.changed_elements += count
                tally.largest_change = max(tally.largest_change, float(change.max()))
                tally.squared_change += float(change @ change)
    return tally


def _distances(old: Any, new: Any) -> Any:
    """Return how far apart the elements are that differ."""
    if old.dtype == new.dtype and old.dtype.kind in "iu":  # A float holds only 53 bits of them.
        high, low = (pick(old, new).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return _widened((high - low)[old != new])
    old, new = _widened(old), _widened(new)
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
    return np.nan_to_num(np.abs(new[differs] - old[differs]), nan=np.inf, posinf=np.inf)


def _widened(piece: Any) -> Any:
    return piece.astype(np.complex128 if piece.dtype.kind == "c" else np.float64)


def _pieces(weight: Weight) -> Iterator[Any]:
    count = math.prod(weight.shape)
    for start in range(0, count, _PIECE):
        yield weight.read(start, min(start + _PIECE, count))
