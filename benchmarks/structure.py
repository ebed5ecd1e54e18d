"""How much of a model's structure is recovered without its names, and what that costs."""

from collections import Counter, defaultdict

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.work import MULTIPLYING
from exporter.passes.duplicate import duplicate
from exporter.passes.inline import inline
from exporter.passes.structure.finding import find_structure


def strip_names(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """Return a copy that has no names but those of its inputs and outputs, and each node's copy."""
    stripped, copies = duplicate(graph)
    for node in stripped.walk():
        if node.kind not in (NodeKind.INPUT, NodeKind.OUTPUT):
            node.name, node.scope = "", ()
            node.scope_classes = node.step = node.original_name = None
            node.attrs.pop("module", None)
    return stripped, copies


def repeated_blocks(flat: Graph) -> dict[Scope, frozenset[Node]]:
    """Return the products of each repeated block, as the model's own scopes have them.

    That is a numbered item with several products, of which the model has more than one under the
    same name and of the same class, and which has no such block inside it.
    """
    products: dict[Scope, set[Node]] = defaultdict(set)
    kinds: dict[Scope, tuple[str, str]] = {}
    for node in flat.nodes:
        if node.category in MULTIPLYING:
            classes = ("",) * len(node.scope) + (node.scope_classes or ())
            for depth, name in enumerate(node.scope, 1):
                if name[-1:].isdecimal():
                    products[node.scope[:depth]].add(node)
                    kinds[node.scope[:depth]] = (
                        name.rstrip("0123456789"),
                        classes[depth - 1 - len(node.scope)],
                    )
    blocks = [scope for scope, nodes in products.items() if len(nodes) > 1]
    counts = Counter(kinds[scope] for scope in blocks)
    blocks = [scope for scope in blocks if counts[kinds[scope]] > 1]
    outer = {scope[:depth] for scope in blocks for depth in range(len(scope))}
    return {scope: frozenset(products[scope]) for scope in blocks if scope not in outer}


def missed_blocks(graph: Graph) -> tuple[list[Scope], int]:
    """Return the repeated blocks whose products no box has exactly, and the number of all."""
    flat = inline(graph)
    stripped, copies = strip_names(flat)
    found = {
        frozenset(node for node in box.leaves() if node.category in MULTIPLYING)
        for box in find_structure(stripped).root.scopes()
    }
    blocks = repeated_blocks(flat)
    missed = [s for s, nodes in blocks.items() if frozenset(map(copies.get, nodes)) not in found]
    return missed, len(blocks)
