"""Adds the backward pass, read from the graph that autograd builds during the call.

That pass is not run here, so `.grad` stays as it is, no hook fires, and the meta device will do.
"""

from __future__ import annotations

import bisect
import weakref
from collections import defaultdict
from collections.abc import Callable, MutableMapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from exporter.errors import ExportWarning
from exporter.ir import Category, GraphBuilder, Mark, Node, NodeKind, Scope, Value
from exporter.ir.text import name_some
from exporter.readers.aten.boundary import apart
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes.backward_macs import Derivative, backward_work
from exporter.readers.pytorch.probes.broken import Writes, withheld
from exporter.readers.pytorch.probes.gradient_types import GradientTypes
from exporter.readers.pytorch.probes.losses import find_losses
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.probes.saved import SavedValues
from exporter.readers.pytorch.probes.saved_bytes import SavedBytes
from exporter.readers.pytorch.tracing.invocations import Invocation
from exporter.reporting import Warn

_Function = Any
"""A node of autograd's graph. Each has a sequence number, which counts up as they are made."""

_Edge = tuple[_Function, int]
"""Where the gradient of one tensor goes: a function, and one of its ports."""


class _Op(NamedTuple):
    node: Node
    made: int
    """How many functions autograd had made when the op ended."""
    hidden_since: int | None
    """Inside a custom function, where autograd is blind, how many at the last op outside."""


class Gradients(Probe):
    """Mirrors the forward scopes under `gradients`, and marks the weights that get none."""

    def __init__(self, is_shown: bool = True, may_ask: bool = False) -> None:
        self._may_ask = may_ask
        """Whether a custom function's backward may be called, to learn what it gives."""
        self._writes, self._written = Writes(), list[torch.Tensor]()
        self._is_shown = is_shown
        """If not, the graph only learns how much each op saves."""
        self._saved, self._saved_bytes = SavedValues(), SavedBytes()
        self._ops: list[_Op] = []
        self._types = GradientTypes()
        self._outside = compat.autograd_sequence_number()
        self._tensors: MutableMapping[Value, torch.Tensor] = weakref.WeakValueDictionary()

    def run(self, call: Invocation, op: Callable[[], Any]) -> Any:
        """Run an op, and note what it writes to."""
        self._written = call.written
        return op()

    def holds(self, tensor: torch.Tensor, value: Value) -> None:
        """Note the tensor itself: a custom function's result joins autograd's graph later."""
        self._saved.add(tensor, value)
        self._saved_bytes.add(tensor, value.producer)
        self._types.add(tensor)
        self._tensors.setdefault(value, tensor)

    def ran(self, node: Node) -> None:
        """Note which of autograd's functions are this op's."""
        count = compat.autograd_sequence_number()
        is_hidden = not compat.is_forward_grad_enabled()  # Only a custom function turns this off.
        if not is_hidden:
            self._outside = count
        self._writes.add(self._written, node, count)
        self._written = []
        self._ops.append(_Op(node, count, self._outside if is_hidden else None))

    def finish(self, builder: GraphBuilder, warn: Warn) -> None:
        """Add the gradients of the loss, or else of all outputs."""
        graph = builder.graph
        if any(node.mark is Mark.FAILED for node in graph.nodes):
            return
        root = apart(("gradients",), {(*node.scope, node.name)[0] for node in graph.nodes})
        leaves = {
            self._edge(value): value.producer
            for value, tensor in reversed(list(self._tensors.items()))
            if tensor.is_leaf
        }
        losses = find_losses(graph, lambda node: bool(self._edge(node.inputs[0])))
        forward = len(graph.nodes)
        arriving = _Arriving(builder, self._types)
        for output in losses or graph.outputs:
            if edge := self._edge(output.inputs[0]):
                scope = root + output.scope
                seed = builder.node("OutputGrad", output.name, scope, output.inputs)
                seed.category = Category.SHAPE
                arriving.add(edge, seed)
        functions = consumers_first(roots := arriving.functions())
        if self._is_shown and (broken := self._writes.breaking(functions)):
            warn(ExportWarning(f"{broken} Its node is marked {Mark.FAILED.value!r}."))
        for function in functions:
            self._add_function(builder, function, leaves.get((function, 0)), root, arriving)
        for node in graph.nodes[forward:]:
            node.is_backward = True
        results = (self._tensors.get(x) for node in graph.outputs for x in node.inputs if x)
        self._saved_bytes.finish(graph, (each for each in results if each is not None))
        if not functions:
            warn(ExportWarning(_NOTHING_TO_DIFFERENTIATE))
        if self._is_shown:
            self._types.warn_of_unknowns(warn)
            self._mark_starved(graph.nodes, roots, functions, losses, warn)
        else:
            del graph.nodes[forward:]

    def _edge(self, value: Value | None) -> _Edge | None:
        tensor = self._tensors.get(value) if value else None
        if tensor is None or not tensor.requires_grad or tensor.is_inference():
            return None
        edge = get_gradient_edge(tensor)
        self._types.add(tensor)
        return edge.node, edge.output_nr

    def _add_function(
        self,
        builder: GraphBuilder,
        function: _Function,
        leaf: Node | None,
        root: Scope,
        arriving: _Arriving,
    ) -> None:
        # A custom function is made before its first op, and any other during its op.
        position = bisect.bisect(
            self._ops, compat.sequence_number(function), key=lambda each: each.made
        )
        forward = leaf or (self._ops[position].node if position < len(self._ops) else None)
        scope = root + (forward.scope if forward else ())
        saved = dict(compat.saved_by(function))
        self._saved_bytes.add_saved(saved.values(), forward)
        inputs = arriving.take(function, scope) | self._saved.read_by(function, saved, forward)
        op = function.name().rpartition("::")[2]
        node = builder.node(op, leaf.name if leaf else "", scope, inputs.values())
        node.input_names = tuple(inputs)
        if forward:
            node.source, node.step = forward.source, forward.step
        if not function.next_functions:
            node.add_output(*self._types.at(function, 0))
        for edge in function.next_functions:
            if edge[0] is not None:
                arriving.add(edge, node)
        shapes = (each.shape for each in node.outputs)
        wanted = [edge[0] is not None and next(shapes) for edge in function.next_functions]
        gradient = inputs["grad"].shape if "grad" in inputs else None
        node.work = backward_work(op, Derivative(gradient, wanted, saved, forward))

    def _reached(self, roots: list[_Function], functions: list[_Function]) -> set[_Function]:
        """Leave out the functions to which only a `None` from a custom backward leads."""
        reached = set(roots)
        for function in filter(reached.__contains__, functions):
            nones = chain(self._withheld(function), repeat(False))
            reached.update(
                x for x, is_none in zip(_next(function), nones, strict=False) if not is_none
            )
        return reached

    def _withheld(self, function: _Function) -> list[bool]:
        return withheld(function) if self._may_ask else []

    def _mark_starved(
        self,
        nodes: list[Node],
        roots: list[_Function],
        functions: list[_Function],
        losses: list[Node],
        warn: Warn,
    ) -> None:
        reached, linked = self._reached(roots, functions), set(functions)
        unsure = self._read_unseen(functions)
        starved = [
            node
            for node in nodes
            if node.kind is NodeKind.PARAMETER
            if (edge := self._edge(node.outputs[0])) and edge[0] not in reached
            if edge[0] in linked or node not in unsure
        ]
        for node in starved:
            node.mark = Mark.NO_GRADIENT
        if starved:
            origin = f" from {name_some([node.path for node in losses])}" if losses else ""
            message = (
                f"No gradient reaches {name_some([node.path for node in starved])}{origin}. "
                f"Each is marked {Mark.NO_GRADIENT.value!r}. "
                "Look for an unused layer, detach(), no_grad, or a custom backward that gives None."
            )
            warn(ExportWarning(message))

    def _read_unseen(self, functions: list[_Function]) -> set[Node]:
        """Return what is read inside a custom function, which may run a backward pass of its own.

        Reentrant checkpointing does.
        """
        custom = [
            compat.sequence_number(each)
            for each in functions
            if isinstance(each, BackwardCFunction)
        ]
        custom.sort()
        return {
            producer
            for node, made, since in self._ops
            if since is not None
            and bisect.bisect_left(custom, since) < bisect.bisect_left(custom, made)
            for producer in node.producers()
        }


_NOTHING_TO_DIFFERENTIATE = (
    "No output of the model requires a gradient, so there is no backward pass to show. "
    "Look for frozen weights, detach() or no_grad."
)


class _Arriving:
    """The gradients that have been made for each port of each function."""

    def __init__(self, builder: GraphBuilder, types: GradientTypes) -> None:
        self._builder, self._types = builder, types
        self._values: dict[_Function, dict[int, list[Value]]] = defaultdict(dict)

    def functions(self) -> list[_Function]:
        return list(self._values)

    def add(self, edge: _Edge, producer: Node) -> None:
        function, port = edge
        self._values[function].setdefault(port, []).append(
            producer.add_output(*self._types.at(*edge))
        )

    def take(self, function: _Function, scope: Scope) -> dict[str, Value]:
        """Return a function's gradients by name. Those of a tensor with several readers add up."""
        found = {}
        for port, (value, *others) in sorted(self._values.pop(function).items()):
            if others:
                total = self._builder.node("AddGrads", "", scope, [value, *others])
                value = total.add_output(value.dtype, value.shape)
            found[f"grad_{port}" if port else "grad"] = value
        return found


def consumers_first(roots: list[_Function]) -> list[_Function]:
    """Return the functions behind the roots, each after all that send it a gradient."""
    waiting = dict.fromkeys(roots, 0)
    found = list(roots)
    for function in found:  # The list grows as we go.
        for after in _next(function):
            if after not in waiting:
                found.append(after)
            waiting[after] = waiting.get(after, 0) + 1
    ready, ordered = [each for each in roots if not waiting[each]], []
    while ready:
        ordered.append(ready.pop())
        for after in _next(ordered[-1]):
            waiting[after] -= 1
            if not waiting[after]:
                ready.append(after)
    return ordered


def _next(function: _Function) -> list[_Function]:
    return [each for each, _ in function.next_functions if each is not None]
