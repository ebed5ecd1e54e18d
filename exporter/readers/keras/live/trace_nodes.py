"""From the trace of a layer to nodes in its scope."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from exporter.ir import Body, GraphBuilder, Scope, Tensor, Value
from exporter.readers.keras.assembly import Assembly, Weight
from exporter.readers.keras.compat import keras_of
from exporter.readers.keras.live.layers import add_call, variables
from exporter.readers.keras.live.tapes import Frame, Slot, TapeEntry
from exporter.readers.keras.live.tracing import Trace
from exporter.readers.keras.ops import operation_key
from exporter.readers.keras.settings import snake_case


def add_trace(
    assembly: Assembly, trace: Trace, inputs: Mapping[int, Value], scope: Scope
) -> list[tuple[str, Value]]:
    """Add a trace, given the value of each `KerasTensor` by id, and return its results."""
    return _Opener(assembly, trace, inputs).add(scope)


class _Opener:
    def __init__(self, assembly: Assembly, trace: Trace, inputs: Mapping[int, Value]) -> None:
        self._assembly, self._trace = assembly, trace
        self._values = {slot: inputs[key] for slot, key in trace.inputs.items()}
        self._constants: dict[tuple[Slot, GraphBuilder], Value] = {}
        self._scopes: dict[Frame | None, Scope] = {}
        self._holders: dict[TapeEntry, Scope] = {}
        self._bodies: dict[Frame, GraphBuilder] = {}
        self._homes: dict[int, tuple[Weight, Scope]] = {}

    def add(self, scope: Scope) -> list[tuple[str, Value]]:
        root = self._trace.root
        self._settle(root, scope)
        for step in self._trace.steps:
            if step.op:
                self._add_step(step)
        self._enter(root)
        results = [(label, self._value(slot, scope)) for label, slot in self._trace.outputs]
        for key, home in self._homes.items():
            self._assembly.weight(key, *home)
        return results

    def _add_step(self, step: TapeEntry) -> None:
        bodies = tuple(map(self._finish_body, step.bodies))
        where = self._enter(step.frame or self._trace.root)
        operands = [(label, self._value(slot, where)) for label, slot in step.operands]
        if bodies:
            path = self._holders[step]
            node = self._assembly.call(step.op, path, operands, step.attrs, {})
            node.bodies = bodies
        elif step.layer is None:
            key = operation_key(step.op)
            node = self._assembly.call(step.op, (*where, ""), operands, step.attrs, {}, key)
            if not step.is_backends:
                self._assembly.callees[node] = step.op, [label for label, _ in operands]
        else:
            path = self._place(step.layer, where)
            node = add_call(self._assembly, step.layer, path, operands, step.attrs)
        for slot in step.outputs:
            self._values.setdefault(slot, node.add_output(slot.dtype, slot.shape))
        if step.keeps_sizes:
            self._assembly.keeping_sizes.append(node)
        if step.is_backends:
            self._assembly.table.from_backend(node, keras_of(self._trace.root.layer).backend)

    def _finish_body(self, frame: Frame) -> Body:
        assert frame.body
        scope, builder = self._enter(frame), self._bodies[frame]
        for index, slot in enumerate(frame.body.results):
            builder.output(f"result_{index}", self._value(slot, scope))
        bindings = tuple(binding for _, _, binding in frame.body.formals)
        return Body(frame.body.kind, builder.graph, bindings, frame.body.label)

    def _enter(self, frame: Frame) -> Scope:
        """Send the next nodes to the graph that a frame is in, and return the frame's scope."""
        scope = self._scope(frame)
        if bodies := frame.bodies():
            self._assembly.enter(self._bodies[bodies[-1]], self._scopes[bodies[-1]])
        else:
            self._assembly.enter(self._assembly.builder, ())
        return scope

    def _scope(self, frame: Frame | None) -> Scope:
        if frame in self._scopes:
            return self._scopes[frame]
        assert frame
        outer = self._scope(frame.parent)
        if not (body := frame.body):
            return self._settle(frame, self._place(frame.layer, outer))
        if body.holder not in self._holders:
            name = snake_case(body.holder.op)
            self._holders[body.holder] = self._assembly.place(outer, name, body.holder.op, name)
        builder = self._bodies[frame] = GraphBuilder(body.label)
        for name, slot, _ in body.formals:
            self._values[slot] = builder.input(name, slot.dtype, slot.shape)
        self._scopes[frame] = (*self._holders[body.holder], *filter(None, [body.label]))
        return self._scopes[frame]

    def _settle(self, frame: Frame, scope: Scope) -> Scope:
        """Give a layer's call its scope, which becomes that of its weights that have none yet."""
        self._scopes[frame] = scope
        for path, variable, weight in variables(frame.layer):
            self._homes[id(variable)] = weight, (*scope, *path)
        return scope

    def _place(self, layer: Any, outer: Scope) -> Scope:
        return self._assembly.place(outer, layer.name, type(layer).__name__, id(layer))

    def _value(self, slot: Slot, where: Scope) -> Value:
        if slot in self._trace.variables:
            variable = self._trace.variables[slot]
            shape: Any = slot.shape
            state = Weight(variable.name, shape, slot.dtype, is_buffer=True)
            home = self._homes.get(id(variable), (state, where))
            return self._assembly.weight(id(variable), *home)
        if slot in self._values:
            return self._values[slot]
        if (key := (slot, self._assembly.body)) not in self._constants:
            literal = Tensor(slot.dtype, slot.shape, slot.values)
            self._constants[key] = self._assembly.constant(literal, where)
        return self._constants[key]
