"""JAX's tape is a jaxpr. We return every tracer that has a slot, to learn its variable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from exporter.ir import Attr, BodyKind
from exporter.readers.jax.bodies import called_name, is_small_call, nested, opened
from exporter.readers.jax.ops import PRIMITIVE
from exporter.readers.jax.primitives import settings
from exporter.readers.keras.compat import Keras, jax_trace_state
from exporter.readers.keras.live.tapes import Slot, Spec, link, literal


class BackendTape:
    """See `Tape`."""

    def __init__(self, keras: Keras) -> None:
        self._slots: dict[int, tuple[Any, Slot]] = {}
        self._outermost: Any = None

    def run(self, function: Callable[[list[Any]], None], specs: Sequence[Spec]) -> None:
        """Make the function's jaxpr."""

        def traced(*tensors: Any) -> list[Any]:
            self._outermost = jax_trace_state()
            function(list(tensors))
            return [tensor for tensor, _ in self._slots.values()]

        jaxpr = jax.make_jaxpr(traced)(*(jax.ShapeDtypeStruct(*spec) for spec in specs)).jaxpr
        slots: dict[Any, Slot] = {}
        copies = []
        for variable, (_, slot) in zip(jaxpr.outvars, self._slots.values(), strict=True):
            if not isinstance(variable, Literal) and slots.setdefault(variable, slot) is not slot:
                copies.append(link("copy", [slots[variable]], [slot]))

        _Linker(slots).link_all(jaxpr.eqns)
        for step in copies:  # Each is as old as what it copies.
            source = step.operands[0][1].origin
            step.time = source.time if source else step.time

    def slot(self, tensor: Any) -> Slot:
        """Return a tensor's slot."""
        if isinstance(tensor, np.ndarray):
            return literal(tensor)
        return self._slots.setdefault(id(tensor), (tensor, _described(tensor)))[1]

    def copy(self, tensor: Any) -> Any:
        """Return a `copy` of a tensor."""
        return jax.numpy.copy(tensor)

    def is_outermost(self) -> bool:
        """Tell whether equations go to our jaxpr, not to that of a body or a transform."""
        return bool(jax_trace_state() == self._outermost)


class _Linker:
    """Links the slots of a jaxpr's variables."""

    def __init__(self, slots: dict[Any, Slot]) -> None:
        self._slots = slots

    def slot_of(self, variable: Any) -> Slot:
        if isinstance(variable, Literal):
            return literal(np.asarray(variable.val))
        return self._slots.setdefault(variable, _described(variable.aval))

    def link_all(self, equations: Sequence[Any]) -> None:
        for equation in equations:
            operands, name = [*map(self.slot_of, equation.invars)], equation.primitive.name
            attrs: dict[str, Attr]
            bodies = nested(equation)
            if is_small_call(equation):
                name, attrs = called_name(equation), {PRIMITIVE: name}
            elif bodies and bodies[0].kind is BodyKind.CALL:
                self.link_call(opened(bodies[0].jaxpr), operands, equation.outvars)
                continue
            else:
                attrs = settings(equation)
            link(name, operands, [*map(self.slot_of, equation.outvars)], attrs)

    def link_call(self, body: Any, operands: list[Slot], results: Sequence[Any]) -> None:
        """Link the equations of a function that may multiply. Calls share its variables."""
        made = {each: _described(each.aval) for x in body.eqns for each in x.outvars}
        copies = []
        for inner, outer in zip(body.outvars, results, strict=True):
            if not isinstance(inner, Literal) and inner in made and body.outvars.count(inner) == 1:
                made[inner] = self.slot_of(outer)
            else:
                copies.append((inner, self.slot_of(outer)))
        self._slots.update(made | dict(zip(body.invars, operands, strict=True)))
        self.link_all(body.eqns)
        for inner, result in copies:
            link("copy", [self.slot_of(inner)], [result])


def _described(array: Any) -> Slot:
    return Slot(str(array.dtype), tuple(array.shape))
