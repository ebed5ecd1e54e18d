"""The boxes that the dashboard shows: the model's scopes, and those that make them readable."""

from __future__ import annotations

from exporter.ir import Graph
from exporter.passes.boxes.split import Capacity, split
from exporter.passes.boxes.tidy import tidy
from exporter.passes.boxes.tree import Box
from exporter.passes.untangle import untangled_tree
from exporter.writers.tensorboard.names import clean_names, number_unnamed_ops

DASHBOARD = Capacity(children=100, span=2000, stretch=32)


def group(flat: Graph) -> Box:
    """Return the tree of boxes of a graph without bodies. A TensorFlow graph is only split."""
    root = untangled_tree(flat)
    number_unnamed_ops(root)  # New boxes are named after the ops in them.
    if not flat.native:
        tidy(root, flat)
        clean_names(root)
    split(root, DASHBOARD)
    return root
