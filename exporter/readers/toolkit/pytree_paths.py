"""Which arguments of a JAX function are weights, by their paths. Its lowered forms keep those."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from exporter.ir import NodeKind, Scope

WEIGHT_NAMES = re.compile(r"(\w+_)?(params?|parameters|variables)|weights|theta")
_SHORT_NAMES = ("p", "w", "ws", "v")
"""These name weights only if they hold several arrays."""


@dataclass(frozen=True, slots=True)
class Leaf:
    """The part that one array plays."""

    kind: NodeKind
    owner: Scope
    """For a weight, the path of its module."""
    name: str
    full_name: str | None = None
    is_optional: bool = False
    """Whether it is left out unless something reads it."""

    @property
    def is_weight(self) -> bool:
        """Tell parameters and buffers from inputs."""
        return self.kind is not NodeKind.INPUT


def leaf_at(argument: str, keys: list[str], is_variables: bool) -> Leaf:
    """Return the part that an array plays. `is_variables` tells Linen's dict of collections."""
    named = [argument, *keys] if argument else keys
    if "params" in keys[:2]:
        return weight(True, keys[keys.index("params") + 1 :] or keys, named)
    if is_variables:  # Another collection, such as `batch_stats`.
        return weight(False, keys[1:] or keys, named)
    if WEIGHT_NAMES.fullmatch(argument) or (keys and argument in _SHORT_NAMES):
        return weight(True, keys if keys and not keys[0].isdigit() else named, named)
    return Leaf(NodeKind.INPUT, (), ".".join(named))


def weight(is_learned: bool, keys: list[str], full: list[str]) -> Leaf:
    """Return a weight, whose module and name are in `keys`."""
    *owner, name = [*segments(keys[:-1]), keys[-1].replace("/", ".")]
    kind = NodeKind.PARAMETER if is_learned else NodeKind.BUFFER
    if name.isdigit() and owner:
        name = f"{owner[-1]}.{name}" if "." in owner[-1] else f"{owner.pop()}.{name}"
    return Leaf(kind, tuple(owner), name, ".".join(full))


def segments(keys: Iterable[str]) -> Scope:
    """Return a path in which an index stays with the name of its list: `layers.0`."""
    path: list[str] = []
    for key in keys:
        path.append(f"{path.pop()}.{key}" if key.isdigit() and path else key)
    return tuple(path)
