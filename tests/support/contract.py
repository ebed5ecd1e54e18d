"""What the graph dashboard needs of a GraphDef, and TensorBoard's own way to load one."""

import re
from collections import defaultdict

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import exporter

_NAME = re.compile(r"[\w.\-]+(/[\w.\-]+)*", re.ASCII)
_BREAKS_THE_PAGE = {"constructor", "__proto__", "toString", "hasOwnProperty", "length", "__root__"}


def drawable(model, *args, **kwargs):
    """Convert a model and check the result."""
    graph_def = exporter.to_graph_def(model, *args, **kwargs)
    assert_drawable(graph_def)
    return graph_def


def assert_drawable(graph_def):
    nodes = by_name(graph_def)
    assert 0 < len(nodes) == len(graph_def.node)
    for name, node in nodes.items():
        assert _NAME.fullmatch(name)
        assert name.split("/")[0] not in _BREAKS_THE_PAGE
        assert node.op == "Const" or "Const" not in node.op
        for producer, port in map(parse_input, node.input):
            assert producer != name
            assert producer in nodes
            assert port is None or port < len(nodes[producer].attr["_output_shapes"].list.shape)
    assert max(map(len, children(graph_def).values())) <= 100


def by_name(graph_def):
    return {node.name: node for node in graph_def.node}


def parse_input(reference):
    """Return the producer and the port, which is None for a control input."""
    name, _, port = reference.lstrip("^").partition(":")
    return name, None if reference[0] == "^" else int(port or 0)


def children(graph_def):
    """Map each scope to the names that it shows."""
    found = defaultdict(set)
    for node in graph_def.node:
        if node.op != "Const":
            parts = node.name.split("/")
            for depth, part in enumerate(parts):
                found["/".join(parts[:depth])].add(part)
    return found


def flow_in(graph_def, scope=""):
    """Map each child of a scope to the siblings that it reads, as the dashboard draws them."""
    prefix = f"{scope}/" if scope else ""
    shown = {node.name for node in graph_def.node if node.op != "Const"}

    def child(name):
        inside = name in shown and name.startswith(prefix)
        return name.removeprefix(prefix).split("/")[0] if inside else None

    flow = {name: set() for name in children(graph_def)[scope]}
    for node in graph_def.node:
        if reader := child(node.name):
            flow[reader] |= {child(parse_input(each)[0]) for each in node.input} - {None, reader}
    return flow


def logged(run):
    """Load a run as TensorBoard's Python loader does."""
    return EventAccumulator(str(run)).Reload()
