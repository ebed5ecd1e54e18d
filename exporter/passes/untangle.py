"""Splits each scope that the flow leaves and enters again: folded, it would draw a false cycle."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from exporter.ir import Category, Graph, Node, NodeKind, Scope
from exporter.ir.algorithms import strong_components
from exporter.passes.boxes.tree import Box, build_tree, flow_order, has_cycle


def in_flow_order(nodes: Sequence[Node]) -> list[Node]:
    """Order all the nodes of a flat graph as `flow_order` does boxes.

    A loop is opened where its variables read their next values.
    """
    boxes = {node: Box("", node) for node in nodes}
    earlier: set[Node] = set()
    for node, box in boxes.items():
        is_control = node.category is Category.CONTROL
        box.reads = {boxes[n]: None for n in node.producers() if n in earlier or not is_control}
        earlier.add(node)
    return [box.node for box in flow_order(list(boxes.values())) if box.node]


def untangled_scopes(nodes: Sequence[Node]) -> dict[Node, Scope]:
    """Return a scope for each node, such that only the graph's own cycles survive folding.

    A U-Net's `up` and `merge` lists, which take turns, become `up.0`, `merge.0`, `up.1`, ...
    A scope that cannot be taken apart that way becomes `name (part 1)`, `name (part 2)`, ...
    """
    return _untangle(nodes, _cut_into_pieces)


def untangled_tree(flat: Graph) -> Box:
    """Return a graph's boxes, untangled only in the way that keeps paths: `up/0` becomes `up.0`.

    That suits a list of layers, which has no ops of its own and is called one item at a time.
    A TensorFlow graph keeps its scopes as they are.
    """
    root = build_tree(flat)
    nests = (scope for scope in root.scopes() if any(box.children for box in scope.children))
    if flat.native or not any(map(has_cycle, nests)):
        return root
    return build_tree(flat, _untangle(flat.nodes, _open_containers))


def _cut_into_pieces(tangle: list[Node], scopes: dict[Node, Scope], level: int) -> None:
    for name, pieces in _pieces(tangle, scopes, level).items():
        if len(pieces) > 1:
            _rename(name, pieces, scopes, level)


def _open_containers(tangle: list[Node], scopes: dict[Node, Scope], level: int) -> None:
    """Join the containers' names to their items', if that leaves no tangle among the ops."""
    ops = [node for node in tangle if node.kind is NodeKind.OP]
    trial = {node: scopes[node] for node in tangle}
    while tangles := list(_tangles(ops, trial, level)):
        containers = {
            (name,)
            for each in tangles
            for name, pieces in _pieces(each, trial, level).items()
            if len(pieces) > 1 and all(trial[n][level + 1 :] for piece in pieces for n in piece)
        }
        if not containers:
            return
        for node, scope in trial.items():
            if scope[level : level + 1] in containers:
                joined = ".".join(scope[level : level + 2])
                trial[node] = (*scope[:level], joined, *scope[level + 2 :])
    _set_weights_apart(tangle, trial, level)
    scopes.update(trial)


def _set_weights_apart(tangle: list[Node], scopes: dict[Node, Scope], level: int) -> None:
    """Move a weight that is read on the way into its own layer beside it: `fc.weights/bias`."""
    for members in list(_tangles(tangle, scopes, level)):
        layers = {node: scopes[node][level : level + 1] for node in members}
        for weight in {
            producer
            for node in members
            for producer in node.producers()
            if producer.kind is not NodeKind.OP
            and layers.get(producer, ()) not in ((), layers[node])
        }:
            scope = scopes[weight]
            scopes[weight] = (*scope[:level], f"{scope[level]}.weights", *scope[level + 1 :])


def _untangle(
    nodes: Sequence[Node], resolve: Callable[[list[Node], dict[Node, Scope], int], None]
) -> dict[Node, Scope]:
    scopes = {node: node.scope for node in nodes}
    pending = [(in_flow_order(nodes), 0)] if any(scopes.values()) else []
    while pending:
        members, level = pending.pop()
        for tangle in _tangles(members, scopes, level):
            resolve(tangle, scopes, level)
        inner: dict[str, list[Node]] = defaultdict(list)
        for node in members:
            if len(scopes[node]) > level:
                inner[scopes[node][level]].append(node)
        pending += (
            (each, level + 1)
            for each in inner.values()
            if any(len(scopes[node]) > level + 1 for node in each)
        )
    return scopes


def _tangles(members: list[Node], scopes: dict[Node, Scope], level: int) -> Iterator[list[Node]]:
    """Yield the nodes of each set of siblings that all reach one another.

    Only edges from earlier members count, which leaves out one edge of each real cycle.
    """
    places: dict[Node, Scope | Node] = {}
    reads: dict[Scope | Node, list[Scope | Node]] = defaultdict(list)
    for node in members:
        place = places[node] = scopes[node][level : level + 1] or node
        reads[place] += [places[each] for each in node.producers() if each in places]
    cycles = (each for each in strong_components(reads, reads.__getitem__) if len(each) > 1)
    numbers = {place: number for number, cycle in enumerate(cycles) for place in cycle}
    tangles: dict[int, list[Node]] = defaultdict(list)
    for node, place in places.items():
        if place in numbers:
            tangles[numbers[place]].append(node)
    yield from tangles.values()


def _pieces(
    tangle: list[Node], scopes: dict[Node, Scope], level: int
) -> dict[str, list[list[Node]]]:
    """Cut the scopes of a tangle into numbered pieces, each of which reads only earlier ones."""
    pieces: dict[str, list[list[Node]]] = defaultdict(list)
    numbers: dict[Node, int] = {}
    latest: dict[Scope, int] = {}
    """The last piece of each scope, and of each scope directly below one."""
    count = 0
    for node in tangle:
        outer, inner = scopes[node][level : level + 1], scopes[node][level : level + 2]
        number = latest.get(outer, 0)
        needed = max((numbers.get(producer, 0) for producer in node.producers()), default=0)
        if not number or number < needed or number not in (count, latest.get(inner)):
            number = count = count + 1
            if outer:
                pieces[outer[0]].append([])
        numbers[node] = number
        if outer:
            latest[outer] = latest[inner] = number
            pieces[outer[0]][-1].append(node)
    return pieces


def _rename(name: str, pieces: list[list[Node]], scopes: dict[Node, Scope], level: int) -> None:
    contents = [{scopes[node][level + 1 : level + 2] for node in piece} for piece in pieces]
    uses = Counter(inner for content in contents for inner in content)
    for number, (piece, (inner, *others)) in enumerate(zip(pieces, contents, strict=True), 1):
        if inner and not others and uses[inner] == 1:
            segment, rest = f"{name}.{inner[0]}", level + 2
        else:
            segment, rest = f"{name} (part {number})", level + 1
        for node in piece:
            scopes[node] = (*scopes[node][:level], segment, *scopes[node][rest:])
