"""One use of an operator, as the rules see it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, helper

from exporter.readers.onnx.facts import UNKNOWN, Fact


@dataclass(frozen=True, slots=True)
class Op:
    """An operator, its settings and what is known of its operands."""

    domain: str
    type: str
    version: int
    """The version of its domain that the model imports."""
    attributes: Mapping[str, AttributeProto]
    operands: Sequence[Fact | None]
    """`None` holds the place of an omitted one."""
    outputs: Sequence[bool]
    """For each output, whether the model asks for it."""

    def has(self, index: int) -> bool:
        """Tell whether an optional operand is given."""
        return index < len(self.operands) and self.operands[index] is not None

    def operand(self, index: int) -> Fact:
        """Return what is known of an operand."""
        return (self.operands[index] if self.has(index) else None) or UNKNOWN

    def setting(self, name: str, default: Any = None) -> Any:
        """Return an attribute's value."""
        proto = self.attributes.get(name)
        return default if proto is None else helper.get_attribute_value(proto)

    def listed(self, index: int, name: str = "") -> tuple[Any, ...] | None:
        """Return the elements of a list operand, which old opsets take as the attribute `name`.

        Where only the length is known, the elements are `None`.
        """
        if name in self.attributes:
            return tuple(self.setting(name))
        operand = self.operand(index)
        match operand.values, operand.shape:
            case None, (int(length),) if length <= 64:
                return (None,) * length
        return operand.values
