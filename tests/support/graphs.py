"""Questions that tests ask of the IR."""

import warnings

import exporter
from exporter.ir import validate
from exporter.passes.inline import inline


def read(model, *args, **kwargs):
    """Read a model, and check the invariants both as read and with its bodies opened."""
    graph = exporter.read(model, *args, **kwargs)
    validate(graph)
    validate(inline(graph))
    return graph


def read_quietly(model, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exporter.ExportWarning)
        return read(model, *args, **kwargs)


def with_op(graph, op):
    return [node for node in graph.walk() if node.op == op]


def only(items):
    (item,) = items
    return item


def at(graph, path):
    return only(node for node in graph.walk() if node.path == path)


def ancestors(node):
    """Return every node with a path to this one."""
    found, pending = set(), [node]
    while pending:
        new = set(pending.pop().producers()) - found
        found |= new
        pending.extend(new)
    return found
