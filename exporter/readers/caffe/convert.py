"""From Caffe's layers, joined by the names of their blobs, to the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from exporter.errors import UnknownShapeWarning, UsageError
from exporter.ir import Graph, Node, NodeKind, Shape, Value
from exporter.ir.tensors import shape_of
from exporter.readers.caffe import is_binary
from exporter.readers.caffe.ops import TABLE, layer_key, weights_of
from exporter.readers.caffe.parse import PHASES, Layer, parse
from exporter.readers.toolkit import ModelFile, Request, infer_shapes, split_path
from exporter.readers.toolkit.layers import LayerBuilder, Weight


def read(file: ModelFile, request: Request) -> Graph:
    """Read the layers of the phase that is asked for, or of both."""
    phase = str(request.options.get("phase", "all")).upper()
    if phase not in (*PHASES, "ALL"):
        raise UsageError(f"There is no phase {phase.lower()!r}. Use train, test or all.")
    net = parse(file)
    if is_binary(file) and any("round_mode" in layer.settings for layer in net.layers):
        request.warn(
            UnknownShapeWarning(
                f"{file} sets how a pooling rounds, which forks of Caffe store in opposite ways. "
                "We read it as Caffe's own round_mode. To be sure, pass the .prototxt."
            )
        )
    builder = _NetBuilder(net.name or file.name, PHASES if phase == "ALL" else (phase,))
    for name, shape in net.inputs.items():
        builder.add_input(name, shape)
    for layer in net.layers:
        builder.add_layer(layer)
    builder.output_unread(builder.other_phase)
    infer_shapes(builder.graph, TABLE, request, builder.fed)
    return builder.graph


class _NetBuilder(LayerBuilder):
    """Follows each blob's latest value in each phase, since a layer may write one in place."""

    def __init__(self, name: str, phases: Sequence[str]) -> None:
        super().__init__(name)
        self._blobs: dict[str, dict[str, Value]] = {phase: {} for phase in phases}
        self.fed: defaultdict[str, list[Value]] = defaultdict(list)
        """The outputs of data layers, by their names."""
        self.other_phase: list[Value] = []
        """The values that are read in training, in the place of an operand."""

    def add_input(self, name: str, shape: Shape, phases: Sequence[str] = PHASES) -> None:
        value = self.input(name, "float32", shape)
        for phase in self._blobs.keys() & phases:
            self._blobs[phase][name] = value

    def add_layer(self, layer: Layer) -> None:
        phases = [phase for phase in layer.phases if phase in self._blobs]
        if not phases:
            return
        if layer.type == "Input":
            shapes = layer.settings.get("shape")
            for index, top in enumerate(layer.tops):
                stated = shapes[min(index, len(shapes) - 1)] if isinstance(shapes, tuple) else None
                self.add_input(top, shape_of(stated) if isinstance(stated, tuple) else None, phases)  # type: ignore[arg-type]
            return
        node = self._node(layer, phases)
        if len(layer.phases) == 1:
            node.attrs["phase"] = layer.phases[0]
        for top in layer.tops:
            value = node.add_output("float32", name=top)
            for phase in phases:
                self._blobs[phase][top] = value
            if not node.inputs:
                self.fed[top].append(value)

    def _node(self, layer: Layer, phases: Sequence[str]) -> Node:
        inputs, others = [], []
        for bottom in layer.bottoms:
            if not any(bottom in self._blobs[phase] for phase in phases):
                self.add_input(bottom, None, phases)  # Some versions saved no record of inputs.
            found = (self._blobs[phase].get(bottom) for phase in phases)
            value, *rest = dict.fromkeys(filter(None, found))
            inputs.append(value)
            others += rest
        scope, name = split_path(layer.name)
        if layer_key(layer.type) == "split" and name.endswith("_split") and inputs:
            scope = inputs[0].producer.scope  # Caffe made the name up, from two other paths.
        node = self.layer(layer.type, name, scope, inputs, layer.settings, _weights(layer))
        node.original_name = layer.name if layer.name not in ("", node.path) else None
        node.control_inputs = tuple(dict.fromkeys(each.producer for each in others))
        self.other_phase += others
        return node


def _weights(layer: Layer) -> list[Weight]:
    """Return the weights that the file stores for a layer, or else those that its settings need."""
    needed = weights_of(layer.type, layer.settings, len(layer.bottoms), len(layer.learning_rates))
    weights = []
    for index, (weight, blob) in enumerate(
        zip_longest(needed[: len(layer.blobs) or None], layer.blobs)
    ):
        weight = weight or Weight(f"blob{index}")
        if blob:
            weight = weight._replace(shape=_unpadded(layer, weight, *blob))
        if weight.kind is NodeKind.PARAMETER:
            weight = weight._replace(trainable=layer.learning_rates[index : index + 1] != [0])
        name = "".join(layer.shared_names[index : index + 1])
        is_in_one_phase = len(layer.phases) == 1  # Its namesake in the other has the same weights.
        key = name or ((layer.name, index) if is_in_one_phase else None)
        weights.append(weight._replace(shared_as=key))
    return weights


def _unpadded(layer: Layer, weight: Weight, shape: Shape, is_padded: bool) -> Shape:
    if not is_padded or shape is None:
        return shape
    rank = 1 if weight.name != "weight" else 4 if "convolution" in layer_key(layer.type) else 2
    return shape[-rank:] if set(shape[:-rank]) == {1} else shape
