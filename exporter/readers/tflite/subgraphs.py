"""One subgraph's operators and tensors, as nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from exporter.ir import Category, GraphBuilder, Node, NodeKind, Scope, Tensor, Value
from exporter.ir.tensors import is_small
from exporter.readers.tflite.ops import CATEGORIES, INPUT_NAMES
from exporter.readers.tflite.options import read_options
from exporter.readers.tflite.scopes import UNPACKING, WEIGHTED, operator_path, split_name
from exporter.readers.tflite.tensors import TensorInfo
from exporter.readers.tflite.vectors import Vectors, pick
from exporter.readers.toolkit.categories import categorise

_OMITTED = -1

Weights = dict[tuple[int, Tensor], Value]
"""The parameters that a graph already has, by their buffer and type."""


class SubgraphReader:
    """Adds one subgraph to a graph, under a scope."""

    def __init__(
        self, builder: GraphBuilder, scope: Scope, tensors: list[TensorInfo], weights: Weights
    ) -> None:
        self._builder, self._scope, self._tensors, self._weights = builder, scope, tensors, weights
        self._values: dict[int, Value] = {}

    def add_inputs(self, indices: list[int], names: Mapping[int, str]) -> None:
        """Add the inputs. `names` are a signature's, by tensor."""
        for position, index in enumerate(indices):
            tensor = pick(self._tensors, index, "tensor")
            name = names.get(index) or split_name(tensor.name)[1] or f"input_{position}"
            node = self._builder.node("Placeholder", name, self._scope, kind=NodeKind.INPUT)
            self._produce(node, index)

    def add_operator(self, op: str, operator: Any, vectors: Vectors) -> Node:
        """Add an operator, named after its first result, and the constants that it reads."""
        operands, results = vectors.items(operator, "Inputs"), vectors.items(operator, "Outputs")
        results = [index for index in results if index != _OMITTED]
        category = categorise(op, CATEGORIES)
        result_name = pick(self._tensors, results[0], "tensor").name if results else ""
        scope, name = operator_path(result_name, category)
        scope = self._scope + scope
        ports = INPUT_NAMES.get(op, ())
        ports = ports[: len(operands)] if len(operands) <= len(ports) else ()
        applies_weights = category in WEIGHTED or op in (*UNPACKING, "PRELU")
        inputs = [
            None if index == _OMITTED else self._read(index, scope, port, applies_weights)
            for index, port in zip(operands, ports or [""] * len(operands), strict=True)
        ]
        attrs = read_options(operator, vectors)
        node = self._builder.node(op, name, scope, inputs, category=category, attrs=attrs)
        node.input_names = ports
        for index in results:
            self._produce(node, index)
        if category in (Category.CONVOLUTION, Category.POOLING) and op.endswith("_2D"):
            for value in node.outputs:
                value.layout = "NHWC"
        return node

    def add_outputs(self, indices: list[int], names: Mapping[int, str]) -> None:
        """Add the results. `names` are a signature's, by tensor."""
        for position, index in enumerate(indices):
            name = names.get(index) or ("output" if len(indices) == 1 else f"output_{position}")
            self._builder.output(name, self._read(index, self._scope, "", False), self._scope)

    def _read(self, index: int, scope: Scope, port: str, applies_weights: bool) -> Value:
        """Return a tensor. One that no operator wrote is stored, and joins its first reader."""
        if index in self._values:
            return self._values[index]
        tensor: TensorInfo = pick(self._tensors, index, "tensor")
        name, content = port or split_name(tensor.name)[1], tensor.content
        if content is None:
            return self._produce(
                self._builder.node("Buffer", name, scope, kind=NodeKind.BUFFER), index
            )
        is_real = "float" in tensor.dtype or bool(tensor.quantization)
        if not (is_real and (applies_weights or not is_small(tensor.shape))):
            node = self._builder.node("Const", name, scope, kind=NodeKind.CONSTANT)
            node.attrs["value"] = content
            return self._produce(node, index)
        if shared := self._weights.get((tensor.buffer, content)):
            return shared
        node = self._builder.node("Parameter", name, scope, kind=NodeKind.PARAMETER)
        return self._produce(node, index)

    def share_weights(self) -> None:
        """Offer this subgraph's parameters to the entry points that are added after it."""
        for index, value in self._values.items():
            tensor = self._tensors[index]
            if tensor.content and value.producer.kind is NodeKind.PARAMETER:
                self._weights[tensor.buffer, tensor.content] = value

    def _produce(self, node: Node, index: int) -> Value:
        tensor: TensorInfo = pick(self._tensors, index, "tensor")
        value = node.add_output(tensor.dtype, tensor.shape, name=tensor.name or None)
        if not value.port and tensor.name and tensor.name != node.path:
            node.original_name = tensor.name
        suffix = f"_{value.port}" if value.port else ""
        node.attrs.update({key + suffix: attr for key, attr in tensor.quantization.items()})
        self._values[index] = value
        return value
