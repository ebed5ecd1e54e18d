"""The graph that every reader produces and every writer consumes.

Nodes, values and graphs compare and hash by identity. Names need not be unique or clean:
each writer makes them so for its own medium.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.faults import guarded
from exporter.ir.attrs import Attr
from exporter.ir.statistics import Statistics
from exporter.ir.tensors import Shape, format_shape
from exporter.ir.vocabulary import BodyKind, Category, Mark, NodeKind
from exporter.ir.work import Work

Scope = tuple[str, ...]
"""The names of the scopes that hold a node, outermost first."""


def common_scope(scopes: Iterable[Scope]) -> Scope:
    """Return the deepest scope that holds all of these."""
    distinct = set(scopes)
    first, last = min(distinct, default=()), max(distinct, default=())
    differing = (depth for depth, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differing, len(first))]


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """One output of one node: the tensor that edges carry. `None` means unknown."""

    producer: Node
    port: int
    dtype: str | None = None
    shape: Shape = None
    layout: str | None = None
    """The order of axes in memory, such as `NCHW`."""
    name: str | None = None
    """The tensor's or variable's own name in the source."""
    port_name: str | None = None
    statistics: Statistics | None = None
    """Of its elements in one run, with the option `values`."""
    gradient: Statistics | None = None
    """Of the loss's gradient with respect to it, with `gradients` as well."""
    shares: int | None = None
    """For a view or a write in place, the position of the operand whose memory this is."""

    def __repr__(self) -> str:
        return f"<{self.producer.path}:{self.port} {self.dtype} {format_shape(self.shape)}>"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """An operation, or one of the other kinds of `NodeKind`."""

    op: str
    """The framework's own op type."""
    name: str
    """The name within the scope; empty when the source has none."""
    scope: Scope = ()
    kind: NodeKind = NodeKind.OP
    category: Category = Category.OTHER
    inputs: list[Value | None] = field(default_factory=list)
    """Operands in order. `None` holds the place of an omitted optional one."""
    outputs: list[Value] = field(default_factory=list)
    attrs: dict[str, Attr] = field(default_factory=dict)
    input_names: tuple[str, ...] = ()
    """Port names: one for each input, or none at all."""
    control_inputs: tuple[Node, ...] = ()
    bodies: tuple[Body, ...] = ()
    device: str | None = None
    original_name: str | None = None
    """The full name in the source, where that differs from `path`."""
    source: str | None = None
    """The user's code that made this node, as `file:line`."""
    step: str | None = None
    """A name shared by the ops that do one job in a scope, such as their helper function's."""
    mark: Mark | None = None
    measurement: Measurement | None = None
    work: Work | None = None
    scope_classes: tuple[str, ...] | None = None
    """The class of the module that each of the innermost scopes is, or else an empty name."""
    saved_bytes: int | None = None
    """How much of the memory that the op takes is kept for the backward pass."""
    is_backward: bool | None = None
    """Whether the op belongs to a backward pass that was added to the model's own."""
    reasons: tuple[Reason, ...] = ()
    """What a report has found here. They are not stored."""

    @property
    def path(self) -> str:
        """Return the scope and name, joined for display."""
        name = self.name or self.op
        return "/".join((*self.scope, name)) if self.scope else name

    def add_output(
        self,
        dtype: str | None = None,
        shape: Shape = None,
        *,
        layout: str | None = None,
        name: str | None = None,
        port_name: str | None = None,
    ) -> Value:
        """Give the node one more output, on the next port."""
        value = Value(self, len(self.outputs), dtype, shape, layout, name, port_name)
        self.outputs.append(value)
        return value

    def producers(self) -> Iterator[Node]:
        """Yield the node behind each data edge and then each control edge, repeats included."""
        for value in self.inputs:
            if value is not None:
                yield value.producer
        yield from self.control_inputs

    def __repr__(self) -> str:
        return f"<Node {self.path} = {self.op}>"


@dataclass(frozen=True, slots=True)
class Measurement:
    """What one run of a node took."""

    microseconds: float
    output_bytes: int
    backward_microseconds: float = 0
    """How much of that time went to its backward pass."""
    kernel: str | None = None
    """The runtime's name for what ran it, where that is another op or a fusion of several."""


@dataclass(frozen=True, slots=True)
class Profile:
    """The run that a graph's measurements come from."""

    method: str = ""
    """`ops` for one op at a time, `trace`, or the name of the runtime that timed its kernels."""
    device: str = "CPU:0"
    steps: int = 1
    """How many runs the times are the mean or the median of."""
    calls: float = 1
    """How often one of those calls the model."""
    plain_microseconds: float | None = None
    """A whole run by the clock, with all that happens between the ops."""
    elsewhere: tuple[tuple[str, float], ...] = ()
    """Microseconds that belong to the total but to no node, by what they went to."""
    uncounted: tuple[tuple[str, float], ...] = ()
    """Likewise, those that do not belong to the total."""
    mismatch: str | None = None
    """How the run's sizes or dtypes differ from the graph's."""


class Reason(NamedTuple):
    """One finding of a report, with its place in that report's order."""

    rank: int
    kind: str
    text: str


class Answer(NamedTuple):
    """What the report that marked a graph comes to."""

    title: str
    sides: dict[str, str]
    """The name of each model, by the part that it plays."""
    verdict: str
    is_good: bool | None
    elsewhere: tuple[Reason, ...] = ()
    """The findings that have no node."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Binding:
    """Where one formal input of a body comes from."""

    operand: int | None = None
    """An index into the caller's inputs; `None` if the caller makes the value (a counter)."""
    feedback: int | None = None
    """For a loop variable, the result of the caller's `BODY` that is its next value."""
    sliced: bool = False
    """Whether each iteration sees one slice of the operand, not all of it."""


@dataclass(frozen=True, slots=True)
class Body:
    """One use of a sub-graph by a node, its caller.

    Several bodies may share one graph, and a graph may be a body of its own nodes (recursion).
    A body captures a value of an enclosing graph by simply reading it.
    """

    kind: BodyKind
    graph: Graph
    bindings: tuple[Binding, ...] = ()
    """One for each of `graph.inputs`."""
    label: str | None = None
    """The scope that the body opens as. `None` picks one; an empty label opens no scope."""


@dataclass(slots=True, eq=False, repr=False)
class Graph:
    """Nodes in the source's order, which need not be topological: graphs can have cycles."""

    name: str = ""
    nodes: list[Node] = field(default_factory=list)
    format: str = ""
    """The format of the reader that made it."""
    native: bool = False
    """Whether this is a TensorFlow graph, whose names, ops and attributes pass through."""
    dims: dict[str, int] = field(default_factory=dict)
    """The sizes that it was read with, by name."""
    is_redacted: bool = False
    """Whether attributes have lost their weights or their paths, as those in a log have."""
    profile: Profile | None = None
    overlay: dict[str, float | str] = field(default_factory=dict)
    """The user's own figures, by the name of a node or a scope. They are not stored."""
    answer: Answer | None = None
    """Of the diff or the comparison whose graph this is. It is not stored."""

    @property
    def inputs(self) -> list[Node]:
        """Return the input nodes in order."""
        return [node for node in self.nodes if node.kind is NodeKind.INPUT]

    @property
    def outputs(self) -> list[Node]:
        """Return the output nodes in order."""
        return [node for node in self.nodes if node.kind is NodeKind.OUTPUT]

    def graphs(self) -> list[Graph]:
        """Return this graph and then every body's graph below it, each once."""
        found, seen = [self], {self}
        for graph in found:
            for node in graph.nodes:
                for body in node.bodies:
                    if body.graph not in seen:
                        seen.add(body.graph)
                        found.append(body.graph)
        return found

    def walk(self) -> Iterator[Node]:
        """Yield every stored node once, those of bodies included."""
        for graph in self.graphs():
            yield from graph.nodes

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"

    @guarded
    def __str__(self) -> str:
        from exporter.ir.printing import format_graph

        return format_graph(self)
