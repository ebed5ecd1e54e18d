"""From a stored model to the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any

from exporter import limits
from exporter.errors import IncompleteGraphWarning
from exporter.ir import Category, Graph, Node, NodeKind, Scope, Tensor, Value
from exporter.readers.keras.arguments import leaves, output_names, split_arguments
from exporter.readers.keras.assembly import Assembly, Operand, Weight, without_shared_prefix
from exporter.readers.keras.files.config import Layer, Network, Reference, sizes
from exporter.readers.keras.files.dtypes import output_dtype, policy, weight_dtype
from exporter.readers.keras.files.recorded import Records
from exporter.readers.keras.files.shapes import is_standard, output_shapes
from exporter.readers.keras.files.sharing import Original, Sharing
from exporter.readers.keras.files.stored import POWER_VECTOR, Stored
from exporter.readers.keras.files.weights import expected_weights, has_rule
from exporter.readers.keras.settings import TF_OP_LAYERS, layer_category, settings
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import name_some, warn_of_unknown_shapes

_PASS_IT_LIVE = "Load the model with Keras and pass the live model to see"
_MOST_OUTPUTS = 10_000


@dataclass(frozen=True, slots=True)
class _Context:
    """Where a model or layer is called."""

    scope: Scope
    stored: Stored | None
    originals: Mapping[Layer, Original] = field(default_factory=dict)


def build_graph(model: Layer, stored: Stored | None, request: Request) -> Graph:
    """Return the graph of a Sequential or Functional model."""
    assert model.network
    limits.NODES.check(_size(model))
    reader = _Reader(model.name)
    builder = reader.assembly.builder
    layers = {layer.name: layer for layer in model.network.layers}
    inputs = [
        builder.input(layer.name, policy(layer), sizes(layer.config.get("batch_shape")))
        for layer in (layers[each.layer] for each in model.network.inputs)
    ]
    context = _Context((), stored)
    results = reader.network(model.network, inputs, context)
    labels = [label for label, _ in model.network.outputs]
    for name, value in zip(output_names(labels), results, strict=True):
        builder.output(name, value)
    graph = reader.assembly.finish()
    unknown = [node for node in graph.nodes if any(each.shape is None for each in node.outputs)]
    warn_of_unknown_shapes(
        unknown, request, f"The file records none and no layer is run. {_PASS_IT_LIVE} them."
    )
    if reader.weights_unknown:
        names = name_some([node.path for node in reader.weights_unknown])
        message = f"The file does not say what weights {names} may have. {_PASS_IT_LIVE} them."
        request.warn(IncompleteGraphWarning(message))
    return graph


def _size(layer: Layer) -> int:
    """Count the calls that one call of a layer opens into."""
    if layer.wrapped:
        return 1 + _size(layer.wrapped)
    return 1 + sum(len(each.calls) * _size(each) for each in layer.parts)


class _Reader:
    def __init__(self, name: str) -> None:
        self.assembly = Assembly(name)
        self.weights_unknown: list[Node] = []
        self._weights: dict[Hashable, dict[Hashable, Weight] | None] = {}
        self._sharing = Sharing()
        self._records = Records()

    def network(self, network: Network, inputs: Sequence[Value], context: _Context) -> list[Value]:
        """Add one call of a model, and return its results."""
        originals = self._sharing.originals(network, context.stored)
        outputs: dict[tuple[str, int], list[Value]] = {
            (each.layer, 0): [value] for each, value in zip(network.inputs, inputs, strict=False)
        }
        uses: dict[tuple[str, int], list[Reference]] = defaultdict(list)
        for reference in network.references():
            uses[reference.layer, reference.call].append(reference)
        for layer, call in _in_order(network):
            operands, attrs = self._operands(layer.calls[call], outputs, context.scope)
            if len(layer.calls) == len(operands) == 1:
                self._records.learn_input(operands[0][1], layer)
            path = self.assembly.place(context.scope, layer.name, layer.op, layer)
            original, own = originals[layer]
            inner = _Context(path, own, originals)
            if original.network:
                values = self.network(original.network, [value for _, value in operands], inner)
            else:
                node = self._layer(original, layer.calls[call], operands, inner)
                node.attrs |= attrs
                _add_ports(node, uses[layer.name, call])
                values = node.outputs
                if not original.wrapped:
                    self._records.doubt(original, _data(operands), values)
            self._records.learn(values, uses[layer.name, call])
            outputs[layer.name, call] = values
        return [outputs[each.layer, each.call][each.port] for _, each in network.outputs]

    def _operands(
        self, arguments: dict[str, Any], outputs: dict[tuple[str, int], list[Value]], scope: Scope
    ) -> tuple[list[Operand], dict[str, Any]]:
        found, attrs = split_arguments(arguments, lambda x: isinstance(x, Reference | Tensor))
        operands = [
            (label, self.assembly.builder.constant("", each, scope))
            if isinstance(each, Tensor)
            else (label, outputs[each.layer, each.call][each.port])
            for label, each in found
        ]
        return operands, attrs

    def _layer(
        self, layer: Layer, arguments: dict[str, Any], operands: list[Operand], context: _Context
    ) -> Node:
        if layer.wrapped:
            return self._wrapper(layer, operands, context)
        data = _data(operands)
        shapes = [sizes(value.shape) for value in data]
        identity = layer.shared_id or layer
        if identity not in self._weights:
            self._weights[identity] = _weights(layer, identity, shapes, context)
        weights = self._weights[identity]
        attrs, category = settings(layer.config), _category(layer)
        node = self.assembly.call(layer.op, context.scope, operands, attrs, weights or {}, category)
        if weights is None and layer.op != "Lambda":
            self.weights_unknown.append(node)
        stored = next((each.dtype for each in (weights or {}).values()), None)
        tensors = [x for x in data if x.dtype or x.producer.kind is not NodeKind.CONSTANT]
        dtype = output_dtype(layer, [value.dtype for value in tensors], stored)
        for shape in output_shapes(layer, arguments, shapes):
            node.add_output(dtype, shape)
        return node

    def _wrapper(self, layer: Layer, operands: list[Operand], context: _Context) -> Node:
        """Add one node, with the weights and results that reading the wrapped layer aside gives."""
        assert layer.wrapped
        unshared = layer.wrapped, context.stored and context.stored.wrapped()
        wrapped, stored = context.originals.get(layer.wrapped, unshared)
        aside = copy(self)
        aside.assembly, aside.weights_unknown = Assembly(""), []
        source, is_timed = operands[0][1], layer.op == "TimeDistributed"
        steps = source.shape[1:2] if source.shape and is_timed else ()
        shape = source.shape and (source.shape[0], *source.shape[1 + len(steps) :])
        given = aside.assembly.builder.input("", source.dtype, shape)
        self._records.pass_on(source, given)
        inside = _Context((wrapped.name,), stored)
        if wrapped.network:
            results = aside.network(wrapped.network, [given], inside)
        else:
            results = aside._layer(wrapped, {}, [("inputs", given)], inside).outputs
            self._records.doubt(wrapped, [given], results)
        weights = _renamed(aside.assembly.weights)
        if aside.weights_unknown and context.stored:
            weights = _weights(layer, layer, [], context) or {}
        elif weights and not is_timed:
            weights[layer] = _power_vector(list(weights.values()))
        node = self.assembly.call(
            layer.op, context.scope, operands, settings(layer.config), weights, _category(layer)
        )
        if aside.weights_unknown and not (context.stored and weights):
            self.weights_unknown.append(node)
        for each in results:
            shape = each.shape
            if is_timed:
                shape = (shape[0], *(steps or [None]), *shape[1:]) if shape else None
            self._records.pass_on(each, node.add_output(each.dtype, shape))
        return node


def _data(operands: Sequence[Operand]) -> list[Value]:
    return [value for label, value in operands if "mask" not in label]


def _renamed(weights: Mapping[Hashable, tuple[Weight, Value]]) -> dict[Hashable, Weight]:
    """Name the weights of several layers as those of one."""
    paths = [(*value.producer.scope, weight.name) for weight, value in weights.values()]
    named = zip(weights.items(), without_shared_prefix(paths), strict=True)
    return {key: replace(weight, name=name) for (key, (weight, _)), name in named}


def _power_vector(weights: Sequence[Weight]) -> Weight:
    """Return the state of `SpectralNormalization`: a row as wide as the kernel."""
    kernel = next((each for each in weights if each.name in ("kernel", "embeddings")), None)
    shape = (1, kernel.shape[-1]) if kernel and kernel.shape else None
    return Weight(POWER_VECTOR, shape, kernel.dtype if kernel else None, is_buffer=True)


def _in_order(network: Network) -> Iterator[tuple[Layer, int]]:
    """Yield each call after those that it reads, and after the layer's earlier calls."""
    layers = {layer.name: layer for layer in network.layers}
    sorter: TopologicalSorter[tuple[str, int]] = TopologicalSorter()
    for layer in layers.values():
        for call, arguments in enumerate(layer.calls):
            read = [(x.layer, x.call) for _, x in leaves(arguments) if isinstance(x, Reference)]
            sorter.add((layer.name, call), *read, *[(layer.name, call - 1)] * (call > 0))
    for name, call in sorter.static_order():
        if layers[name].op != "InputLayer":
            yield layers[name], call


def _weights(
    layer: Layer, identity: Hashable, shapes: Sequence[Any], context: _Context
) -> dict[Hashable, Weight] | None:
    """Return a layer's weights as stored, else as its class has them; `None` if neither says."""
    found = expected_weights(layer, shapes)
    if context.stored:
        found = context.stored.weights(layer, found or ())
    elif found is not None:
        found = [replace(each, dtype=weight_dtype(layer, each.name)) for each in found]
    elif has_rule(layer) or not is_standard(layer):
        return None
    trains = bool(layer.config.get("trainable", True))
    return {
        (identity, index): replace(each, trainable=trains and "int" not in str(each.dtype))
        for index, each in enumerate(found or ())
    }


def _category(layer: Layer) -> Category:
    is_custom = layer.is_custom and layer.op not in TF_OP_LAYERS
    return Category.OTHER if is_custom else layer_category(layer.op, layer.config)


def _add_ports(node: Node, uses: Sequence[Reference]) -> None:
    """Give a node the outputs that its readers show it to have."""
    count = 1 + max((each.port for each in uses), default=0)
    if count > _MOST_OUTPUTS or any(each.port < 0 for each in uses):
        raise ValueError(f"{node.path!r} has no such output")
    while len(node.outputs) < count:
        node.add_output()
