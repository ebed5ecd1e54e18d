"""From a neural network, the kind of model that is a list of layers, to the graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from exporter.errors import MalformedError
from exporter.ir import BodyKind, Graph, GraphBuilder, Node, NodeKind, Scope, Shape, Tensor, Value
from exporter.ir.tensors import element_count, shape_of
from exporter.ops import infer_types
from exporter.readers.coreml.ops import TABLE
from exporter.readers.coreml.parse import Feature, features, flattened, kind_of, stored
from exporter.readers.coreml.variables import add_inputs, look_up
from exporter.readers.toolkit import Request, split_path
from exporter.readers.toolkit.shapes import size_inputs, warn_of_gaps

_CONSTANTS = ("loadConstant", "loadConstantND")
_RANK = 5
"""Unless a network keeps ranks, each tensor has a sequence, a batch, channels, height and width."""


def network_graph(network: Any, description: Any, request: Request) -> Graph:
    """Return a network's graph, with all the shapes that follow from those of its inputs."""
    builder, inputs, flat = GraphBuilder(), features(description.inputs), dict[Value, Tensor]()
    if network.has_rank_4_images:
        inputs = [_with_batch(each) for each in inputs]
    given = add_inputs(builder, inputs)
    size_inputs(builder.graph, request)
    declared = {value: value.shape for value in given.values()}
    for value in given.values():
        is_image = "image" in value.producer.attrs
        if not (network.has_rank_4_images if is_image else network.keeps_array_ranks):
            value.shape = _lifted(value.shape)
    for step in network.preprocessing:
        if step.feature in given:
            given[step.feature].producer.attrs |= dict(list(flattened(step))[1:])
    blobs = ChainMap(dict(given))
    _Layers(builder, blobs, flat).add(network)
    last = [name for layer in network.layers[-1:] for name in layer.outputs[:1]]
    scores = network.probabilities or "".join(last)
    outputs = {}
    for each in features(description.outputs):
        is_derived = each.name in (description.label, description.probabilities)
        value = look_up(blobs, scores if is_derived and each.name not in blobs else each.name)
        node = builder.output(each.name, value)
        if is_derived:
            node.attrs["type"] = each.dtype
        else:
            outputs[value] = each.shape
    infer_types(builder.graph, TABLE)
    warn_of_gaps(builder.graph, TABLE, request)
    for value, tensor in flat.items():
        if not _holds(tensor, value.shape):
            value.shape = tensor.shape
    if not network.keeps_array_ranks:
        _drop_sequence_and_batch(builder.graph)
    _show_declared(declared, outputs, is_resized=bool(request.inputs is not None or request.kwargs))
    return builder.graph


def _with_batch(feature: Feature) -> Feature:
    return (
        feature._replace(shape=(1, *feature.shape))
        if "image" in feature.attrs and feature.shape
        else feature
    )


def _lifted(shape: Shape) -> Shape:
    if shape is None or len(shape) == 2:
        return (None,) * _RANK
    return (1, 1, *shape, 1, 1) if len(shape) == 1 else (1,) * (_RANK - len(shape)) + shape


def _holds(flat: Tensor, shape: Shape) -> bool:
    """Tell whether a weight has this shape. Packed elements may leave room in the last byte."""
    count, room = element_count(shape), element_count(flat.shape) or 0
    return count is not None and 0 <= room - count < (8 if "uint" in (flat.dtype or "") else 1)


def _drop_sequence_and_batch(graph: Graph) -> None:
    for node in graph.walk():
        for value in node.outputs:
            if value.shape and len(value.shape) == _RANK and value.shape[:2] == (1, 1):
                is_weight = node.kind is NodeKind.PARAMETER
                value.shape = value.shape if is_weight else value.shape[2:]


def _show_declared(
    inputs: Mapping[Value, Shape], outputs: Mapping[Value, Shape], is_resized: bool
) -> None:
    """Give the ends the shapes in the description, where those agree with what follows."""
    for value, shape in outputs.items():
        count = element_count(shape)
        is_unknown = element_count(value.shape) is None and not is_resized
        is_fixed = all(element_count(each) for each in inputs.values())
        if count and (count == element_count(value.shape) or (is_unknown and is_fixed)):
            value.shape = shape
    for value, shape in inputs.items():
        value.shape = shape


def add_layer(
    builder: GraphBuilder,
    kind: str,
    path: str,
    content: Any,
    operands: Sequence[Value],
    flat: dict[Value, Tensor] | None = None,
    outer: Scope = (),
) -> Node:
    """Add a layer and its weights. With `flat`, their shapes are left to the layer's rule."""
    scope, name = split_path(path)
    if scope and scope[0].startswith("relu_") and name.startswith("Relu6:"):
        # The converter from TensorFlow spells out a ReLU6, with this in front of its whole path.
        scope, name = (scope[0].removeprefix("relu_"), *scope[1:]), f"relu_{name}"
    scope, attrs, weights = (*outer, *scope), {}, {}
    for key, item in flattened(content):
        if not hasattr(item, "DESCRIPTOR"):
            attrs[key] = item
        elif kind in _CONSTANTS and (tensor := stored(item, shape_of(content.shape))):
            weights[key] = builder.constant(key, tensor, scope)
        elif tensor := stored(item):
            shape = tensor.shape if flat is None else None
            weights[key] = value = builder.parameter(key, tensor.dtype, shape, scope)
            if flat is not None:
                flat[value] = tensor
            if hasattr(item, "quantization") and item.HasField("quantization"):
                value.producer.attrs["quantization"] = item.quantization.WhichOneof("kind")
    if kind.startswith("glm"):
        offset = builder.parameter("offset", "float64", (len(attrs.pop("offset")),), scope)
        weights["offset"] = offset
    node = builder.node(kind, name, scope, [*operands, *weights.values()], attrs=attrs)
    node.original_name = path if node.name != split_path(path)[1] else None
    node.input_names = (*["input"] * len(operands), *weights)
    return node


class _Layers:
    """Adds layers to one graph. A blob is a variable, which a branch or a loop may write again."""

    def __init__(
        self, builder: GraphBuilder, blobs: ChainMap[str, Value], flat: dict[Value, Tensor]
    ) -> None:
        self.builder, self.blobs, self._flat = builder, blobs, flat

    def add(self, network: Any, scope: Scope = ()) -> None:
        """Add all layers of a network."""
        for layer in network.layers:
            kind, content = kind_of(layer, f"layer {layer.name!r}")
            operands = [look_up(self.blobs, name) for name in layer.inputs]
            node = add_layer(self.builder, kind, layer.name, content, operands, self._flat, scope)
            names: Sequence[str] = layer.outputs
            if kind in ("branch", "loop"):
                names = (self._branch if kind == "branch" else self._loop)(node, content)
            for name in names:
                self.blobs[name] = node.add_output("float32", name=name)
            for value, declared in zip(node.outputs, layer.output_types, strict=False):
                # A reshape declares its target, in which a 0 is no size.
                value.shape = tuple(x if x > 0 else None for x in declared.shape) or None

    def _inner(self) -> _Layers:
        return _Layers(GraphBuilder(), self.blobs.new_child(), self._flat)

    def _finish(self, names: Sequence[str]) -> Graph:
        for name in names:
            self.builder.output(name, self.blobs[name])
        return self.builder.graph

    def _branch(self, node: Node, content: Any) -> list[str]:
        """Return the blobs that are written, and that exist whichever branch runs."""
        first, second = self._inner(), self._inner()
        first.add(content.if_true)
        second.add(content.if_false)
        written = dict.fromkeys([*first.blobs.maps[0], *second.blobs.maps[0]])
        names = [name for name in written if name in first.blobs and name in second.blobs]
        self.builder.branch(node, BodyKind.TRUE, first._finish(names))
        self.builder.branch(node, BodyKind.FALSE, second._finish(names))
        return names

    def _loop(self, node: Node, content: Any) -> list[str]:
        """Return the blobs that are written. The test opens each trip, which may read its blobs."""
        written = dict.fromkeys(_written(content.condition) + _written(content.body))
        carried = [name for name in written if name in self.blobs]
        body, first = self._inner(), len(node.inputs)
        for name in carried:
            node.inputs.append(self.blobs[name])
            body.blobs[name] = body.builder.input(name, "float32")
        node.input_names += tuple(carried)
        body.add(content.condition, ("condition",))
        body.add(content.body)
        names = carried + [
            name for name in written if name in body.blobs and name not in self.blobs
        ]
        if content.conditionVar and content.conditionVar not in body.blobs:
            raise MalformedError(f"the condition of {node.path!r} is missing")
        self.builder.loop(node, body._finish(names), range(first, len(node.inputs)))
        return names


def _written(network: Any) -> list[str]:
    names: list[str] = []
    for layer in network.layers:
        names += layer.outputs
        if layer.HasField("branch"):
            names += _written(layer.branch.if_true) + _written(layer.branch.if_false)
        if layer.HasField("loop"):
            names += _written(layer.loop.condition) + _written(layer.loop.body)
    return names
