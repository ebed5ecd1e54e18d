"""From a stored model to the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

from exporter import limits
from exporter.errors import IncompleteGraphWarning, MalformedError
from exporter.ir import Attr, Graph, GraphBuilder, Node, NodeKind, Scope, Tensor, Value
from exporter.ir.tensors import without_anonymous
from exporter.ir.text import name_some
from exporter.ops import Inference, Op, Split, Unstack
from exporter.readers.keras.arguments import leaves, output_names, split_arguments
from exporter.readers.keras.assembly import Assembly, Operand, Weight
from exporter.readers.keras.files.config import Layer, Network, Reference, sizes
from exporter.readers.keras.files.declared_shapes import Records
from exporter.readers.keras.files.dtypes import output_dtype, policy
from exporter.readers.keras.files.sharing import Original, Sharing
from exporter.readers.keras.files.weight_lookup import POWER_VECTOR, Stored
from exporter.readers.keras.files.weights import weights_of
from exporter.readers.keras.ops import opens_in_time
from exporter.readers.keras.settings import settings
from exporter.readers.tensorflow.attrs import read_json_attrs
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.shapes import bound_symbols, given_inputs
from exporter.readers.toolkit.unknowns import warn_of_unknown_shapes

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
    named = {value.producer.name: value for value in inputs}
    given = given_inputs(request, list(named))
    bound_symbols({name: value.shape for name, value in named.items()}, given)
    for name, tensor in given.items():
        named[name].shape = tensor.shape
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
            count = _output_count(path, uses[layer.name, call])
            values = self._call(original, operands, attrs, count, inner)
            self._records.learn(values, uses[layer.name, call])
            outputs[layer.name, call] = values
        return [outputs[each.layer, each.call][each.port] for _, each in network.outputs]

    def _operands(
        self, arguments: dict[str, Any], outputs: dict[tuple[str, int], list[Value]], scope: Scope
    ) -> tuple[list[Operand], dict[str, Any]]:
        found, attrs = split_arguments(arguments, lambda x: isinstance(x, Reference | Tensor))
        operands = [
            (label, self.assembly.constant(each, scope))
            if isinstance(each, Tensor)
            else (label, outputs[each.layer, each.call][each.port])
            for label, each in found
        ]
        return operands, attrs

    def _call(
        self,
        layer: Layer,
        operands: list[Operand],
        attrs: dict[str, Attr],
        count: int,
        context: _Context,
    ) -> list[Value]:
        """Add one call of a model or a layer, which has at least `count` results."""
        if layer.network:
            return self.network(layer.network, [value for _, value in operands], context)
        if not operands and not layer.is_operation:
            raise MalformedError(f"the layer {layer.name!r} is called on nothing")
        if not layer.wrapped:
            return self._layer(layer, operands, attrs, count, context)
        unshared = layer.wrapped, context.stored and context.stored.wrapped()
        wrapped, stored = context.originals.get(layer.wrapped, unshared)
        if layer.op == "SpectralNormalization":
            return self._normalized(layer, wrapped, stored, operands, context.scope)
        if not wrapped.is_standard or wrapped.parts or opens_in_time(wrapped.op):
            return self._loop(wrapped, stored, operands, context.scope)
        return self._distributed(layer, wrapped, stored, operands, attrs, context.scope)

    def _layer(
        self,
        layer: Layer,
        operands: list[Operand],
        attrs: dict[str, Attr],
        count: int,
        context: _Context,
    ) -> list[Value]:
        identity = layer.shared_id or layer
        if identity not in self._weights:
            found = weights_of(layer, operands, context.stored)
            self._weights[identity] = (
                None if found is None else {(identity, at): x for at, x in enumerate(found)}
            )
        weights, attrs = self._weights[identity], settings(layer.config) | attrs
        node = self.assembly.call(
            layer.op, context.scope, operands, attrs, weights or {}, layer.key
        )
        if layer.op == "TensorFlowOpLayer":
            node.attrs |= read_json_attrs(layer.config["node_def"])
            self.assembly.table.from_backend(node, "tensorflow", layer.config["function"])
        if weights is None:
            self.weights_unknown.append(node)
        data = _data(operands)
        stored = next((each.dtype for each in (weights or {}).values()), None)
        tensors = [x for x in data if x.dtype or x.producer.kind is not NodeKind.CONSTANT]
        dtype = output_dtype(layer, [value.dtype for value in tensors], stored)
        self._add_outputs(node, count, dtype)
        self._records.doubt(layer, data, node.outputs)
        return node.outputs

    def _add_outputs(self, node: Node, count: int, dtype: str | None) -> None:
        """Give a node the outputs that its readers show it to have, and any others that it must."""
        table = self.assembly.table
        inference = Inference(table)
        for value in filter(None, node.inputs):
            inference.define(value, table.declared_type(value))
        kind, op = table.kind_of(node), Op(node, table, inference.known)
        node.add_output()
        count = max(count, len(kind.known_shapes(op)))
        for _ in range(count - 1):
            node.add_output()
        if isinstance(kind, Split | Unstack):  # Readers may leave some of the parts out.
            return
        for value, result in zip(node.outputs, inference.outputs(kind, op), strict=True):
            value.shape = without_anonymous(result.shape)
            value.dtype = None if value.shape is None else dtype

    def _wrapped(
        self, layer: Layer, stored: Stored | None, operands: list[Operand], scope: Scope
    ) -> list[Value]:
        path = self.assembly.place(scope, layer.name, layer.op, layer)
        return self._call(layer, operands, {}, 1, _Context(path, stored))

    def _normalized(
        self,
        layer: Layer,
        wrapped: Layer,
        stored: Stored | None,
        operands: list[Operand],
        scope: Scope,
    ) -> list[Value]:
        """Add the layer in `SpectralNormalization`, and its state: one row of the kernel."""
        results = self._wrapped(wrapped, stored, operands[:1], scope)
        own = (self._weights.get(wrapped.shared_id or wrapped) or {}).values()
        kernel = next((each for each in own if each.name in ("kernel", "embeddings")), None)
        shape = (1, kernel.shape[-1]) if kernel and kernel.shape else None
        state = Weight(POWER_VECTOR, shape, kernel.dtype if kernel else None, is_buffer=True)
        self.assembly.weight(layer, state, scope)
        return results

    def _loop(
        self, wrapped: Layer, stored: Stored | None, operands: list[Operand], scope: Scope
    ) -> list[Value]:
        """Add a `TimeDistributed` that opens, as in a live model."""
        assembly, body, sources = self.assembly, GraphBuilder(), _data(operands)
        outer, path = (
            (assembly.body, assembly.body_scope),
            assembly.place(scope, "steps", "Steps", "steps"),
        )
        assembly.enter(body, path)
        slices = [("inputs", self._one_step(body, each)) for each in sources]
        results = self._wrapped(wrapped, stored, slices, path)
        for index, value in enumerate(results):
            body.output(f"result_{index}", value)
        assembly.enter(*outer)
        node = assembly.call("Steps", path, [("inputs", x) for x in sources], {"axis": 1}, {})
        body.loop(node, body.graph, carried={}, sliced=range(len(sources)), label="")
        return self._all_steps(node, results)

    def _distributed(
        self,
        layer: Layer,
        wrapped: Layer,
        stored: Stored | None,
        operands: list[Operand],
        attrs: dict[str, Attr],
        scope: Scope,
    ) -> list[Value]:
        """Add one node, with the weights and results that reading the wrapped layer aside gives."""
        aside = copy(self)
        aside.assembly, aside.weights_unknown = Assembly(""), []
        step = self._one_step(aside.assembly.builder, operands[0][1])
        results = aside._wrapped(wrapped, stored, [("inputs", step)], ())
        weights = {key: weight for key, (weight, _) in aside.assembly.weights.items()}
        node = self.assembly.call(
            layer.op, scope, operands, settings(layer.config) | attrs, weights
        )
        if aside.weights_unknown:
            self.weights_unknown.append(node)
        return self._all_steps(node, results)

    def _one_step(self, builder: GraphBuilder, source: Value) -> Value:
        shape = source.shape and (source.shape[0], *source.shape[2:])
        step = builder.input("slice", source.dtype, shape)
        self._records.pass_on(source, step)
        return step

    def _all_steps(self, node: Node, results: Sequence[Value]) -> list[Value]:
        steps = ((node.inputs[0] and node.inputs[0].shape) or ())[1:2] or (None,)
        for each in results:
            shape = (each.shape[0], *steps, *each.shape[1:]) if each.shape else None
            self._records.pass_on(each, node.add_output(each.dtype, shape))
        return node.outputs


def _data(operands: Sequence[Operand]) -> list[Value]:
    return [value for label, value in operands if "mask" not in label]


def _in_order(network: Network) -> Iterator[tuple[Layer, int]]:
    """Yield each call after those that it reads, and after the layer's earlier calls."""
    layers = {layer.name: layer for layer in network.layers}
    sorter: TopologicalSorter[tuple[str, int]] = TopologicalSorter()
    for layer in layers.values():
        for call, arguments in enumerate(layer.calls):
            read = [(x.layer, x.call) for _, x in leaves(arguments) if isinstance(x, Reference)]
            sorter.add((layer.name, call), *read, *([(layer.name, call - 1)] if call else []))
    for name, call in sorter.static_order():
        if layers[name].op != "InputLayer":
            yield layers[name], call


def _output_count(path: Scope, uses: Sequence[Reference]) -> int:
    """Return how many outputs the readers of a call show it to have."""
    count = 1 + max((each.port for each in uses), default=0)
    if count > _MOST_OUTPUTS or any(each.port < 0 for each in uses):
        raise MalformedError(f"{'/'.join(path)!r} has no such output")
    return count
