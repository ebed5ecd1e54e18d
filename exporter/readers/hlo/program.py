"""What both parsers make of their text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from exporter.ir import Attr, Tensor

Type: TypeAlias = "Tensor | tuple[Type, ...]"

UNKNOWN = Tensor(None, None)


@dataclass(slots=True)
class Variable:
    """An argument or a result, by the name with which instructions read it."""

    name: str
    type: Type = UNKNOWN
    label: str = ""
    """What the user's program calls an argument, as in `params['dense']['kernel']`."""
    is_closed_over: bool = False


@dataclass(slots=True)
class Instruction:
    """One op."""

    op: str
    operands: list[str] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)
    attrs: dict[str, Attr] = field(default_factory=dict)
    name: str = ""
    path: str = ""
    """The name that the framework gave it, with its scopes: `jit(f)/Dense_0/dot_general`."""
    source: str | None = None
    regions: list[Region | str] = field(default_factory=list)
    """Each is written out, or is the name of a function. A loop's condition comes first."""
    after: list[str] = field(default_factory=list)
    """The instructions that must have run before."""
    successors: list[tuple[str, list[str]]] = field(default_factory=list)
    """For a jump, each block that it may go to, with the values that it passes."""
    is_splat: bool = False
    """Whether it is a constant that is written as one number for all its elements."""


@dataclass(slots=True)
class Block:
    """Instructions that run one after the other."""

    label: str = ""
    arguments: list[Variable] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    results: list[str] | None = None
    """What it returns, unless it jumps to another block."""


@dataclass(slots=True, eq=False)
class Region:
    """A function, a computation, or the body of an op. Only MLIR can have several blocks."""

    blocks: list[Block]
    result_labels: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Module:
    """A whole file."""

    name: str = ""
    functions: dict[str, Region] = field(default_factory=dict)
    entry: str = ""


def leaves(type: Type) -> Iterator[Tensor]:
    """Yield the tensors in a type, through any tuples."""
    if isinstance(type, Tensor):
        yield type
    else:
        for each in type:
            yield from leaves(each)
