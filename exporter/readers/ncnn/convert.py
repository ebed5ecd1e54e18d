"""From ncnn's layers, joined by the names of their blobs, to the graph."""

from __future__ import annotations

from exporter.errors import IncompleteGraphWarning, MalformedError, UnsupportedModelError
from exporter.ir import Graph, Node, NodeKind, Scope, Shape, Tensor, Value
from exporter.ops import amend
from exporter.readers.ncnn import is_compiled
from exporter.readers.ncnn.ops import TABLE
from exporter.readers.ncnn.parse import Layer, parse
from exporter.readers.ncnn.weights import stated_shape, weights_of
from exporter.readers.toolkit import ModelFile, Request, infer_shapes, split_path
from exporter.readers.toolkit.layers import OUTPUTS, LayerBuilder, Weight

_UNKNOWN = Tensor(None, None)
_WIDTH_UNKNOWN = (
    "Weight bytes are an upper bound: a .param file does not say which floats are float16."
)


def read(file: ModelFile, request: Request) -> Graph:
    """Read a network. A `Split` only lets several layers read one blob, so it gets no node."""
    if is_compiled(file):
        raise UnsupportedModelError(
            f"{file} is an ncnn network that ncnn2mem has stripped of its names. "
            "Pass the .param file that it was made from."
        )
    layers, promised = parse(file.text())
    if promised != len(layers):
        message = f"{file} has {len(layers)} layers, but its header says {promised}."
        request.warn(IncompleteGraphWarning(f"{message} Check that it is whole."))
    builder = LayerBuilder(file.name)
    blobs: dict[str, Value] = {}
    is_resized = request.inputs is not None or bool(request.kwargs)
    for layer in layers:
        if unwritten := [name for name in layer.bottoms if name not in blobs]:
            raise MalformedError(f"layer {layer.name!r} reads {unwritten[0]!r}, which none writes")
        inputs = [blobs[name] for name in layer.bottoms]
        blobs.update(zip(layer.tops, _add(builder, layer, inputs, is_resized), strict=True))
    if not builder.graph.outputs:
        builder.output_unread()
    infer_shapes(builder.graph, TABLE, request)
    if not any(layer.type == "pnnx.Input" for layer in layers):
        for node in builder.graph.nodes:
            if node.kind is NodeKind.PARAMETER and node.outputs[0].dtype == "float32":
                amend(node, note=_WIDTH_UNKNOWN)
    return builder.graph


def _add(builder: LayerBuilder, layer: Layer, inputs: list[Value], is_resized: bool) -> list[Value]:
    hints = _hints(layer)
    stated = [layer.blobs.get(top, _UNKNOWN) for top in layer.tops]
    if layer.type == "Split" and len(inputs) == 1:
        return inputs * len(layer.tops)
    if layer.type in ("Input", "pnnx.Input"):
        shape = stated_shape(layer.settings)
        return [
            builder.input(
                layer.name if each.dtype else top,
                each.dtype or "float32",
                each.shape or shape or hint,
            )
            for top, each, hint in zip(layer.tops, stated, hints, strict=True)
        ]
    if layer.type == "pnnx.Output" and not layer.tops:
        for value in inputs:
            builder.output(layer.name, value, OUTPUTS)
        return []
    node = _node(builder, layer, inputs)
    trusts_hints = not is_resized and layer.type not in TABLE.entries
    return [
        node.add_output(
            each.dtype, hint if each is _UNKNOWN and trusts_hints else each.shape, name=top
        )
        for top, each, hint in zip(layer.tops, stated, hints, strict=True)
    ]


def _node(builder: LayerBuilder, layer: Layer, inputs: list[Value]) -> Node:
    weights = weights_of(layer.type, layer.settings)
    for name, tensor in layer.weights.items():
        kind = NodeKind.BUFFER if name.startswith("running_") else NodeKind.PARAMETER
        weights.append(Weight(name, tensor.shape, tensor.dtype, kind))
    attrs = {name: value for name, value in layer.settings.items() if name != "shape_hints"}
    scope, name = _place(layer)
    node = builder.layer(layer.type, name, scope, inputs, attrs, weights)
    if layer.ports:
        names = list(node.input_names or [f"input{at or ''}" for at in range(len(inputs))])
        at = 0
        for port, blob in layer.ports:
            if blob in layer.bottoms[at:]:
                at = layer.bottoms.index(blob, at) + 1
                names[at - 1] = port
        node.input_names = tuple(names)
    node.original_name = layer.name if layer.name != node.path else None
    return node


def _place(layer: Layer) -> tuple[Scope, str]:
    """Split a name. pnnx names a module by its path, and a function by its type and a count."""
    is_module = "." in layer.type and not layer.name.startswith(layer.type)
    return split_path(layer.name, "." if is_module else "/")


def _hints(layer: Layer) -> list[Shape]:
    """Return what ncnnoptimize noted for each output: a rank, `w`, `h`, maybe `d`, `c`."""
    numbers, count = layer.settings.get("shape_hints"), len(layer.tops)
    if not isinstance(numbers, tuple) or not count or len(numbers) not in (4 * count, 5 * count):
        return [None] * count
    names = ["rank", *("whc" if len(numbers) == 4 * count else "whdc")]
    shapes = []
    for at in range(0, len(numbers), len(names)):
        hint = dict(zip(names, numbers[at : at + len(names)], strict=True))
        axes = {1: "w", 2: "wh", 3: "whc", 4: "whdc"}.get(hint["rank"], "")  # type: ignore[arg-type]
        shapes.append(stated_shape({axis: hint.get(axis) for axis in axes}))
    return shapes
