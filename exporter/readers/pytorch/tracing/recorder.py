"""Builds the graph of whatever runs while it is recording. It neither calls nor changes a model."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

import torch
from torch import nn

from exporter.errors import ExportError, InternalError
from exporter.ir import Category, Graph, GraphBuilder, Mark, Node, NodeKind, Value
from exporter.ir.work import MULTIPLYING
from exporter.readers.aten.boundary import add_outputs
from exporter.readers.pytorch.compat import VERSION, physical, without_function_modes
from exporter.readers.pytorch.probes.probe import Probe
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.tensors import literal, spell_type, type_of
from exporter.readers.pytorch.tracing.data_dependence import HOST_READS, TESTS, DataDependence
from exporter.readers.pytorch.tracing.dataflow import Dataflow
from exporter.readers.pytorch.tracing.failures import Failure, explain
from exporter.readers.pytorch.tracing.interception import CONTROL_FLOW_CODE, intercepting
from exporter.readers.pytorch.tracing.invocations import Invocation, tensors_in
from exporter.readers.pytorch.tracing.measured_costs import measure, registered_work
from exporter.readers.pytorch.tracing.modules import ModuleIndex
from exporter.readers.pytorch.tracing.pruning import drop_internal_checks, drop_unread
from exporter.readers.pytorch.tracing.scopes import CallStack, Place
from exporter.readers.pytorch.tracing.stored_tensors import PackedWeights, add_source
from exporter.readers.pytorch.tracing.structures import find, is_tensor
from exporter.readers.pytorch.tracing.untraced_ops import UntracedOps
from exporter.readers.pytorch.tracing.user_data import UserData
from exporter.reporting import Warn

_FROM_DATA = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "lift_fresh"})
_WEIGHTED = MULTIPLYING | {Category.EMBEDDING}
_MADE_BY_THE_CALL = (NodeKind.OP, NodeKind.CONSTANT)
_SETS_DATA = torch.Tensor.data.__set__


class Keeper(Protocol):
    """Hears of all that the call may change, before it does."""

    def keep(self, root: object) -> None:
        """Take note of a module or tensor that existed before the call."""

    def before_write(self, tensor: torch.Tensor) -> None:
        """Take note that a tensor's elements are about to change."""

    def before_draw(self) -> None:
        """Take note that an op is about to draw random numbers."""


class Recorder:
    """Records one call: `add_inputs`, then the call inside `recording`, then `finish`."""

    def __init__(
        self,
        name: str,
        model: nn.Module | None,
        keeper: Keeper | None = None,
        probes: Sequence[Probe] = (),
        simulator: Simulator | None = None,
    ) -> None:
        self._builder = GraphBuilder(name)
        self._keeper, self._probes = keeper, probes
        self._index = ModuleIndex(keeper.keep if keeper else None)
        self.stack = CallStack(model, self._index)
        self._flow = Dataflow(self._builder, probes)
        self._dependence = DataDependence()
        self._untraced = UntracedOps()
        self._packed = PackedWeights(self._builder)
        self._internal: set[Node] = set()
        self._initialisers: set[Node] = set()
        self._model, self._simulator, self._data = model, simulator, UserData()
        self._last_failed_op: Failure | None = None
        self._fault: Exception | None = None

    def add_inputs(self, arguments: Mapping[str, Any]) -> None:
        """Add an input for each tensor in the arguments, which are given by name."""
        with without_function_modes():
            self._data.add_arguments(arguments)
            for (*scope, name), tensor in find(arguments, is_tensor):
                value = self._builder.input(name, *type_of(tensor), tuple(scope))
                if tensor not in self._flow:
                    self._flow.bind_source(tensor, value)

    @contextmanager
    def recording(self) -> Iterator[Callable[[], None]]:
        """Record this thread's ops. Yields a function that stops this early."""
        self.stack.start(sys._getframe(2))
        try:
            with intercepting(self._handle) as stop:
                yield stop
        finally:
            self.stack.stop()

    def raise_own_fault(self) -> None:
        """Raise if the recording itself failed, whatever the model then made of that."""
        if isinstance(fault := self._fault, ExportError):
            raise fault
        if fault:
            raise InternalError(
                f"tbexport failed while recording the call on torch {VERSION} "
                f"({type(fault).__name__}: {fault}). The model is not at fault. Please report "
                "this; until it is fixed, pass the result of torch.export.export instead."
            ) from fault

    def add_unused_parameters(self, model: nn.Module) -> None:
        """Add the weights that the call did not read, so that the graph has all of the model's."""
        for parameter in nn.Module.parameters(model):
            is_gained = model is self._model and not self._index.is_models(parameter)
            if is_gained or parameter not in self._flow:
                self._read(parameter, self.stack.locate(None)).producer.attrs["unused"] = True

    def finish(self, result: Any, warn: Warn) -> Graph:
        """Add an output for each tensor in the call's result, and return the graph."""
        place, left_as = self.stack.locate(None), self._dependence.value_of
        results = [
            (path, left_as(item) or self._read(physical(item), place))
            for path, item in find(result, lambda each: is_tensor(each) or bool(left_as(each)))
        ]
        add_outputs(self._builder, results)
        graph = self._builder.graph
        for warning in (*self._dependence.warnings(graph), *self._untraced.warnings(graph)):
            warn(warning)
        return self._close(warn)

    def explain(self, error: Exception) -> Failure:
        """Return where an exception came from. Ask while still recording."""
        return explain(error, self._last_failed_op, self.stack)

    def finish_at(self, failure: Failure, warn: Warn) -> Graph:
        """Add a node for what failed, in place of outputs, and return the graph."""
        place, error = failure.place, failure.error
        if failure.call:
            node = self._add_node(failure.call, place)
        else:
            node = self._builder.node("raise", "", place.call.scope)
            known = [physical(each) for _, each in failure.tensors if physical(each) in self._flow]
            producers = (self._flow.read(each).producer for each in known)
            node.control_inputs = tuple(dict.fromkeys(producers))
            self._describe(node, place)
        node.mark = Mark.FAILED
        node.attrs["error"] = f"{type(error).__name__}: {error}"
        node.attrs["input_shapes"] = tuple(
            f"{name}: {spell_type(tensor)}" for name, tensor in failure.tensors
        )
        return self._close(warn)

    def _close(self, warn: Warn) -> Graph:
        for probe in self._probes:
            probe.finish(self._builder, warn)
        drop_unread(self._builder.graph, self._initialisers, lambda x: x.kind in _MADE_BY_THE_CALL)
        drop_internal_checks(self._builder.graph, self._internal, self._dependence.internal_tests())
        return self._builder.graph

    def _handle(
        self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], frame: FrameType
    ) -> Any:
        try:
            return self._run_and_record(function, args, kwargs, frame)
        except Exception as error:
            is_ops_own = self._last_failed_op and self._last_failed_op.error is error
            if not (is_ops_own or isinstance(error, RecursionError)):
                self._fault = self._fault or error
            raise

    def _run_and_record(
        self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], frame: FrameType
    ) -> Any:
        with without_function_modes():
            place = self.stack.locate(frame)
            if frame.f_code in CONTROL_FLOW_CODE:
                place = place._replace(is_internal=False)
            call = Invocation(function, args, kwargs)
            self._prepare(call, place)
        run = functools.partial(function, *args, **kwargs)
        for probe in self._probes:
            run = functools.partial(probe.run, call, run)
        try:
            result = run()
        except Exception as error:
            tensors = [each for each in call.operands(self._dependence) if is_tensor(each[1])]
            self._last_failed_op = Failure(error, place._replace(user=place.source), call, tensors)
            raise
        if place.is_muted:
            return result
        with without_function_modes():
            if call.op in HOST_READS:
                self._add_host_read(call, result, place)
            elif function == _SETS_DATA:
                self._flow.bind(call.tensors[0], self._read(call.tensors[1], place))
            else:
                count = len(nodes := self._builder.graph.nodes)
                result = self._record(call, result, place)
                if len(nodes) > count and "::" in call.op and not nodes[-1].work:
                    nodes[-1].work = registered_work(function, args, kwargs, result)
        return result

    def _prepare(self, call: Invocation, place: Place) -> None:
        """Do what must be done while the operands are as they were."""
        changing = call.may_write()
        if self._keeper:
            for tensor in call.tensors:
                if tensor not in self._flow:
                    self._keeper.keep(tensor)
            for tensor in changing:
                self._keeper.before_write(tensor)
            if call.may_draw():
                self._keeper.before_draw()
        for tensor in changing:
            if tensor not in self._flow and not place.is_muted:
                self._read(tensor, place)

    def _add_host_read(self, call: Invocation, result: Any, place: Place) -> None:
        if call.tensors:
            node = self._add_node(call, place)
            node.add_output(*(("bool", ()) if call.op in TESTS else type_of(call.tensors[0])))
            simulator = self._simulator
            is_guess = bool(simulator and not all(map(simulator.has_values, call.tensors)))
            self._dependence.add(node, result, place, is_guess and result is False)
            if not (isinstance(result, bool) or (place.is_internal and call.op == "item")):
                self._data.add(result)
            self._ran(node)

    def _record(self, call: Invocation, result: Any, place: Place) -> Any:
        """Add the node for an op that ran, if it did anything. Return what its caller gets."""
        made = tensors_in(result)
        if call.op in _FROM_DATA and made and self._is_literal(call):
            self._add_data(call, made[0], place)
            return result
        if not call.written:
            if "dropout" in call.op:
                result = _distinct(result, call)
                made = tensors_in(result)
            elif all(any(each is tensor for tensor in call.tensors) for each in made):
                return result
        node = self._add_node(call, place)
        if call.written:
            self._untraced.add_writer(node)
        for tensor in {id(each): each for each in (*made, *call.written)}.values():
            value = node.add_output(*type_of(tensor))
            if (part := call.changed_part(tensor)) is not None:
                self._flow.write(tensor, value, part)
            else:
                self._flow.bind(tensor, value)
            if not (tensor.is_cpu or tensor.is_meta):
                node.device = str(tensor.device)
        if node.category in _WEIGHTED:
            self._packed.add_operands(node, call.arguments)
            measure(node, call, result)
        self._ran(node)
        return result

    def _ran(self, node: Node) -> None:
        for probe in self._probes:
            probe.ran(node)

    def _is_literal(self, call: Invocation) -> bool:
        if call.op == "lift_fresh":
            return True
        return not any(call.operands(self._dependence))

    def _add_data(self, call: Invocation, tensor: torch.Tensor, place: Place) -> None:
        """Add a tensor that was made from Python's or NumPy's data."""
        scope = place.call.scope
        if sources := self._dependence.sources(tensor, place.call):
            value = self._builder.node("from_numpy", "", scope, sources).add_output(
                *type_of(tensor)
            )
        else:
            value = self._builder.constant(
                "", self._data.literal(literal(tensor), call, place), scope
            )
        self._describe(value.producer, place)
        self._flow.bind(tensor, value)

    def _add_node(self, call: Invocation, place: Place) -> Node:
        operands = list(call.operands(self._dependence))
        inputs: list[Value] = []
        # In `x[i] += y`, the value that is assigned already is the write that `x` has missed.
        is_assignment = call.op == "setitem"
        for _, item in reversed(operands) if is_assignment else operands:
            besides = inputs if is_assignment else ()
            inputs.append(item if isinstance(item, Value) else self._read(item, place, besides))
        if is_assignment:
            inputs.reverse()
        node = self._builder.node(
            call.op, "", place.call.scope, inputs, category=call.operator.category
        )
        node.input_names = tuple([name for name, _ in operands])
        node.attrs = call.attrs()
        self._data.hide_settings(node, call, place)
        self._describe(node, place)
        return node

    def _describe(self, node: Node, place: Place) -> None:
        node.source, node.step = place.source, place.step
        if place.call.class_name:
            node.attrs["module"] = place.call.class_name
        if node.scope and node.scope == place.call.scope:
            node.scope_classes = place.call.scope_classes
        if place.is_internal:
            self._internal.add(node)

    def _read(self, tensor: torch.Tensor, place: Place, besides: Collection[Value] = ()) -> Value:
        if isinstance(tensor, nn.Parameter) and self._is_new_weight(tensor):
            value = add_source(self._builder, self._index, tensor, place)
            self._flow.bind(tensor, value)
        elif tensor not in self._flow:
            is_unknown = not self._index.kept(tensor)
            # A copy of a module that the call makes has parameters too, but they are ops' results.
            if self._index.is_models(tensor) or not self._flow.bind_alias(tensor):
                value = add_source(self._builder, self._index, tensor, place)
                self._flow.bind_source(tensor, value)
                if is_unknown:
                    self._untraced.add_unknown_tensor(value.producer, tensor, place)
        return self._flow.read(tensor, besides)

    def _is_new_weight(self, weight: nn.Parameter) -> bool:
        """Tell a parameter that the model has gained in this call, and forget how it was made."""
        if self._model is None or self._index.is_models(weight):
            return False
        if not self._index.add_if_gained(self._model, weight):
            return False
        if weight in self._flow or self._flow.bind_alias(weight):
            self._initialisers.add(self._flow.read(weight).producer)
        return True


def _distinct(result: Any, call: Invocation) -> Any:
    """Tell an idle dropout's result from its operand, whose other readers must not follow it.

    Where autograd is watching, an alias could change the order in which gradients add up.
    """
    if type(result) is not torch.Tensor or result is not call.tensors[0]:
        return result
    return result if result.requires_grad and torch.is_grad_enabled() else result.detach()
