"""Mutable arrays. Whatever writes to one gets a further output: the array as it is afterwards."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from exporter.ir import Binding, BodyKind
from exporter.readers.jax.bodies import Nested, opened
from exporter.readers.jax.compat import written_operand

_WRITES = ("WriteEffect", "AccumEffect")
_LOOPS = ("scan", "while")


def written(equation: Any) -> list[Any]:
    """Return the operands that an equation changes, itself or in its bodies."""
    changed = {
        id(written_operand(each, equation))
        for each in equation.effects
        if type(each).__name__ in _WRITES
    }
    return list(dict.fromkeys(each for each in equation.invars if id(each) in changed))


def with_writes(body: Nested, equation: Any) -> Nested:
    """Return a body that also gives back what is written. A loop carries that round."""
    changed = written(equation)
    if not changed:
        return body
    ports = {id(each): port for port, each in enumerate(changed, len(equation.outvars))}
    formals: dict[int, Any] = {}
    bindings: list[Binding] = []
    for formal, binding in zip(opened(body.jaxpr).invars, body.bindings, strict=True):
        port = ports.get(id(equation.invars[binding.operand or 0]))
        if port is not None:
            formals[port] = formal
        is_carried = port is not None and equation.primitive.name in _LOOPS and not binding.sliced
        bindings.append(replace(binding, feedback=port) if is_carried else binding)
    results = () if body.kind is BodyKind.CONDITION else sorted(formals)
    return replace(body, bindings=bindings, written=tuple(formals[port] for port in results))
