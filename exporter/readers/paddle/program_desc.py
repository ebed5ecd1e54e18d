"""Decodes a legacy program: its attributes, and the variable that each name stands for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from exporter import limits
from exporter.errors import MalformedError
from exporter.ir import Attr, DTypeAttr, Tensor
from exporter.ir.tensors import shape_of
from exporter.readers.toolkit.schemas import message_class
from exporter.readers.toolkit.wire import Buffer, parse_without_weights

_DTYPES = {
    **dict(enumerate(("bool", "int16", "int32", "int64", "float16", "float32", "float64"))),
    **dict(enumerate(("size_t", "uint8", "int8", "bfloat16", "complex64", "complex128"), 19)),
    32: "float8_e4m3fn",
    33: "float8_e5m2",
    36: "uint16",
    37: "uint32",
    38: "uint64",
}
_TENSOR_ARRAY = 13
_HANDLES = {11: "step_scopes", 12: "rank_table", _TENSOR_ARRAY: "tensor_array", 15: "reader"}

_FIELDS = """int32 float32 text int32s float32s texts flag flags block int64 blocks int64s float64s
    variable variables float64 scalar scalars"""
_ATTR_FIELDS = dict(enumerate(_FIELDS.split()))
_SCALAR_FIELDS = {1: "flag", 2: "int64", 3: "float64"}

# Paddle sorts slots by name. These come first, in this order, so that the data is on port 0.
_LEADING_INPUTS = "Condition Cond Input X Ids Logits Param Y Filter W Scale Bias Grad"
_LEADING_OUTPUTS = "Out Output Y Loss ParamOut"
_INPUT_RANKS = {slot: rank for rank, slot in enumerate(_LEADING_INPUTS.split())}
_OUTPUT_RANKS = {slot: rank for rank, slot in enumerate(_LEADING_OUTPUTS.split())}

_NO_VARIABLE = "@EMPTY@"
_FIRST_WITH_SCALARS = 2_005_000
"""Before this version, a tensor without dimensions is one whose shape was never inferred."""


@dataclass(slots=True, eq=False)
class Variable:
    """A place that ops read and overwrite. Two blocks may each have one of the same name."""

    name: str
    tensor: Tensor = field(default_factory=lambda: Tensor(None, None))
    block: int = 0
    persistable: bool = False
    is_parameter: bool = False
    stop_gradient: bool = False
    is_array: bool = False
    has_gradient_reader: bool = False
    """Whether a block of gradients reads it, which it may although the variable is another's."""


Slots = list[tuple[str, Variable]]


@dataclass(slots=True)
class Op:
    """An op, with one entry in its slots for each variable."""

    type: str
    inputs: Slots
    outputs: Slots
    attrs: dict[str, Attr]
    blocks: list[Block]


@dataclass(slots=True)
class Block:
    """Ops in the order in which they run."""

    ops: list[Op]
    reads: dict[Variable, None]
    """What its ops read, at any depth."""
    writes: dict[Variable, None]
    inside: set[int]
    """Its index, and those of the blocks below it."""


def main_block(data: Buffer) -> Block:
    """Parse a program. Raises `DecodeError` or `MalformedError`."""
    message = message_class("exporter.readers.paddle", "tbexport.paddle.Program")
    return _Decoder(parse_without_weights(message, data, {})).block(0, depth=0)


class _Decoder:
    def __init__(self, program: Any) -> None:
        self._unread = dict(enumerate(program.blocks))
        self._declared: list[dict[str, Variable]] = []
        self._visible: list[list[int]] = []
        has_scalars = not 0 < program.version.number < _FIRST_WITH_SCALARS
        for index, block in enumerate(program.blocks):
            variables = (_variable(each, index, has_scalars) for each in block.variables)
            self._declared.append({each.name: each for each in variables})
            links = [block.forward, block.parent] if block.HasField("forward") else [block.parent]
            outer = (each for link in links if 0 <= link < index for each in self._visible[link])
            self._visible.append(list(dict.fromkeys([index, *outer])))
            limits.NESTING.check(len(self._visible[index]))

    def block(self, index: int, depth: int) -> Block:
        limits.NESTING.check(depth)
        if (stored := self._unread.pop(index, None)) is None:
            raise MalformedError(f"block {index} is missing, or is run by two ops")
        block = Block([], {}, {}, {index})
        for each in stored.ops:
            op = self._op(each, index, depth)
            block.ops.append(op)
            block.reads.update((variable, None) for _, variable in op.inputs)
            block.writes.update((variable, None) for _, variable in op.outputs)
            for inner in op.blocks:
                block.reads |= inner.reads
                block.writes |= inner.writes
                block.inside |= inner.inside
        if stored.forward > 0:
            for variable in block.reads:
                variable.has_gradient_reader |= variable.block not in block.inside
        return block

    def _op(self, stored: Any, index: int, depth: int) -> Op:
        inputs = self._slots(stored.inputs, _INPUT_RANKS, index)
        op = Op(stored.type, inputs, self._slots(stored.outputs, _OUTPUT_RANKS, index), {}, [])
        for attr in stored.attrs:
            match _ATTR_FIELDS.get(attr.type):
                case "block":
                    op.blocks.append(self.block(attr.block, depth + 1))
                case "blocks":
                    op.blocks += [self.block(each, depth + 1) for each in attr.blocks]
                case "variable":
                    inputs.append((attr.name, self._find(attr.variable, index)))
                case "variables":
                    inputs += ((attr.name, self._find(name, index)) for name in attr.variables)
                case str(kind) if attr.name != "op_callstack":
                    op.attrs[attr.name] = _attr(attr.name, getattr(attr, kind), kind)
        return op

    def _slots(self, slots: Any, ranks: dict[str, int], index: int) -> Slots:
        return [
            (slot.name, self._find(name, index))
            for slot in sorted(slots, key=lambda slot: ranks.get(slot.name, len(ranks)))
            for name in slot.variables
            if name != _NO_VARIABLE
        ]

    def _find(self, name: str, index: int) -> Variable:
        """Look outward from a block. A name that no block declares is the main block's."""
        for each in self._visible[index]:
            if variable := self._declared[each].get(name):
                return variable
        return self._declared[0].setdefault(name, Variable(name))


def _variable(stored: Any, block: int, has_scalars: bool) -> Variable:
    kind = stored.type.kind
    tensor = Tensor(_HANDLES.get(kind), None)
    for name, described in (
        ("dense", stored.type.dense.tensor),
        ("selected_rows", stored.type.selected_rows),
    ):
        if stored.type.HasField(name):
            shape = shape_of(described.dims) if described.dims or has_scalars else None
            tensor = Tensor(_dtype(described.dtype), shape)
    return Variable(
        stored.name,
        tensor,
        block,
        stored.persistable,
        stored.is_parameter,
        stored.stop_gradient,
        is_array=kind == _TENSOR_ARRAY,
    )


def _dtype(code: int) -> str:
    return _DTYPES.get(code, f"unknown({code})")


def _attr(name: str, value: Any, kind: str) -> Attr:
    if kind.endswith("s"):
        return tuple(_attr("", each, kind[:-1]) for each in value)
    if kind == "text":
        return str(value.decode(errors="backslashreplace"))
    if kind == "scalar" and value.kind not in _SCALAR_FIELDS:
        return complex(value.complex.real, value.complex.imaginary)
    number: float = getattr(value, _SCALAR_FIELDS[value.kind]) if kind == "scalar" else value
    if kind == "int32" and name.endswith("dtype") and number >= 0:
        return DTypeAttr(_dtype(value))
    return number
