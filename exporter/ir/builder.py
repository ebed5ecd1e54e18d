"""How readers make graphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from exporter import limits
from exporter.ir.attrs import Attr
from exporter.ir.graph import Graph, Node, Scope, Value
from exporter.ir.tensors import Shape, Tensor
from exporter.ir.vocabulary import Category, NodeKind


class GraphBuilder:
    """Appends nodes to `graph`. Fields with no argument here are set on the node afterwards.

    For a graph with cycles or forward references, add all nodes first and then fill in `inputs`.
    """

    def __init__(self, name: str = "") -> None:
        self.graph = Graph(name)
        self._scopes: dict[Scope, Scope] = {}

    def node(
        self,
        op: str,
        name: str = "",
        scope: Scope = (),
        inputs: Iterable[Value | None] = (),
        *,
        kind: NodeKind = NodeKind.OP,
        category: Category = Category.OTHER,
        attrs: Mapping[str, Attr] | None = None,
    ) -> Node:
        """Add a node that has no outputs yet."""
        limits.NODES.check(len(self.graph.nodes) + 1)
        limits.NESTING.check(len(scope))
        scope = self._scopes.setdefault(scope, scope)
        node = Node(op, name, scope, kind, category, list(inputs), [], dict(attrs or {}))
        self.graph.nodes.append(node)
        return node

    def input(
        self, name: str, dtype: str | None = None, shape: Shape = None, scope: Scope = ()
    ) -> Value:
        """Add an input of the model, or the next formal input of a body."""
        return self.node("Placeholder", name, scope, kind=NodeKind.INPUT).add_output(dtype, shape)

    def output(self, name: str, value: Value, scope: Scope = ()) -> Node:
        """Add a result of the model, or the next result of a body."""
        return self.node("Output", name, scope, [value], kind=NodeKind.OUTPUT)

    def parameter(
        self,
        name: str,
        dtype: str | None,
        shape: Shape,
        scope: Scope = (),
        *,
        trainable: bool | None = None,
    ) -> Value:
        """Add a weight. One that is shared is added once, to the main graph."""
        attrs = {} if trainable is None else {"trainable": trainable}
        node = self.node("Parameter", name, scope, kind=NodeKind.PARAMETER, attrs=attrs)
        return node.add_output(dtype, shape)

    def buffer(self, name: str, dtype: str | None, shape: Shape, scope: Scope = ()) -> Value:
        """Add state that is stored but not learned."""
        return self.node("Buffer", name, scope, kind=NodeKind.BUFFER).add_output(dtype, shape)

    def constant(self, name: str, tensor: Tensor, scope: Scope = ()) -> Value:
        """Add a literal."""
        node = self.node("Const", name, scope, kind=NodeKind.CONSTANT, attrs={"value": tensor})
        return node.add_output(tensor.dtype, tensor.shape)
