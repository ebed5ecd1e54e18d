"""Each backend's way to run code without values and to tell which op made a tensor.

A module here is named after its backend and has a class `BackendTape`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from exporter.ir import Attr, Binding, BodyKind, Shape
from exporter.ir.tensors import Scalar, is_small

Spec = tuple[tuple[int | None, ...], str]
"""A shape and a dtype. Only TensorFlow takes a size that is unknown."""
_CLOCK = itertools.count()


@dataclass(slots=True, eq=False)
class Slot:
    """A tensor as it was at one moment. One that nothing made is a constant."""

    dtype: str | None
    shape: Shape
    values: tuple[Scalar, ...] | None = None
    origin: TapeEntry | None = None
    """The backend's op that made it."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One call of a layer that opens, or one body of a loop or branch."""

    layer: Any
    parent: Frame | None
    body: TracedBody | None = None

    def bodies(self) -> list[Frame]:
        """Return the frames of the bodies that this is or lies in, outermost first."""
        outer = self.parent.bodies() if self.parent else []
        return [*outer, self] if self.body else outer


@dataclass(slots=True, eq=False)
class TracedBody:
    """One run of a function that a loop or branch was given."""

    holder: TapeEntry
    kind: BodyKind
    label: str
    formals: list[tuple[str, Slot, Binding]]
    results: list[Slot] = field(default_factory=list)
    markers: list[Slot] = field(default_factory=list)
    """Tensors made just before and just after it, which tell its ops on the backend's tape."""

    def has_made(self, step: TapeEntry) -> bool:
        """Tell whether an op of the backend ran within this body."""
        start, end = (each.origin.time if each.origin else 0 for each in self.markers)
        return start < step.time < end


@dataclass(slots=True, eq=False)
class TapeEntry:
    """A call of a layer, of `keras.ops` or of the backend. Without an op, it only reads."""

    op: str
    operands: list[tuple[str, Slot]]
    outputs: list[Slot]
    attrs: dict[str, Attr] = field(default_factory=dict)
    layer: Any = None
    frame: Frame | None = None
    bodies: list[Frame] = field(default_factory=list)
    is_backends: bool = False
    keeps_sizes: bool = False
    """Whether traces have shown that its outputs' unknown axes are as long as the inputs'."""
    time: int = field(default_factory=_CLOCK.__next__)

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


def link(
    op: str,
    operands: Sequence[Slot],
    outputs: Sequence[Slot],
    attrs: Mapping[str, Attr] | None = None,
    labels: Sequence[str] = (),
) -> TapeEntry:
    """Note that an op of the backend made these outputs. Call it in the order in which they ran."""
    labelled = list(zip(labels or map(str, itertools.count()), operands, strict=False))
    step = TapeEntry(op, labelled, list(outputs), dict(attrs or {}), is_backends=True)
    for slot in outputs:
        slot.origin = step
    return step


def literal(array: Any) -> Slot:
    """Return the slot of a NumPy array."""
    has_values = is_small(array.shape) and array.dtype.kind in "biuf"
    values = tuple(array.ravel().tolist()) if has_values else None
    return Slot("string" if array.dtype.kind in "OSU" else array.dtype.name, array.shape, values)
