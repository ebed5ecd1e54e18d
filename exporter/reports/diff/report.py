"""The edits by scope, as text for people and as data for scripts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from exporter.analysis.diff.edits import Edit
from exporter.ir import Graph, Mark, Node, Scope
from exporter.ir.tensors import format_shape
from exporter.ir.text import list_some
from exporter.passes.structure.finding import found_scopes
from exporter.reports.findings import Finding
from exporter.reports.wording import shortened

Edits = Mapping[Mark, Sequence[Edit]]

_SIGNS = {Mark.ADDED: "+", Mark.REMOVED: "-", Mark.CHANGED: "~"}
_MOST_LINES = 200
_MOST_LISTED = 6


def as_data(edits: Edits) -> dict[str, Any]:
    """Return every edit, and how many each scope holds at any depth."""
    return {
        **{str(mark): list(map(_edit_data, edits[mark])) for mark in _SIGNS},
        "scopes": [
            {"scope": "/".join(scope), **{str(mark): counts[mark] for mark in _SIGNS}}
            for scope, counts in _tally(edits, {}).items()
            if scope
        ],
    }


def _edit_data(edit: Edit) -> dict[str, Any]:
    data = _node_data(edit.node) | {"path": edit.path}
    if edit.path_before is None:
        return data | {"weights": list(map(_node_data, edit.weights))}
    changes = [detail._asdict() for detail in edit.details]
    return data | {"path_before": edit.path_before, "changes": changes}


def _node_data(node: Node) -> dict[str, Any]:
    outputs = [
        {"dtype": value.dtype, "shape": None if value.shape is None else list(value.shape)}
        for value in node.outputs
    ]
    return {"path": node.path, "op": node.op, "outputs": outputs}


def _tally(edits: Edits, found: Mapping[Node, Scope]) -> dict[Scope, Counter[Mark]]:
    own = Counter((found.get(x.node, x.node.scope), mark) for mark in edits for x in edits[mark])
    counts: defaultdict[Scope, Counter[Mark]] = defaultdict(Counter)
    for (scope, mark), count in own.items():
        for depth in range(len(scope) + 1):
            counts[scope[:depth]][mark] += count
    return counts


def edit_tree(edits: Edits, before: Graph, after: Graph) -> list[str]:
    """Return a tree of the scopes that have edits, cut to the depth that fits."""
    tree = _Tree(edits, before, after)
    deepest = max(map(len, tree.counts))
    for depth in range(deepest, -1, -1):
        lines = list(islice(tree.lines((), depth), _MOST_LINES + 1))
        if len(lines) <= _MOST_LINES:
            break
    if depth < deepest or len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["", shortened("edit")]
    return lines


def edit_verdict(edits: Edits) -> str:
    """Return how many edits there are of each kind."""
    return f"{_counted(Counter({mark: len(found) for mark, found in edits.items()}))}."


def edit_findings(edits: Edits) -> Iterator[Finding]:
    """Yield what has gone and what has come, and then what has changed."""
    for mark in (Mark.REMOVED, Mark.ADDED, Mark.CHANGED):
        for edit in edits[mark]:
            text = ": ".join(filter(None, (_title(edit), "; ".join(map(str, edit.details)))))
            yield Finding(edit.node, str(mark), text)


class _Tree:
    def __init__(self, edits: Edits, before: Graph, after: Graph) -> None:
        places = found_scopes(before, with_layers=False) | found_scopes(after, with_layers=False)
        self.counts = _tally(edits, places)
        self._own: defaultdict[Scope, list[tuple[Mark, Edit]]] = defaultdict(list)
        for mark, found in edits.items():
            for edit in found:
                self._own[places.get(edit.node, edit.node.scope)].append((mark, edit))
        self._children: defaultdict[Scope, list[Scope]] = defaultdict(list)
        for scope in dict.fromkeys([*_scopes(after.nodes, places), *_scopes(before.nodes, places)]):
            if scope and scope in self.counts:
                self._children[scope[:-1]].append(scope)

    def lines(self, scope: Scope, depth: int, indent: str = "") -> Iterator[str]:
        """Yield a scope's own edits and then its scopes, opening them `depth` levels down."""
        for mark, edit in self._own[scope]:
            yield f"{indent}{_SIGNS[mark]} {_title(edit)}"
            yield from (f"{indent}    {detail}" for detail in edit.details)
        for child in self._children[scope]:
            while len(self._children[child]) == 1 and not self._own[child]:
                (child,) = self._children[child]
            yield f"{indent}{'/'.join(child[len(scope) :])}/  ({_counted(self.counts[child])})"
            if depth:
                yield from self.lines(child, depth - 1, f"{indent}  ")


def _scopes(nodes: Sequence[Node], found: Mapping[Node, Scope]) -> Iterator[Scope]:
    """Yield the scopes in the order in which the model enters them."""
    ops_first = sorted(nodes, key=lambda node: not node.inputs)
    for scope in dict.fromkeys(found.get(node, node.scope) for node in ops_first):
        yield from (scope[: depth + 1] for depth in range(len(scope)))


def _counted(counts: Counter[Mark]) -> str:
    return ", ".join(f"{counts[mark]:,} {mark}" for mark in _SIGNS if counts[mark])


def _title(edit: Edit) -> str:
    node = edit.node
    title = edit.path.removeprefix("/".join((*node.scope, "")))
    if node.name not in ("", node.op):
        title += f" ({node.op})"
    if edit.path_before is not None:
        return title if edit.path_before == edit.path else f"{title}, was {edit.path_before}"
    if node.outputs:
        title += f" {_shapes(node)}"
    weights = [f"{each.name or each.op} {_shapes(each)}" for each in edit.weights]
    return f"{title}, with {list_some(weights, _MOST_LISTED)}" if weights else title


def _shapes(node: Node) -> str:
    return list_some([format_shape(value.shape) for value in node.outputs], _MOST_LISTED)
