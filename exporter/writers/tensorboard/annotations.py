"""The attributes of a `NodeDef`: what the dashboard's edges and info card say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from exporter.analysis.costs.counting import Costs
from exporter.analysis.costs.figures import NODE_MEASURES, Cost
from exporter.analysis.overlays import Overlay
from exporter.analysis.precisions import Precisions
from exporter.ir import Attr, DTypeAttr, Node, NodeKind, Shape, ShapeAttr, Value
from exporter.ir.tensors import format_shape
from exporter.reports.findings import reasons_of
from exporter.reports.summary.values import describe_statistics
from exporter.sources import without_own_paths
from exporter.writers.tensorboard.attrs import attr_value, shape_proto, text_value
from exporter.writers.tensorboard.names import clean

_Types = tuple[tuple[str | None, Shape, str | None, str | None], ...]

_OURS = frozenset(
    """_output_shapes dtype shape outputs output_names original_name original_op input_names
    omitted_inputs source status runs_in figures_for statistics gradient_statistics
    overlay""".split()  # noqa: SIM905
).union(NODE_MEASURES)


class Annotator:
    """Sets attributes and remembers their bytes: most nodes repeat others' types and settings."""

    def __init__(self, native: bool, costs: Costs) -> None:
        self._native, self._costs = native, costs
        self._precisions, self._precision_keys = Precisions(costs), ["runs_in"]
        self._has_marks = any(node.mark for node in costs.flat.nodes)
        if not (self._has_marks or costs.flat.overlay):
            self._precision_keys.append("_XlaCluster")
        if native:
            self._precision_keys.clear()
        self._overlay = Overlay(costs.flat) if costs.flat.overlay else None
        self._types: dict[_Types, bytes] = {}
        self._settings: dict[tuple[str, str], bytes] = {}
        self._figures: dict[Cost, bytes] = {}

    def annotate(self, node_def: NodeDef, node: Node) -> None:
        """Give a `NodeDef` that has its name and op all else that is known of the node."""
        values = [v for v in node.inputs if v] if node.kind is NodeKind.OUTPUT else node.outputs
        for key, text in _texts(node, node_def):
            node_def.attr[key].s = text_value(text)
        for key, text in _statistics(values):
            node_def.attr[key].s = text_value(text)
        pieces = [self._types_of(values)] if values else []
        pieces.append(self._figures_of(node))
        if precision := self._precisions.of.get(node):
            pieces += (self._setting(key, precision) for key in self._precision_keys)
        if self._overlay and (entries := self._overlay.around([node])):
            name, value, size = entries[0]
            text = value if isinstance(value, str) else f"{value:.6g}"
            pieces.append(self._setting("overlay", text if size == 1 else f"{text} for {name}"))
            if not self._has_marks:
                pieces.append(self._setting("_XlaCluster", text))
        if node.input_names or None in node.inputs:
            pieces += (self._setting(key, attr) for key, attr in _ports(node))
        for key, attr in node.attrs.items():
            # A setting that is named like one of ours replaces it only in a TensorFlow graph.
            is_taken = key == "_output_shapes" or (key in _OURS and not self._native)
            pieces.append(self._setting(f"{key}_" if is_taken else key, attr))
        node_def.MergeFromString(b"".join(pieces))

    def _setting(self, key: str, attr: Attr) -> bytes:
        identity = (key, repr(attr))  # Not the value itself, because 1 == 1.0 == True.
        if identity not in self._settings:
            attrs = {clean(key) or "unnamed": attr_value(attr)}
            self._settings[identity] = NodeDef(attr=attrs).SerializeToString()
        return self._settings[identity]

    def _figures_of(self, node: Node) -> bytes:
        """Return what one run of a node costs, as far as that is known and is anything."""
        cost, assumed = self._costs.per_run[node], self._costs.sizes.assumed
        if cost not in self._figures:
            attrs = {each: attr_value(n) for each in NODE_MEASURES if (n := cost.figure(each)[0])}
            if assumed and (cost.macs or cost.activation_bytes):
                attrs["figures_for"] = attr_value(", ".join(f"{name}=1" for name in assumed))
            self._figures[cost] = NodeDef(attr=attrs).SerializeToString()
        return self._figures[cost]

    def _types_of(self, values: Sequence[Value]) -> bytes:
        types = tuple([(v.dtype, v.shape, v.layout, v.port_name) for v in values])
        if types not in self._types:
            first = values[0]
            shapes = AttrValue.ListValue(shape=[shape_proto(value.shape) for value in values])
            attrs = {
                "_output_shapes": AttrValue(list=shapes),
                "dtype": attr_value(DTypeAttr(first.dtype or "unknown")),
                "shape": attr_value(ShapeAttr(first.shape)),
            }
            has_symbols = any(isinstance(dim, str) for dim in first.shape or ())
            if len(values) > 1 or has_symbols or first.layout or first.port_name:
                attrs["outputs"] = attr_value(tuple(map(_describe, values)))
            self._types[types] = NodeDef(attr=attrs).SerializeToString()
        return self._types[types]


def give_shapes(node_def: NodeDef, node: Node) -> None:
    """Set only the attribute that the edges show."""
    for value in node.outputs:
        node_def.attr["_output_shapes"].list.shape.append(shape_proto(value.shape))


def _texts(node: Node, node_def: NodeDef) -> Iterator[tuple[str, str]]:
    original = node.original_name or (node.name and node.path)
    if original and original != node_def.name:
        yield "original_name", original
    if node.op != node_def.op:
        yield "original_op", node.op
    names = [value.name or "-" for value in node.outputs]
    if any(name not in ("-", node.name, original) for name in names):
        yield "output_names", ", ".join(names)
    if node.source:
        yield "source", node.source.rpartition("site-packages/")[2]
    if reasons := reasons_of(node):
        # The card's order is by key, up or down as the server's protobuf has it. One comes first.
        for key in ("(why)", "~why"):
            yield key, without_own_paths(" ".join(each.text for each in reasons))
    if node.mark:
        yield "status", node.mark
        yield "_XlaCluster", node.mark  # The one colouring that the dashboard leaves to us.


def _statistics(values: Sequence[Value]) -> Iterator[tuple[str, str]]:
    if not any(value.statistics for value in values):
        return
    measured = {
        "statistics": [value.statistics for value in values],
        "gradient_statistics": [value.gradient for value in values],
    }
    for key, found in measured.items():
        if any(found):
            yield key, "; ".join(describe_statistics(each) if each else "-" for each in found)


def _ports(node: Node) -> Iterator[tuple[str, Attr]]:
    """Yield what `NodeDef.input` cannot say: it has no names, and no gaps."""
    if any(node.input_names):
        pairs = zip(node.input_names, node.inputs, strict=True)
        yield "input_names", tuple([name for name, value in pairs if value])
    if None in node.inputs:
        yield "omitted_inputs", tuple(index for index, each in enumerate(node.inputs) if not each)


def _describe(value: Value) -> str:
    facts = " ".join(filter(None, (value.dtype, format_shape(value.shape), value.layout)))
    return f"{value.port_name}: {facts}" if value.port_name else facts
