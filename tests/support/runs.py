"""The graph that a callback has logged."""

import exporter
from exporter.ir import NodeKind, validate
from tests.support.contract import drawable, logged


def graph_in(run):
    """Return the one graph that was logged for a run, once it is seen to be drawable."""
    (_,) = (run / "graph").iterdir()
    graph = exporter.read(run / "graph")
    validate(graph)
    drawable(graph)
    return graph


def weights_in(graph):
    found = [node for node in graph.nodes if node.kind is NodeKind.PARAMETER]
    assert len(found) == len({node.path for node in found})
    return {node.path: node.outputs[0].shape for node in found}


def curve(run, tag):
    """Return one of a run's curves of its layers, by step."""
    return {each.step: each.value for each in logged(run / "layers").Scalars(tag)}
