"""The boxes that the dashboard shows: those of the structure, few enough in each to lay out."""

from __future__ import annotations

from exporter.ir import Graph, Node
from exporter.passes.boxes.split import Capacity, split, split_scope
from exporter.passes.structure.finding import FIRST_VIEW, Structure, find_structure
from exporter.writers.tensorboard.names import assign_names, number_unnamed_ops

DASHBOARD = Capacity(children=100, span=2000, stretch=32)


def dashboard_structure(flat: Graph) -> Structure:
    """Return a graph's structure. A TensorFlow graph keeps its names wherever it can be drawn."""
    return find_structure(flat, DASHBOARD.children if flat.native else 0)


def dashboard_names(flat: Graph, structure: Structure | None = None) -> dict[Node, str]:
    """Return the name of each node of a graph without bodies. This uses up the structure."""
    root = (structure or dashboard_structure(flat)).root
    number_unnamed_ops(root)
    if not flat.native:
        split_scope(root, FIRST_VIEW)
    split(root, DASHBOARD)
    return assign_names(root, flat.native)
