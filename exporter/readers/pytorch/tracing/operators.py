"""What a PyTorch function is called, what its arguments are called, and which it writes to."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from exporter.ir import Attr, Category
from exporter.readers.aten.ops.table import category_of
from exporter.readers.aten.vocabulary import (
    TEMPLATES,
    argument_name,
    op_type,
    words,
)
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import attr_of, spell_index

_RENAMED = {
    "__bool__": "branch",
    "__nonzero__": "branch",
    "__int__": "item",
    "__float__": "item",
    "__complex__": "item",
    "__index__": "item",
    "_local_scalar_dense": "item",
    "__array__": "numpy",
    "_threshold": "threshold",
}
_BINARY = {
    **{name: name for name in words("add sub mul div pow matmul and or xor lshift rshift")},
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
}
_OPERATORS = {
    **{f"__{dunder}__": (op, ("input", "other")) for dunder, op in _BINARY.items()},
    **{f"__r{dunder}__": (op, ("other", "input")) for dunder, op in _BINARY.items()},
    **{f"__i{dunder}__": (f"{op}_", ("input", "other")) for dunder, op in _BINARY.items()},
    "__getitem__": ("getitem", ("input", "index")),
    "__setitem__": ("setitem", ("input", "index", "value")),
}
# Functions whose Python arguments differ from their schema's. A star gathers the rest.
_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    torch.einsum: ("equation", "*operands"),
    torch.Tensor.where: ("input", "condition", "other"),
    torch.Tensor.type: ("input", "dtype"),
    torch.Tensor.new_tensor: ("input", "data"),
    torch.tensor: ("data",),
    torch.as_tensor: ("data", "dtype", "device"),
    torch.asarray: ("data",),
}
_WRITES_NOTHING = {"requires_grad_", "detach_", "share_memory_", "rename_"}
# Python functions with a random op inside, and other libraries' ops, which we cannot see into.
_RANDOM = re.compile(r"dropout|gumbel|multi_head_attention|fractional|lowrank|lobpcg|kaiming|::")
_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat)
_ACCEPTED: dict[str, tuple[type, ...]] = {
    "TensorType": (torch.Tensor,),
    "ListType": (list, tuple, int, torch.SymInt),
    "IntType": (int, torch.SymInt, torch.dtype, torch.layout, torch.memory_format),
    "SymIntType": (int, torch.SymInt),
    "FloatType": _NUMBERS,
    "NumberType": _NUMBERS,
    "BoolType": (bool,),
    "StringType": (str,),
    "DeviceObjType": (torch.device, str),
}


@dataclass(frozen=True, slots=True)
class Operator:
    """One way of calling a function."""

    op: str
    category: Category
    names: tuple[str, ...]
    """One for each positional argument, unless the last starts with a star."""
    written: tuple[str, ...]
    """The arguments that it always changes in place."""
    is_random: bool

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments by name, in order, without those that are `None` or templates."""
        bound = dict(zip(self.names, args, strict=False))
        if self.names and self.names[-1][0] == "*":
            rest = args[len(self.names) - 1 :]
            bound.pop(self.names[-1], None)
            is_packed = len(rest) == 1 and isinstance(rest[0], list | tuple)
            bound[self.names[-1][1:]] = rest[0] if is_packed else rest
        if self.names[:2] == ("other", "input"):
            bound = dict(reversed(bound.items()))
        bound.update(kwargs)
        bound.pop(TEMPLATES.get(self.op, ""), None)
        return {
            name: value
            for name, value in bound.items()
            if name[0] != "_" and (value is not None or name == "index")
        }

    def attr(self, name: str, value: Any) -> Attr:
        """Return one of the arguments as an attribute."""
        if name == "index" and self.op in ("getitem", "setitem"):
            return f"[{spell_index(value)}]"
        return attr_of(value)


def own_name(function: Any) -> str:
    """Return a function's name, or that of the property which it gets or sets."""
    name: str = getattr(function, "__name__", type(function).__name__)
    if name in ("__get__", "__set__"):
        descriptor = function.__self__
        return str(getattr(descriptor, "fget", descriptor).__name__)
    return name


@lru_cache(maxsize=4096)
def operator_for(
    function: Callable[..., Any], types: tuple[type, ...], keywords: tuple[str, ...]
) -> Operator:
    """Describe a call that has positional arguments of these types, and these keywords."""
    name = own_name(function)
    schema = None
    if name in _OPERATORS:
        op, names = _OPERATORS[name]
    else:
        qualified, schemas = compat.schemas_of(function, name)
        op = _RENAMED.get(qualified.removeprefix("aten::")) or op_type(qualified)
        if function in _ARGUMENTS:
            names = _ARGUMENTS[function]
        elif inspect.isfunction(function) and (declared := _declared_names(function)):
            names = declared
        else:
            schema, names = _best_overload(schemas, types, keywords)
    if not (names and names[-1][0] == "*"):
        rest = range(len(names), len(types))
        names = (*names[: len(types)], *(_name_by_type(types[index], index) for index in rest))
    if len({*names, *keywords}) < len(names) + len(keywords):  # One would replace another.
        names = tuple(f"arg{index}" for index in range(len(types)))
    tags = (tag for each in compat.overloads(f"aten::{op}") for tag in each.tags)
    is_random = bool(_RANDOM.search(op)) or torch.Tag.nondeterministic_seeded in tags
    return Operator(op, category_of(op), names, _written(op, names or keywords, schema), is_random)


def _declared_names(function: Callable[..., Any]) -> tuple[str, ...]:
    names: list[str] = []
    for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            return () if parameter.name == "args" else (*names, f"*{parameter.name}")
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(argument_name(parameter.name))
    return tuple(names)


def _best_overload(
    schemas: list[Any], types: tuple[type, ...], keywords: tuple[str, ...]
) -> tuple[Any, tuple[str, ...]]:
    """Return the schema that the arguments fit best, and its names for the positional ones."""
    best: tuple[Any, tuple[str, ...]] = (None, ())
    fewest = len(types) + 1
    for schema in schemas:
        positional = [each for each in schema.arguments if not each.kwarg_only]
        names = [argument_name(each.name) for each in positional]
        if len(types) > len(positional):
            if not positional or positional[-1].type.kind() != "ListType":
                continue
            names[-1] = f"*{names[-1]}"  # As in `x.view(2, 3)`.
        missing = [
            each
            for each in positional[len(types) :]
            if not each.has_default_value() and argument_name(each.name) not in keywords
        ]
        given_twice = set(names[: len(types)]).intersection(keywords)
        misfits = len(missing) + len(given_twice) + sum(map(_misfits, positional, types))
        if misfits < fewest:
            best, fewest = (schema, tuple(names)), misfits
    return best


def _misfits(argument: Any, given: type) -> bool:
    declared = argument.type
    if declared.kind() == "OptionalType":
        if given is type(None):
            return False
        declared = declared.getElementType()
    if (given is torch.dtype) != (argument.name == "dtype"):
        return True
    return not issubclass(given, _ACCEPTED.get(declared.kind(), object))


def _name_by_type(given: type, index: int) -> str:
    if given in (torch.dtype, torch.device):
        return given.__name__
    return f"arg{index}" if index else "input"


def _written(op: str, names: tuple[str, ...], schema: Any) -> tuple[str, ...]:
    if op in _WRITES_NOTHING:
        return ()
    arguments = () if schema is None else schema.arguments
    if written := [each for each in arguments if each.alias_info and each.alias_info.is_write]:
        return tuple(argument_name(each.name) for each in written)
    return names[:1] if op.endswith("_") or op == "setitem" else ()
