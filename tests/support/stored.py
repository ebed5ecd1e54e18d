"""A graph that uses every part of the stored format, and a way to compare graphs in full."""

from dataclasses import fields

from exporter.ir import (
    Body,
    BodyKind,
    Category,
    DTypeAttr,
    FunctionAttr,
    Mark,
    Measurement,
    ShapeAttr,
    Tensor,
)
from exporter.ir.builder import GraphBuilder
from tests.support.samples import while_loop


def version_1_sample():
    """What `tests/readers/stored/version-1.tfevents` holds. Neither may ever change."""
    graph = while_loop()
    graph.name, graph.format = "модель", "sample"
    attrs = {
        "scalars": (None, True, 1, 1.0, -0.0, float("inf"), 1 << 70, 1j, "é\ud800", b"\xff\0"),
        "nested": ((1, 2), ()),
        "typed": (DTypeAttr("int8"), ShapeAttr(None), ShapeAttr((1, "n")), FunctionAttr("f")),
        "tensors": (Tensor("string", (2,), (b"a", "b")), Tensor(None, None)),
    }
    builder = GraphBuilder()
    node = builder.node("Every", "all", ("a", "b"), category=Category.MATMUL, attrs=attrs)
    node.add_output()
    own = node.add_output("float32", ("n", None, 3), layout="NCW", name="v", port_name="out")
    node.inputs, node.input_names = [None, own], ("omitted", "own")
    node.control_inputs = tuple(graph.inputs[:2])
    node.device, node.original_name, node.source, node.step = "cpu", "a.b.all", "m.py:1", "step"
    node.mark, node.measurement = Mark.FAILED, Measurement(1.5, 12)
    recursive = GraphBuilder("f")
    for holder in (recursive.node("Call"), builder.node("Call")):
        holder.bodies = (Body(BodyKind.CALL, recursive.graph, label="f"),)
    graph.nodes += builder.graph.nodes
    return graph


def version_2_sample():
    """What `tests/readers/stored/version-2.tfevents` holds. Neither may ever change."""
    graph = version_1_sample()
    marks = (Mark.DEAD, Mark.TOO_LARGE, Mark.VANISHING, Mark.DIVERGES)
    for node, mark in zip(graph.nodes, marks, strict=False):
        node.mark = mark
    return graph


def spelled(graph):
    """Spell every field of everything, with numbers in place of references."""
    graphs, nodes = graph.graphs(), list(graph.walk())
    everything = [*graphs, *nodes, *(value for node in nodes for value in node.outputs)]
    numbers = {id(each): number for number, each in enumerate(everything)}

    def spell(item):
        if isinstance(item, list | tuple):
            return type(item)(map(spell, item))
        return content(item) if isinstance(item, Body) else numbers.get(id(item), repr(item))

    def content(item):
        return {field.name: spell(getattr(item, field.name)) for field in fields(item)}

    return list(map(content, everything))
