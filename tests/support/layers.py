"""Questions that tests ask of formats that are lists of layers."""

from collections import Counter

from exporter.ir import NodeKind


def layers(graph):
    """Return the ops by their names in the file."""
    return {n.original_name or n.path: n for n in graph.nodes if n.kind is NodeKind.OP}


def op_counts(graph):
    return Counter(node.op for node in graph.nodes if node.kind is NodeKind.OP)


def shapes(values):
    return [value.shape and list(value.shape) for value in values]


def results(graph):
    return {node.name: shapes(node.inputs)[0] for node in graph.outputs}


def weights(node):
    stored = (NodeKind.PARAMETER, NodeKind.BUFFER)
    return [value.shape for value in node.inputs if value.producer.kind in stored]


def saved(folder, content):
    path = folder / "model"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
