"""The values that a node's attributes can hold. All are immutable and free of frameworks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from exporter.ir.tensors import Scalar, Shape, Tensor


@dataclass(frozen=True, slots=True)
class DTypeAttr:
    """An attribute that is a dtype, such as the target of a cast."""

    dtype: str


@dataclass(frozen=True, slots=True)
class ShapeAttr:
    """An attribute that is a shape."""

    shape: Shape


@dataclass(frozen=True, slots=True)
class FunctionAttr:
    """An attribute that names a function."""

    name: str


Attr: TypeAlias = "Scalar | Tensor | DTypeAttr | ShapeAttr | FunctionAttr | tuple[Attr, ...] | None"
