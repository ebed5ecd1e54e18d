"""Turns a scope's groups into boxes, with each piece of side work beside what needs it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container

from exporter.ir import Category, NodeKind
from exporter.passes.boxes.tree import FOUND, Box
from exporter.passes.side_work import Flow
from exporter.passes.structure.groups import Group
from exporter.passes.structure.layers import Layers
from exporter.passes.structure.verbs import is_quantiser

LAYER, SIDE_WORK = "layer", "side work"
WORTH_A_BOX = 3

LABEL = 18
"""The dashboard cuts a longer name short."""
_GENERATED = re.compile(
    r"(input|output|out|var|val|x|op|node|tensor)?([\W_\d]|$)|.*cast_fp16|.*_\d{3,}$", re.I
)
_OP, _CONSTANT = NodeKind.OP, NodeKind.CONSTANT


class Boxing:
    """The new boxes of one scope."""

    def __init__(self, scope: Box, layers: Layers, flow: Flow) -> None:
        self._layers, self._flow = layers, flow
        self._taken = {box.name for box in scope.children if box.children}
        self._names = Counter(box.name for box in scope.children)
        self._formulas = {each.boxes[-1]: each for each in layers.formulas}
        self._blocks = 0
        self._new: set[Box] = set()

    def boxes(self, row: list[Group], ordered: list[Box], fixed: Container[Box]) -> list[Box]:
        """Return the boxes to `enclose`. The `fixed` children stay where they are."""
        groups = list(row)
        for group in groups:  # The list grows as we go.
            for member in group.members:
                member.parent = group
            groups += group.members
        unused = self._place_side_work(ordered, fixed)
        made = self._boxes_for(row, self._side_boxes(unused, is_needed=False))
        return [box for box in made if box in self._new]

    def _place_side_work(self, ordered: list[Box], fixed: Container[Box]) -> list[Box]:
        """Put each piece into the layer that needs it, or before the first of several that do.

        A weight goes to its first reader. Return what no layer needs.
        """
        layers, fed, main = self._layers, self._flow.from_inputs, self._flow.main
        homes, floors, readers = layers.homes, layers.floors, layers.readers
        # A place is the first layer from there on, how many groups it is in front of, and that
        # layer or the outermost of those groups. Then comes the last layer that needs the box.
        places = {box: (at, 0, layers.all[at], at) for box, at in homes.items()}
        unused = []
        for box in reversed(ordered):
            if box in homes or box in fixed:
                continue
            floor, node = floors[box], box.node
            needs = [places[r] for r in readers[box] if r in places and places[r][0] >= floor]
            if not needs:
                if node and places.keys().isdisjoint(readers[box]):
                    unused.append(box)
                continue
            first, level, group, last = needs[0]
            if needs[1:]:
                first, level, group, _ = min(needs, key=lambda place: place[:2])
                last = max(place[3] for place in needs)
            is_op = node is not None and node.kind is _OP
            if not level and floor < first:
                is_foreign = node in fed and node not in main and not (node and is_quantiser(node))
                if group.boxes[0].children or (is_op and (last > first or is_foreign)):
                    level = -1
            while is_op and level and (outer := group.parent) and floor < outer.first:
                if last <= outer.last:
                    break
                group, level = outer, level - 1
            places[box] = group.first, level, group, last
            (group.before if level else group.boxes).append(box)
        return unused

    def _boxes_for(self, row: list[Group], after: list[Box]) -> list[Box]:
        boxes: list[Box] = []
        for group in row:
            if group.before:
                boxes += self._side_boxes(group.before)
            boxes += self._block(group) if group.members else self._layer(group)
        boxes += after
        self._number([box for box in boxes if box in self._new and box.name.startswith(FOUND)])
        return boxes

    def _box(self, name: str, role: str, children: list[Box]) -> Box:
        self._new.add(box := Box(name, children=children, role=role))
        return box

    def _block(self, group: Group) -> list[Box]:
        name = group.name
        is_outermost = group.parent is None or group.parent.role in ("stage", "blocks")
        if name == "block" and is_outermost:  # These are numbered through all the stages.
            self._blocks += 1
            name = f"block_{self._blocks}"
        return [self._box(FOUND + name, group.role, self._boxes_for(group.members, []))]

    def _layer(self, layer: Group) -> list[Box]:
        boxes, homes = layer.boxes, self._layers.homes
        own = [box for box in boxes if box in homes]
        boxes = [*reversed(boxes[len(own) :]), *own]
        if sum(not (box.node and box.node.kind is _CONSTANT) for box in boxes) < 2:
            return boxes
        for last in own:
            if (formula := self._formulas.get(last)) and len(formula.boxes) >= WORTH_A_BOX:
                inner = self._box(FOUND + formula.name, LAYER, formula.boxes)
                boxes = [inner if x is last else x for x in boxes if x not in formula.boxes[:-1]]
        lead = own[0]
        if lead.node is layer.lead and self._is_telling(lead, layer.name):
            lead.is_namesake = True
            return [self._box(lead.name, LAYER, boxes)]
        return [self._box(FOUND + layer.name, LAYER, boxes)]

    def _is_telling(self, box: Box, kind: str) -> bool:
        """Tell whether an op's own name says more than that of its kind."""
        if not box.node or not box.name or self._names[box.name] > 1:
            return False
        word, op = (re.sub(r"[\W_\d]", "", each).lower() for each in (box.name, box.node.op))
        is_generated = _GENERATED.match(box.name) or len(box.name) > LABEL
        return not is_generated and (word.startswith(kind) or not word.startswith(op))

    def _side_boxes(self, members: list[Box], is_needed: bool = True) -> list[Box]:
        members = members[::-1]
        nodes = [box.node for box in members if box.node and box.kind is not _CONSTANT]
        if len(nodes) < WORTH_A_BOX:
            return members
        flow = self._flow
        origins = {flow.from_inputs[node].name for node in nodes if node in flow.from_inputs}
        if any(node in flow.main or node in flow.stem for node in nodes):
            name = "reshape"
        elif origins and not is_needed:
            name = "side_work"
        elif origins:
            name = f"prepare_{'inputs' if len(origins) > 1 else min(origins)}"
        elif any(node.category is Category.SHAPE for node in nodes):
            name = "shapes"
        else:
            is_learned = all(node in flow.from_parameters or node.kind.is_weight for node in nodes)
            name = "weights" if is_learned else "constants"
        return [self._box(FOUND + name, SIDE_WORK, members)]

    def _number(self, boxes: list[Box]) -> None:
        """Give a number to the boxes whose labels would be the same."""
        labels = [box.name[: LABEL - 2] for box in boxes]
        counts, numbers = Counter(labels), Counter[str]()
        for box, label in zip(boxes, labels, strict=True):
            stem, is_repeated = box.name[: LABEL - 4], counts[label] > 1
            if (
                is_repeated and stem != box.name and not numbers[stem]
            ):  # One may keep its long name.
                numbers[stem], is_repeated = 1, False
            while is_repeated or box.name in self._taken:
                numbers[stem] += 1
                box.name, is_repeated = f"{stem}_{numbers[stem]}", False
