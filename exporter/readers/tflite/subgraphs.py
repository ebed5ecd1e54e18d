"""One subgraph's operators and tensors, as nodes."""

from __future__ import annotations

from exporter.ir import Category, GraphBuilder, Node, NodeKind, Scope, Value
from exporter.readers.tflite.ops import INPUT_NAMES, TABLE
from exporter.readers.tflite.parse import Operator, Signature, Subgraph
from exporter.readers.tflite.scopes import operator_path, settle_scopes, split_name
from exporter.readers.tflite.weights import Stored
from exporter.readers.toolkit.flatbuffer import pick

_OMITTED = -1


class SubgraphReader:
    """Adds one subgraph to a graph, under a scope. All that the file stores is a constant."""

    def __init__(
        self, builder: GraphBuilder, scope: Scope, subgraph: Subgraph, stored: Stored
    ) -> None:
        self._builder, self._scope, self._subgraph, self._stored = builder, scope, subgraph, stored
        self._values: dict[int, Value] = {}
        self.indices: dict[Value, int] = {}
        """The number of each value's tensor in the subgraph."""

    def add(self, signature: Signature) -> list[Node]:
        """Add all nodes, and return those of the operators."""
        builder, subgraph, first = self._builder, self._subgraph, len(self._builder.graph.nodes)
        for position, index in enumerate(subgraph.inputs):
            own = split_name(pick(subgraph.tensors, index, "tensor").name)[1]
            name = signature.inputs.get(index) or own or f"input_{position}"
            self._produce(
                builder.node("Placeholder", name, self._scope, kind=NodeKind.INPUT), index
            )
        operators = list(map(self._add_operator, subgraph.operators))
        for position, index in enumerate(subgraph.outputs):
            plain = "output" if len(subgraph.outputs) == 1 else f"output_{position}"
            builder.output(signature.outputs.get(index) or plain, self._read(index), self._scope)
        settle_scopes(builder.graph.nodes[first:], self._scope)
        return operators

    def _add_operator(self, operator: Operator) -> Node:
        """Add an operator, named after its first result, and the constants that it reads."""
        op, operands = operator.op, operator.operands
        ports = INPUT_NAMES.get(op, ())
        ports = ports[: len(operands)] if len(operands) <= len(ports) else ()
        inputs = [
            None if index == _OMITTED else self._read(index, port)
            for index, port in zip(operands, ports or [""] * len(operands), strict=True)
        ]
        node = self._builder.node(op, inputs=inputs, attrs=operator.options)
        node.input_names = ports
        TABLE.categorise(node)
        results = [index for index in operator.results if index != _OMITTED]
        result_name = pick(self._subgraph.tensors, results[0], "tensor").name if results else ""
        scope, node.name = operator_path(result_name, node.category)
        node.scope = self._scope + scope
        is_image = node.category in (Category.CONVOLUTION, Category.POOLING) and op.endswith("_2D")
        for index in results:
            self._produce(node, index).layout = "NHWC" if is_image else None
        return node

    def _read(self, index: int, port: str = "") -> Value:
        """Return a tensor. One that no operator wrote is stored."""
        if index in self._values:
            return self._values[index]
        tensor = pick(self._subgraph.tensors, index, "tensor")
        name = port or split_name(tensor.name)[1]
        if tensor.buffer is None:
            node = self._builder.node("Buffer", name, self._scope, kind=NodeKind.BUFFER)
        else:
            node = self._builder.node("Const", name, self._scope, kind=NodeKind.CONSTANT)
            node.attrs["value"] = tensor.type
            self._stored[node] = self._scope, tensor.buffer
        return self._produce(node, index)

    def _produce(self, node: Node, index: int) -> Value:
        tensor = pick(self._subgraph.tensors, index, "tensor")
        value = node.add_output(tensor.type.dtype, tensor.type.shape, name=tensor.name or None)
        if not value.port and tensor.name and tensor.name != node.path:
            node.original_name = tensor.name
        suffix = f"_{value.port}" if value.port else ""
        node.attrs.update({key + suffix: attr for key, attr in tensor.attrs.items()})
        self._values[index], self.indices[value] = value, index
        return value
