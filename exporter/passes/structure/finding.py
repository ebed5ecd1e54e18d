"""The pass itself. The model's own scopes stay, and ours are added where those say too little."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from exporter.ir import Graph, Node, NodeKind, Scope
from exporter.ir.work import MULTIPLYING
from exporter.passes.boxes.split import Capacity, split_scope
from exporter.passes.boxes.tree import FOUND, Box, enclose, flow_order
from exporter.passes.side_work import LONG_LIST, Flow, list_stem, trace_flow
from exporter.passes.structure.blocks import find_blocks
from exporter.passes.structure.boxing import LABEL, LAYER, SIDE_WORK, WORTH_A_BOX, Boxing
from exporter.passes.structure.layers import Layers
from exporter.passes.structure.repeats import STEP, Forms
from exporter.passes.structure.stages import box_arithmetic, find_stages
from exporter.passes.structure.steps import find_loop
from exporter.passes.untangle import untangled_tree

FIRST_VIEW = Capacity(children=20, span=2000, stretch=12)

_BUSY = 10
"""A scope that shows no more children than this is left as its author wrote it."""
_SOME_LAYERS, _MANY_LAYERS = 8, 24
"""How many layers in one scope want blocks: in a converted file, and in a module of the user's."""
_FEW_WEIGHTS = 4
"""So many bury nothing, and are likely a module's own: they keep their paths."""
_TERMINALS = (NodeKind.INPUT, NodeKind.OUTPUT)


@dataclass(eq=False)
class Structure:
    """A graph's nodes in nested boxes. Those that we added have a `role`."""

    root: Box
    flow: Flow
    forms: Forms

    def walk(self) -> Iterator[tuple[Scope, Box]]:
        """Yield each scope with its path, before those in it."""
        pending = [(Scope(), self.root)]
        for path, scope in pending:  # The list grows as we go.
            yield path, scope
            pending += (((*path, box.name), box) for box in scope.children if box.children)

    @cached_property
    def scopes(self) -> dict[Node, Scope]:
        """Return where each node is."""
        return {box.node: path for path, each in self.walk() for box in each.children if box.node}


def find_structure(flat: Graph, untouched: int = 0) -> Structure:
    """Arrange a graph without bodies. Inner scopes of up to `untouched` children stay as they are.

    With that, so does a top level that fits the first view, or that has no layers.
    """
    root, flow = untangled_tree(flat), trace_flow(flat)
    # Without a single layer, what is done to the inputs is the model.
    main = flow.main | flow.stem if flow.main else flow.from_inputs
    pending = list(root.scopes())
    is_crowded = flow.main and len(root.shown()) > FIRST_VIEW.children
    for scope in pending:  # The list grows as we go.
        if len(scope.children) > max(untouched, 2) or (scope is root and is_crowded):
            pending += _arrange(scope, scope is root, flow, main)
    if is_crowded or (flow.main and len(root.children) > untouched):
        split_scope(root, FIRST_VIEW)
    return Structure(root, flow, Forms(main))


def found_scopes(flat: Graph, with_layers: bool = True) -> dict[Node, Scope]:
    """Return the place of each node that is in a block, a stage or a layer that we found."""
    if not any(node.category in MULTIPLYING for node in flat.nodes):
        return {}
    left_out = (SIDE_WORK, "function", "list", *(() if with_layers else (LAYER,)))
    places: dict[Node, Scope] = {}
    pending = [(find_structure(flat).root, Scope(), False)]
    for scope, path, is_found in pending:  # The list grows as we go.
        for box in scope.children:
            if box.node and is_found:
                places[box.node] = path
            elif box.children and box.role in left_out:
                pending.append((box, path, is_found))
            elif box.children:
                pending.append((box, (*path, box.name), is_found or bool(box.role)))
    return places


def module_class(scope: Box) -> str:
    """Return the class of the module that a scope is, where a reader has noted it."""
    pending = [] if scope.role else [(box, 1) for box in scope.children]
    for box, depth in pending:  # The list grows as we go.
        if (node := box.node) and node.kind is NodeKind.OP:
            classes = node.scope_classes or (node.attrs.get("module"),)
            if depth > min(len(classes), len(node.scope)):
                return ""
            name, is_it = classes[-depth], scope.name.endswith(node.scope[-depth])
            return name if is_it and isinstance(name, str) else ""
        pending += ((each, depth + (not box.role)) for each in box.children)
    return ""


def _arrange(scope: Box, is_root: bool, flow: Flow, main: Container[Node]) -> list[Box]:
    """Rearrange one scope, and return the new scopes that need the same."""
    made: list[Box] = []
    if len(scope.shown()) > _BUSY:
        enclose(scope, _argument_lists(scope))
        while scope.role != STEP and (loop := find_loop(scope)):
            loop.name += f"_{len(made) + 1}" if any(x.name == loop.name for x in made) else ""
            enclose(scope, [loop])
            made += (loop, *(box for box in loop.children if box.role))
        made = [box for box in made if box.role == STEP]
    if len(scope.shown()) > _BUSY:
        enclose(scope, _helpers(scope))
    shown = scope.shown()
    nodes = [box.node for box in shown if box.node]
    weights = [box for box in scope.children if box.node and _is_weight(box.node, flow)]
    products = [node for node in nodes if node.category in MULTIPLYING]
    # A converter leaves a product, with its weights, among the modules that it has not touched.
    is_stray = len(nodes) < len(shown) and any(map(_has_no_module, products))
    is_layer = not is_root and not is_stray and (len(products) < 2 or module_class(scope))
    owns_weights = is_layer and len(weights) <= _FEW_WEIGHTS
    has_loose_layers = bool(weights) and not owns_weights and (len(products) > 1 or is_stray)
    lacks_scopes = has_loose_layers or _is_wide(scope, is_root)
    if not lacks_scopes and (len(shown) <= _BUSY or not nodes):
        return made
    if not flow.main and all(node in main for node in nodes):
        return made
    ordered = flow_order(scope.children)
    layers = Layers(ordered, flow, main, fuses=lacks_scopes and bool(flow.main))
    row = layers.all[1:]
    if lacks_scopes and flow.main:
        row = find_blocks(layers.all)
        row = find_stages(box_arithmetic(row, is_root))
        while len(row) == 1 and row[0].members and (not is_root or len(row[0].members) <= _BUSY):
            row = row[0].members
    elif flow.main:
        row = box_arithmetic(row, is_root)
    if len(layers.all) > 2:
        fixed = {box for box in ordered if box.role == "list" or box.kind in _TERMINALS}
        fixed.update(weights if owns_weights else ())
        enclose(scope, Boxing(scope, layers, flow).boxes(row, ordered, fixed))
    return made


def _has_no_module(node: Node) -> bool:
    return node.scope_classes is None and "module" not in node.attrs


def _is_weight(node: Node, flow: Flow) -> bool:
    return not node.inputs and (node.kind.is_weight or node in flow.from_parameters)


def _is_wide(scope: Box, is_root: bool) -> bool:
    """Tell a scope that has too many modules, each of which is no more than a layer."""
    if is_root and len(scope.shown()) > FIRST_VIEW.children:
        return True
    modules = [box for box in scope.children if box.children and box.reads]
    if len(modules) < _SOME_LAYERS:
        return False
    counts = [sum(node.category in MULTIPLYING for node in box.leaves()) for box in modules]
    if counts.count(1) < _SOME_LAYERS:
        return False
    return counts.count(1) > _MANY_LAYERS or not any(map(module_class, modules))


def _argument_lists(scope: Box) -> list[Box]:
    """Box the inputs, or the outputs, that share a stem: `past.0.key`, `past.0.value`, ..."""
    lists: dict[tuple[NodeKind, str], list[Box]] = defaultdict(list)
    for child in scope.children:
        if child.node and (kind := child.node.kind) in _TERMINALS:
            lists[kind, list_stem(child.name)].append(child)
    for (kind, stem), members in list(lists.items()):
        if stem and len(members) < LONG_LIST:
            lists[kind, ""] += lists.pop((kind, stem))
    boxes, taken = [], {box.name for box in scope.children if box.children}
    for (kind, stem), members in lists.items():
        if len(members) >= (LONG_LIST if stem else _BUSY // 2 + 1):
            name = stem if stem and stem not in taken else f"{FOUND}{stem or kind}s"
            boxes.append(Box(name, children=members, role="list"))
            taken.add(name)
    return boxes


def _helpers(scope: Box) -> list[Box]:
    """Box each unbroken run of ops that the reader marked as made by one helper function."""
    if not any(box.node and box.node.step for box in scope.children):
        return []
    ordered = [box for box in flow_order(scope.children) if box.kind in (NodeKind.OP, None)]
    boxes, taken = [], {box.name for box in scope.children if box.children}
    for step, group in groupby(ordered, lambda box: box.node and box.node.step):
        if isinstance(step, str) and WORTH_A_BOX <= len(run := list(group)) < len(ordered):
            name, number = step, 1
            while name in taken:
                name = f"{step[: LABEL - 4]}_{(number := number + 1)}"
            boxes.append(Box(name, children=run, role="function"))
            taken.add(name)
    return boxes
