"""Each backend's way to run code without values and to tell which op made a tensor.

A module here is named after its backend and has a class `BackendTape`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from exporter.ir import Attr, Shape
from exporter.ir.tensors import Scalar, is_small

Spec = tuple[tuple[int, ...], str]
"""A shape and a dtype."""


@dataclass(slots=True, eq=False)
class Slot:
    """A tensor as it was at one moment. One that nothing made is a constant."""

    dtype: str | None
    shape: Shape
    values: tuple[Scalar, ...] | None = None
    origin: Step | None = None
    """The backend's op that made it."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One call of a layer that opens."""

    layer: Any
    parent: Frame | None


@dataclass(slots=True, eq=False)
class Step:
    """A call of a layer, of `keras.ops` or of the backend. Without an op, it only reads."""

    op: str
    operands: list[tuple[str, Slot]]
    outputs: list[Slot]
    attrs: dict[str, Attr] = field(default_factory=dict)
    layer: Any = None
    frame: Frame | None = None

    def slots(self) -> list[Slot]:
        """Return the operands and then the outputs."""
        return [slot for _, slot in self.operands] + self.outputs


class Tape(Protocol):
    """One run on one backend."""

    def run(self, function: Callable[[list[Any]], None], specs: Sequence[Spec]) -> None:
        """Call a function with a tensor for each spec. Afterwards, slots have their origins."""

    def slot(self, tensor: Any) -> Slot:
        """Return the slot of a tensor, or of a NumPy array."""

    def copy(self, tensor: Any) -> Any:
        """Return a tensor like this one, with a slot of its own."""

    def is_outermost(self) -> bool:
        """Tell whether we are outside every body that the backend traces on its own."""


def link(op: str, operands: Sequence[Slot], outputs: Sequence[Slot]) -> None:
    """Note that an op of the backend made these outputs."""
    step = Step(op, [(str(place), slot) for place, slot in enumerate(operands)], list(outputs))
    for slot in outputs:
        slot.origin = step


def literal(array: Any) -> Slot:
    """Return the slot of a NumPy array."""
    has_values = is_small(array.shape) and array.dtype.kind in "biuf"
    values = tuple(array.ravel().tolist()) if has_values else None
    return Slot("string" if array.dtype.kind in "OSU" else array.dtype.name, array.shape, values)
