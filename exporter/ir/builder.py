"""How readers make graphs."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir.attrs import Attr
from exporter.ir.graph import Binding, Body, Graph, Node, Scope, Value
from exporter.ir.tensors import Shape, Tensor
from exporter.ir.vocabulary import BodyKind, Category, NodeKind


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
        if scope:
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

    @staticmethod
    def call(
        node: Node,
        graph: Graph,
        operands: Iterable[int | None] | None = None,
        label: str | None = None,
    ) -> None:
        """Make a node a call of a graph, whose results are the node's outputs.

        `operands` has, for each input of the graph, its place among the node's inputs, or `None`
        if the node makes the value. Without it, the places are the same.
        """
        _attach(node, BodyKind.CALL, graph, map(Binding, _places(graph, operands)), label)

    @staticmethod
    def branch(
        node: Node,
        kind: BodyKind,
        graph: Graph,
        operands: Iterable[int | None] | None = None,
        label: str | None = None,
    ) -> None:
        """Give a node one more branch: `TRUE`, `FALSE` or a `CASE`. `operands` is as for `call`."""
        _attach(node, kind, graph, map(Binding, _places(graph, operands)), label)

    @staticmethod
    def loop(
        node: Node,
        body: Graph,
        operands: Iterable[int | None] | None = None,
        *,
        carried: Mapping[int, int] | None = None,
        sliced: Container[int] = (),
        condition: Graph | None = None,
        condition_operands: Iterable[int | None] | None = None,
        condition_carried: Mapping[int, int] | None = None,
        label: str | None = None,
    ) -> None:
        """Make a node a loop.

        Args:
            node: The op that runs the loop.
            body: What each trip runs.
            operands: As for `call`. A counter that the node makes has `None`.
            carried: For each input of the body that is a loop variable, the result that is its
                next value. Without it, each input is fed by the result at its own place.
            sliced: The inputs that see one slice of their operand in each trip.
            condition: A test that takes the same inputs as the body.
            condition_operands: As for `call`, if the test takes other inputs.
            condition_carried: As `carried`, if the test reads variables that the body only writes.
            label: The scope that the body opens as.

        """
        bindings = [
            Binding(place, index if carried is None else carried.get(index), index in sliced)
            for index, place in enumerate(_places(body, operands))
        ]
        results = (None, *range(len(body.outputs)))
        if not {each.feedback for each in bindings}.issubset(results):
            raise MalformedError(f"the body of {node.path!r} returns too few values")
        if condition is not None:
            shared = {each.operand: each for each in bindings}
            own = (
                shared.get(place, Binding(place, (condition_carried or {}).get(index)))
                for index, place in enumerate(condition_operands or ())
            )
            tested = bindings if condition_operands is None else own
            _attach(node, BodyKind.CONDITION, condition, tested, None)
        _attach(node, BodyKind.BODY, body, bindings, label)


def _places(graph: Graph, operands: Iterable[int | None] | None) -> Iterable[int | None]:
    return range(len(graph.inputs)) if operands is None else operands


def _attach(
    node: Node, kind: BodyKind, graph: Graph, bindings: Iterable[Binding], label: str | None
) -> None:
    body = Body(kind, graph, tuple(bindings), label)
    places = [each.operand for each in body.bindings if each.operand is not None]
    if len(body.bindings) != len(graph.inputs) or not all(
        0 <= at < len(node.inputs) for at in places
    ):
        raise MalformedError(f"the operands of {node.path!r} do not fit its {kind}")
    node.bodies += (body,)
