"""Finds nodes, tensors and scopes by the names that people know them by."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from functools import cached_property
from heapq import nlargest

from exporter.errors import UsageError
from exporter.ir import Graph, Node, NodeKind, Value
from exporter.passes.boxes.tree import FOUND
from exporter.passes.cut.parts import leaving
from exporter.passes.inline import Inlined

_PORT = re.compile(r"(.+):(\d{1,9})", re.DOTALL)
_NAMESAKE = re.compile(r"/\([^/]*\)$")
_FOUND_SCOPES = re.compile(rf"(?<![^/]){re.escape(FOUND)}[^/]*/")
_COMPARED = 500
"""How many names get the slow comparison, when we look for near matches."""


class Lookup:
    """The names of a graph without bodies: the source's first, then those that a viewer shows."""

    def __init__(self, inlined: Inlined, shown_names: Callable[[Graph], dict[Node, str]]) -> None:
        self._graph, _, self._results, self._origins = inlined
        self._shown_names = shown_names

    @cached_property
    def shown(self) -> dict[Node, str]:
        """Return the viewer's names, which take time to work out."""
        return self._shown_names(self._graph)

    def values(self, name: str, failure: str) -> list[Value]:
        """Return the tensor `node:port` or of that name, or those that leave a scope."""
        match = _PORT.fullmatch(name)
        if not (node := self._node(name)) and (value := self._named_value(name)):
            return [value]
        port = 0
        if not node and match:
            node, port = self._node(match[1]), int(match[2])
        if node:
            values = node.inputs if node.kind is NodeKind.OUTPUT else node.outputs
            if port < len(values) and (value := values[port]):
                return [value]
            raise UsageError(f"{failure}: the node has {len(values)} output(s), numbered from 0.")
        if node := self._by_dotted_name(name):
            return node.outputs
        if inside := self._scope(name):
            return leaving(self._graph, inside)
        raise self._not_found(name, failure)

    def nodes(self, name: str, failure: str) -> set[Node]:
        """Return the node of that name, the producer of a tensor, or all in a scope."""
        name = name.removeprefix("^")
        if node := self._node(name):
            return {node}
        return self._scope(name) or {value.producer for value in self.values(name, failure)}

    def scope(self, name: str, failure: str) -> set[Node]:
        """Return the nodes in a scope."""
        if inside := self._scope(name):
            return inside
        raise self._not_found(name, failure, scopes_only=True)

    @cached_property
    def _by_source_name(self) -> dict[str, Node | None]:
        """Map names to nodes, or to `None` where several nodes share one."""
        found: dict[str, Node | None] = {}
        for node in self._graph.nodes:
            if node.name:
                path = node.path if node.scope else node.name
                found[path] = None if path in found else node
            if node.original_name and found.setdefault(node.original_name, node) is not node:
                found[node.original_name] = None
        return found

    @cached_property
    def _by_shown_name(self) -> dict[str, Node]:
        """A name may leave out the scopes that we found, if no other is then the same."""
        short = {node: _FOUND_SCOPES.sub("", name) for node, name in self.shown.items()}
        counts = Counter(short.values())
        unique = {name: node for node, name in short.items() if counts[name] == 1}
        return unique | {name: node for node, name in self.shown.items()}

    def _node(self, name: str) -> Node | None:
        if node := self._by_source_name.get(name):
            return node
        if _PORT.fullmatch(name):  # No shown name has a port.
            return None
        node = self._by_shown_name.get(_NAMESAKE.sub("", name))
        if name in self._by_source_name:
            twins = [n for n in self._graph.nodes if name in (n.path, n.original_name)]
            if node not in twins:
                choices = ", ".join(self.shown[twin] for twin in twins[:5])
                raise UsageError(f"Several nodes are named {name!r}. Use one of: {choices}.")
        return node

    def _named_value(self, name: str) -> Value | None:
        """Return the main graph's tensor of a name, or else the only body's that has one.

        Within one graph it is the last, for a program may write a variable several times.
        """
        for output, value in reversed(self._results.items()):
            call = output.producer
            if name in (output.name, f"{call.original_name or call.path}:{output.port}"):
                return value
        found = [v for node in self._graph.nodes for v in node.outputs if v.name == name]
        if own := [
            value for value in found if not self._origins or value.producer in self._origins
        ]:
            return own[-1]
        if len(found) > 1:
            choices = ", ".join(f"{self.shown[v.producer]}:{v.port}" for v in found[:5])
            raise UsageError(f"Several tensors are named {name!r}. Use one of: {choices}.")
        return found[0] if found else None

    def _by_dotted_name(self, name: str) -> Node | None:
        """Find a weight as its framework lists it: `layers.1.weight`."""
        named = (node for node in self._graph.nodes if node.name and not node.inputs)
        return next((node for node in named if ".".join((*node.scope, node.name)) == name), None)

    def _scope(self, name: str) -> set[Node]:
        name = name.strip("/")
        inside = {node for node, shown in self.shown.items() if shown.startswith(f"{name}/")}
        if inside:
            return inside | {node for node, shown in self.shown.items() if shown == name}
        # A module path such as `layers.3` names the scope `layers/3`.
        dotted = f"{name.replace('/', '.')}."
        scoped = (node for node in self._graph.nodes if node.scope)
        inside = {n for n in scoped if f"{'.'.join(n.scope)}.".startswith(dotted)}
        # A scope that we found may be given without its dots, as a drawing shows it.
        plain = ((n, f"/{shown}".replace(f"/{FOUND}", "/")) for n, shown in self.shown.items())
        return inside or {node for node, shown in plain if shown.startswith(f"/{name}/")}

    def _not_found(self, name: str, failure: str, scopes_only: bool = False) -> UsageError:
        known = {path[: m.start()] for path in self.shown.values() for m in re.finditer("/", path)}
        if not scopes_only:
            known.update(self.shown.values(), self._by_source_name)
        name = match[1] if (match := _PORT.fullmatch(name)) else name
        ending = sorted((each for each in known if each.endswith(f"/{name}")), key=len)
        pieces = {name[start : start + 3].lower() for start in range(len(name[:200]))}
        likely = nlargest(_COMPARED, sorted(known), lambda k: sum(p in k.lower() for p in pieces))
        near = list(dict.fromkeys([*ending, *get_close_matches(name[:200], likely, cutoff=0.5)]))
        if near:
            return UsageError(f"{failure}. Did you mean {' or '.join(map(repr, near[:3]))}?")
        return UsageError(
            f"{failure}. Use a name as the dashboard shows it, or as the model has it."
        )
