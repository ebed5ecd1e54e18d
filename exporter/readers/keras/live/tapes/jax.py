"""JAX's tape is a jaxpr. We return every tracer that has a slot, to learn its variable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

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

        def slot_of(variable: Any) -> Slot:
            if isinstance(variable, Literal):
                return literal(np.asarray(variable.val))
            return slots.setdefault(variable, _described(variable.aval))

        for equation in jaxpr.eqns:
            op = str(equation.params.get("name") or equation.primitive.name)
            link(op, [*map(slot_of, equation.invars)], [*map(slot_of, equation.outvars)])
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


def _described(array: Any) -> Slot:
    return Slot(str(array.dtype), tuple(array.shape))
