"""Finds the weights. To XLA they are arguments or constants like any other."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from exporter.ir import Graph, Node, NodeKind, Work
from exporter.ir.work import MULTIPLYING
from exporter.ops import Role, mark_constant_weights, only_rearranges
from exporter.readers.hlo.ops import TABLE
from exporter.readers.hlo.program import Variable
from exporter.readers.toolkit.pytree_paths import Leaf, leaf_at
from exporter.readers.toolkit.scopes import place_with_readers, scope_ops_by_weights

_KEY = re.compile(r"""'([^']*)'|"([^"]*)"|([^\[\].'"]+)""")
_NAMELESS = re.compile(r"(?i)(arg|p|param|parameter)?[_.\d]+")
_BROADCASTS = ("broadcast", "broadcast_in_dim", "dynamic_broadcast_in_dim")


def keys_of(label: str) -> list[str]:
    """Return the steps of a pytree path such as `params['layers'][0].kernel`."""
    return [key for each in _KEY.findall(label) if (key := "".join(each))]


def roles_of(arguments: Sequence[Variable]) -> list[Leaf]:
    """Return the part that each argument of the entry plays."""
    paths = [keys_of(each.label) or _keys_in_name(each.name) for each in arguments]
    variables = {path[0] for path in paths if path[1:2] == ["params"] and path[0] == "variables"}
    variables |= {path[0] for path in paths if path[1:2] == ["batch_stats"]}
    return [leaf_at(name, keys, name in variables) for name, *keys in paths]


def closed_over(module: str, arguments: Sequence[Variable]) -> set[str]:
    """Return the arguments that a newer JAX has made of arrays that a function closed over.

    Where they are not marked, they are the nameless arrays before the function's own arguments.
    """
    names = (each.label or each.name.removeprefix("%") for each in arguments)
    count = next((at for at, name in enumerate(names) if not _NAMELESS.fullmatch(name)), 0)
    leading = arguments[:count] if module.startswith("jit_") else []
    found = {each.name for each in leading if getattr(each.type, "shape", None)}
    return found | {each.name for each in arguments if each.is_closed_over}


def _keys_in_name(name: str) -> list[str]:
    """Undo what HLO makes of a path without its metadata: `params__dense____kernel__.1`."""
    name = name.removeprefix("%")
    path = re.fullmatch(r"(\w+?__\w+__)\.\d+", name)
    keys = re.split(r"_{2,}", path[1])[:-1] if path else []
    return keys if keys and all(keys) else [name or "input"]


def place_weights(graph: Graph) -> None:
    """Put each weight in its layer's scope or, if ops have no scopes, the ops in the weights'."""
    weights = [each for each in graph.nodes if each.kind.is_weight]
    if not any(node.scope for node in graph.nodes if node.kind is NodeKind.OP):
        scope_ops_by_weights(graph)
        return
    owners = [node.scope for node in weights]
    place_with_readers(graph, weights)
    for node, owner in zip(weights, owners, strict=True):
        node.name = ".".join([*(each for each in owner if each not in node.scope), node.name])


def mark_closed_over(graph: Graph, splats: Collection[Node]) -> None:
    """Count the constants that a function closed over as weights, in place.

    One number for all elements is a mere filling, unless it is multiplied or broadcast as a bias.
    """
    fillings = set(splats) - {
        TABLE.source_of(value).producer
        for node in graph.walk()
        for value in node.inputs[:1]
        if value and TABLE.key(node) in _BROADCASTS
    }
    mark_constant_weights(
        graph, TABLE, lambda node, own: node not in fillings or Role.WEIGHT in own
    )


def add_work(graph: Graph) -> None:
    """Say how each node is counted, and where the weights may be among nameless arguments."""
    TABLE.add_work(graph)
    nameless = [node for node in graph.inputs if _NAMELESS.fullmatch(node.name)]
    nodes = list(graph.walk()) if nameless[1:] else []
    if any(node.kind is NodeKind.PARAMETER for node in nodes):
        return
    for node in nodes:
        operands = filter(None, node.inputs if node.category in MULTIPLYING else ())
        kinds = {TABLE.source_of(value, only_rearranges).producer.kind for value in operands}
        if NodeKind.INPUT in kinds and NodeKind.CONSTANT not in kinds:
            reason = "its weights may be among the arguments, which have no names to tell by"
            node.work = replace(node.work or Work(), hidden_weights=reason)
