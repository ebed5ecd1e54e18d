"""A model's dictionary as plain data. Settings stay in stored order, fastest axis first."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from exporter.errors import MalformedError
from exporter.ir import Shape, Tensor
from exporter.ir.tensors import HIGHEST_RANK, Scalar, element_count, is_small, shape_of
from exporter.readers.cntk.ops import op_name
from exporter.readers.toolkit.parsed import member, members

_DTYPES = {0: None, 1: "float32", 2: "float64", 4: "float16", 5: "int8", 6: "int16"}
_UNKNOWN_RANK = [-2]
_UNKNOWN_AXES = "UnknownAxes"


class Kind(IntEnum):
    """What a variable is."""

    INPUT = 0
    OUTPUT = 1
    PARAMETER = 2
    CONSTANT = 3
    PLACEHOLDER = 4


class Axis(NamedTuple):
    """A static axis by its position or, for a very large position, a special one by its name."""

    position: int
    name: str
    is_ordered: bool

    @property
    def is_static(self) -> bool:
        """Tell whether `position` counts into a shape."""
        return abs(self.position) < HIGHEST_RANK


@dataclass(frozen=True, slots=True)
class StoredShape:
    """A setting that is a shape, with CNTK's negative codes for what is not a size."""

    dims: tuple[int, ...]


class Type(NamedTuple):
    """What is known of a tensor. `None` means unknown."""

    dtype: str | None = None
    dims: Shape = None
    """Its static axes, in Python's order. A free size is `None`."""
    dynamic: tuple[str, ...] | None = None
    """The names of its sequence and batch axes, which lie outside `dims`."""


@dataclass(frozen=True, slots=True)
class Variable:
    """An input, weight, constant or placeholder."""

    uid: str
    name: str
    kind: Kind
    type: Type
    is_sparse: bool
    needs_gradient: bool
    values: tuple[Scalar, ...] | None


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A primitive, or a block of other functions."""

    uid: str
    name: str
    op: str
    inputs: tuple[str, ...]
    settings: dict[str, Any]
    root: str | None = None
    """For a block, the function that gives its results."""
    arguments: tuple[tuple[str, str], ...] = ()
    """For a block, each inner placeholder with the outer variable that it stands for."""


@dataclass(frozen=True, slots=True)
class Model:
    """Everything by uid. The functions inside blocks are listed with the others."""

    name: str
    root: str
    variables: dict[str, Variable]
    functions: dict[str, Function]


def dtype_name(code: int) -> str | None:
    """Return the dtype for one of CNTK's codes."""
    return _DTYPES.get(code, f"unknown({code})")


def decode(top: Any) -> Model:
    """Return the model in a dictionary. Raises `MalformedError`."""
    entries = _entries(top)
    variables = map(_variable, members(entries, "inputs", dict))
    functions = map(_function, members(entries, "primitive_functions", dict))
    return Model(
        member(entries, "name", str, ""),
        member(entries, "root", str),
        {each.uid: each for each in variables},
        {each.uid: each for each in functions},
    )


def _variable(entries: dict[str, Any]) -> Variable:
    uid, kind = member(entries, "uid", str), member(entries, "kind", int)
    if kind not in tuple(Kind):
        raise MalformedError(f"the variable {uid!r} is of no known kind")
    stored = list(member(entries, "shape", StoredShape).dims)
    if len(stored) > HIGHEST_RANK:
        raise MalformedError(f"the variable {uid!r} has {len(stored):,} axes")
    dims = None if stored == _UNKNOWN_RANK else shape_of(reversed(stored))
    dynamic = tuple(axis.name for axis in members(entries, "dynamic_axis", Axis))
    dtype = dtype_name(member(entries, "data_type", int))
    return Variable(
        uid,
        member(entries, "name", str, ""),
        Kind(kind),
        Type(dtype, dims, None if _UNKNOWN_AXES in dynamic else dynamic),
        member(entries, "is_sparse", bool, False),
        member(entries, "needs_gradient", bool, False),
        member(entries, "value", Tensor, Tensor(None, None)).values,
    )


def _function(entries: dict[str, Any]) -> Function:
    uid, name = member(entries, "uid", str), member(entries, "name", str, "")
    inputs = tuple(members(entries, "inputs", str))
    settings = member(entries, "attributes", dict, {})
    if "user_defined_state" in entries:
        state = member(entries, "user_defined_state", dict)
        # The prefix keeps a user's op from being taken for the primitive of the same name.
        return Function(uid, name, f"User:{member(state, 'op_name', str, 'Function')}", inputs, {})
    if "block_function_composite" not in entries:
        return Function(uid, name, op_name(member(entries, "op", int)), inputs, settings)
    inner = members(entries, "block_function_composite_arguments_map_keys", str)
    outer = members(entries, "block_function_composite_arguments_map_values", str)
    if len(inner) != len(outer):
        raise MalformedError(f"the block {uid!r} does not bind each of its arguments")
    op = member(entries, "block_function_op_name", str)
    root = member(member(entries, "block_function_composite", dict), "root", str)
    return Function(uid, name, op, inputs, settings, root, tuple(zip(inner, outer, strict=True)))


def _entries(dictionary: Any) -> dict[str, Any]:
    return {key: _content(value) for key, value in dictionary.entries.items()}


def _content(value: Any) -> Any:
    field = value.WhichOneof("content")
    content: Any = field and getattr(value, field)
    match field:
        case "text":
            return content.decode(errors="replace")
        case "shape":
            return StoredShape(tuple(content.dims))
        case "axis":
            return Axis(content.index, content.name.decode(errors="replace"), content.is_ordered)
        case "vector":
            return [_content(item) for item in content.items]
        case "dictionary":
            return _entries(content)
        case "array":
            return _tensor(content)
    return content


def _tensor(array: Any) -> Tensor:
    shape = shape_of(reversed(array.shape.dims[:HIGHEST_RANK]))
    values = None
    if (field := array.WhichOneof("elements")) and is_small(shape):
        stored = getattr(array, field).values
        if len(stored) == element_count(shape):
            values = struct.unpack(f"{len(stored)}b", stored) if field == "bytes" else tuple(stored)
    return Tensor(dtype_name(array.dtype), shape, values)
