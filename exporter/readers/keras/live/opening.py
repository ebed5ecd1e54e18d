"""From the trace of a layer to nodes in its scope."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from exporter.ir import Scope, Tensor, Value
from exporter.readers.keras.assembly import Assembly, Weight
from exporter.readers.keras.live.layers import add_call, variables
from exporter.readers.keras.live.tapes import Frame, Slot
from exporter.readers.keras.live.tracing import Trace


def add_trace(
    assembly: Assembly, trace: Trace, inputs: Mapping[int, Value], scope: Scope
) -> list[tuple[str, Value]]:
    """Add a trace, given the value of each `KerasTensor` by id, and return its results."""
    values = {slot: inputs[key] for slot, key in trace.inputs.items()}
    scopes: dict[Frame | None, Scope] = {trace.root: scope}
    homes = {id(x): (weight, (*scope, *path)) for path, x, weight in variables(trace.root.layer)}

    def scope_of(frame: Frame | None) -> Scope:
        if frame not in scopes:
            assert frame
            scopes[frame] = place(frame.layer, scope_of(frame.parent))
        return scopes[frame]

    def place(layer: Any, outer: Scope) -> Scope:
        return assembly.place(outer, layer.name, type(layer).__name__, id(layer))

    def value_of(slot: Slot, where: Scope) -> Value:
        if slot in trace.variables:
            variable = trace.variables[slot]
            state = Weight(variable.name, tuple(variable.shape), variable.dtype, is_buffer=True)
            return assembly.weight(id(variable), *homes.get(id(variable), (state, where)))
        if slot not in values:
            literal = Tensor(slot.dtype, slot.shape, slot.values)
            values[slot] = assembly.builder.constant("", literal, where)
        return values[slot]

    for step in trace.steps:
        if not step.op:
            continue
        where = scope_of(step.frame)
        operands = [(label, value_of(slot, where)) for label, slot in step.operands]
        if step.layer is None:
            node = assembly.call(step.op, (*where, ""), operands, step.attrs, {})
        else:
            node = add_call(assembly, step.layer, place(step.layer, where), operands, step.attrs)
        for slot in step.outputs:
            values.setdefault(slot, node.add_output(slot.dtype, slot.shape))
    results = [(label, value_of(slot, scope)) for label, slot in trace.outputs]
    for key, home in homes.items():
        assembly.weight(key, *home)
    return results
