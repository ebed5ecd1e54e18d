"""The boxes that the dashboard shows: those of the structure, few enough in each to lay out."""

from __future__ import annotations

from exporter.analysis.costs.counting import Costs, count_costs
from exporter.analysis.precisions import Precisions
from exporter.ir import Graph, Node
from exporter.passes.boxes.split import Capacity, split, split_scope
from exporter.passes.boxes.tree import FOUND, Box
from exporter.passes.structure.finding import FIRST_VIEW, Structure, find_structure
from exporter.writers.tensorboard.names import assign_names, clean, number_unnamed_ops

DASHBOARD = Capacity(children=100, span=2000, stretch=32)


def dashboard_structure(flat: Graph) -> Structure:
    """Return a graph's structure. A TensorFlow graph keeps its names wherever they read well."""
    return find_structure(flat, DASHBOARD.children if flat.native else 0)


def dashboard_names(
    flat: Graph, structure: Structure | None = None, costs: Costs | None = None
) -> dict[Node, str]:
    """Return the name of each node of a graph without bodies. This uses up the structure."""
    root = (structure or dashboard_structure(flat)).root
    number_unnamed_ops(root)
    if not flat.native:
        split_scope(root, FIRST_VIEW)
        _label_precisions(root, Precisions(costs or count_costs(flat, {})))
    split(root, DASHBOARD)
    return assign_names(root, flat.native)


def _label_precisions(root: Box, precisions: Precisions) -> None:
    """End the name of each box of ours with its precisions, unless the box around it says all."""
    pending = [root] if precisions.of else []
    for scope in pending:  # The list grows as we go.
        for box in scope.children:
            is_ours = box.role and box.name.startswith(FOUND)
            words = precisions.among(box.leaves()) if is_ours else []
            box.name = "-".join([box.name, *map(clean, words)])
            if box.children and len(words) != 1:
                pending.append(box)
