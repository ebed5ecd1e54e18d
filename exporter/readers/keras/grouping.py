"""Scopes for big flat models, from the names of their layers.

`conv2_block1_add` moves to `conv2/block1/add`. No group is made that the flow would leave and
enter again, because a closed scope would then draw a cycle that the model does not have.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import chain

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.algorithms import strong_components
from exporter.ir.graph import common_scope

_CROWDED = 30
"""A scope of the model's own with no more children than this is left alone."""
_CROWDED_GROUP = 16
_MOST_WORDS = 12
_MOST_ROUNDS = 30
_GROUPED = (NodeKind.OP, NodeKind.PARAMETER, NodeKind.BUFFER)
_WORD = re.compile(r"[^_/]*[^\d_/](?:_\d+(?![^_/]))?(?![^_/])|[^_/]+")
"""A number belongs to the word before it, as in `block_1`, unless that word has its own."""

Edges = Mapping[str, Collection[str]]


def group_by_prefix(graph: Graph, chosen: Collection[Scope]) -> Callable[[Scope], Scope]:
    """Group the children of each crowded scope in place, and return where any path has gone.

    Only `chosen` names tell anything.
    """
    paths = {node: (*node.scope, node.name) for node in graph.nodes if node.kind in _GROUPED}
    moves: dict[Scope, Scope] = {}
    for scope, reads in _flows(paths).items():
        if len(reads) > _CROWDED:
            words = {name: _words(name) for name in reads if (*scope, name) in chosen}
            moves |= {(*scope, name): new for name, new in _arrange(reads, words).items()}

    def moved(path: Scope) -> Scope:
        return tuple(
            part for end in range(len(path)) for part in moves.get(path[: end + 1], [path[end]])
        )

    for node, path in paths.items():
        new = moved(path)
        if len(new) > len(path):
            node.original_name = node.path
            node.scope, node.name = new[:-1], new[-1]
            for producer in node.producers():
                if producer.kind is NodeKind.CONSTANT:
                    producer.scope = node.scope
    return moved


def _words(name: str) -> list[str]:
    words = _WORD.findall(name)
    return words if len(words) <= _MOST_WORDS else []


def _flows(paths: Mapping[Node, Scope]) -> dict[Scope, dict[str, set[str]]]:
    """Return each scope's children, with the siblings that each of them reads."""
    flows: dict[Scope, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for node, path in paths.items():
        for depth, name in enumerate(path):
            flows[path[:depth]].setdefault(name, set())
        for producer in node.producers():
            for depth, (own, other) in enumerate(zip(path, paths.get(producer, ()), strict=False)):
                if own != other:
                    flows[path[:depth]][own].add(other)
                    break
    return flows


def _arrange(reads: Edges, words: Mapping[str, list[str]]) -> dict[str, Scope]:
    """Return the new path of each sibling that joins a group."""
    groups = {
        common_scope(tuple(words[name][:-1]) for name in names if name in words): names
        for names in _groups(reads, words)
    }
    # What all groups start with is the model's own name.
    start = len(common_scope(prefix[:-1] for prefix in groups)) if len(groups) > 1 else 0
    taken = set(reads).difference(*groups.values())
    if any("_".join(prefix[start:]) in taken for prefix in groups):
        start = 0
    moves: dict[str, Scope] = {}
    for prefix, names in groups.items():
        rest = {name: words[name][len(prefix) :] for name in names if name in words}
        members = set(names)
        inner = {name: members.intersection(reads[name]) for name in names}
        deeper = _arrange(inner, rest) if len(names) > _CROWDED_GROUP else {}
        if (label := "_".join(prefix[start:])) not in taken:
            for name in names:
                moves[name] = (label, *deeper.get(name, ["_".join(rest.get(name, [name]))]))
    return moves


def _groups(reads: Edges, words: Mapping[str, list[str]]) -> list[list[str]]:
    """Group by the first word. A group that makes a cycle, or holds nearly all, takes one more."""
    lengths = dict.fromkeys(words, 1)
    good: list[list[str]] = []
    for _ in range(_MOST_ROUNDS):
        candidates: dict[Scope, list[str]] = defaultdict(list)
        for name, length in lengths.items():
            if length < len(words[name]):
                candidates[tuple(words[name][:length])].append(name)
        groups = [names for names in candidates.values() if len(names) > 1]
        bad = [names for names in groups if len(names) > len(words) * 0.8]
        if not bad:
            good, bad = _sort_out(groups, reads, words)
        if not bad:
            break
        for name in chain(*bad):
            lengths[name] += 1
    return good


def _sort_out(
    groups: list[list[str]], reads: Edges, named: Collection[str]
) -> tuple[list[list[str]], list[list[str]]]:
    """Return the groups that make no cycle, and the smallest group of each cycle.

    A good group takes in the unnamed layers that lie amid its own.
    """
    leaders = {name: names[0] for names in groups for name in names}
    members = {names[0]: names for names in groups}
    contracted: dict[str, set[str]] = defaultdict(set)
    for name, sources in reads.items():
        contracted[leaders.get(name, name)].update(leaders.get(each, each) for each in sources)
    good, bad = [], []
    for component in strong_components(contracted, contracted.__getitem__):
        unnamed = [name for name in component if name not in named]
        if inside := [members[name] for name in component if name in members]:
            if len(unnamed) == len(component) - 1:
                good.append(inside[0] + unnamed)
            else:
                bad.append(min(inside, key=lambda names: (len(names), names)))
    return good, bad
