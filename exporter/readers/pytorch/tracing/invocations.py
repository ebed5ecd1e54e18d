"""One call of one op, with its arguments sorted into operands and settings."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from types import EllipsisType, NoneType
from typing import Any

import torch

from exporter.ir import Attr, Value
from exporter.readers.aten.vocabulary import RESHAPES_IN_PLACE
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.compat import physical
from exporter.readers.pytorch.tracing.data_dependence import DataDependence
from exporter.readers.pytorch.tracing.operators import operator_for
from exporter.readers.pytorch.tracing.structures import ATOMS, find, is_module, is_tensor, named_by

_SEQUENCES = (list, tuple)
_BASIC_INDICES = (int, slice, NoneType, EllipsisType)


class Invocation:
    """The arguments of an op that is about to run."""

    __slots__ = ("arguments", "op", "operator", "tensors", "written")

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        function, args = compat.as_plain_call(function, args)
        self.operator = operator_for(function, tuple(map(type, args)), tuple(kwargs))
        self.op = self.operator.op
        self.arguments = arguments = self.operator.bind(args, kwargs)
        if compat.is_higher_order(function) and (found := _captured(args)):
            arguments["captured"] = found
        self.tensors = tensors_in(list(arguments.values()))
        if function is torch.einsum and len(self.tensors) > 2 and _reorders_einsums():
            arguments["optimize"] = torch.backends.opt_einsum.strategy
        written = [arguments.get(name) for name in (*self.operator.written, "out")]
        if arguments.get("inplace") and arguments.get("training", True):
            written.append(self.tensors[:1])
        self.written = tensors_in(written)

    def may_write(self) -> list[torch.Tensor]:
        """Return the tensors that change, with those that change only as a side effect."""
        if "max_norm" in self.arguments or "running_mean" in self.arguments:
            names = ("weight",) if "max_norm" in self.arguments else ("running_mean", "running_var")
            return self.written + tensors_in([self.arguments.get(name) for name in names])
        return self.written

    def may_draw(self) -> bool:
        """Tell whether the op may draw from a global random generator."""
        if not self.operator.is_random:
            return False
        arguments = self.arguments
        if "attention" in self.op and "dropout_p" not in arguments:
            return False
        switches = ("training", "train", "dropout", "dropout_p")
        is_off = any(type(x) in ATOMS and not x for x in (arguments.get(n, 1) for n in switches))
        return not is_off and arguments.get("generator", torch.default_generator) is (
            torch.default_generator
        )

    def changed_part(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the view of a tensor whose elements the op changes, if it changes any."""
        if self.op in RESHAPES_IN_PLACE or all(tensor is not each for each in self.written):
            return None
        if self.op == "setitem" and tensor is self.arguments["input"]:
            index = self.arguments["index"]
            parts = index if isinstance(index, tuple) else (index,)
            if type(tensor) is torch.Tensor and all(type(each) in _BASIC_INDICES for each in parts):
                return tensor.detach()[index]
        return tensor

    def operands(self, dependence: DataDependence) -> Iterator[tuple[str, torch.Tensor | Value]]:
        """Yield each tensor that the op reads, or value that is back from Python, with a name."""
        for name, argument in self.arguments.items():
            if name == "out":
                continue
            if isinstance(argument, torch.Tensor):
                yield name, physical(argument)
            elif dependence or type(argument) not in ATOMS:
                found = _leaves(argument, dependence)
                is_list = isinstance(argument, _SEQUENCES) and len(found) > 1
                for position, item in enumerate(found):
                    yield f"{name}_{position}" if is_list else name, item

    def attrs(self) -> dict[str, Attr]:
        """Return the settings: every argument but those that are nothing but tensors."""
        return {
            name: self.operator.attr(name, argument)
            for name, argument in self.arguments.items()
            if not _is_all_tensors(argument)
        }


def tensors_in(item: Any) -> list[torch.Tensor]:
    """Return the tensors among an op's arguments or results."""
    return _leaves(item, None)


def _leaves(item: Any, dependence: DataDependence | None) -> list[Any]:
    if isinstance(item, torch.Tensor):
        return [physical(item)]
    if dependence and (value := dependence.value_of(item)):
        return [value]
    if isinstance(item, slice):
        item = (item.start, item.stop, item.step)
    elif not isinstance(item, _SEQUENCES):
        return []
    return [
        leaf
        for member in item
        if dependence or type(member) not in ATOMS
        for leaf in _leaves(member, dependence)
    ]


def _captured(args: tuple[Any, ...]) -> list[torch.Tensor]:
    """Return the tensors that the functions among an op's arguments name, since they run unseen."""
    pending = [item for _, item in find(args, inspect.isfunction)]
    found: dict[int, Any] = {}
    while pending:
        item = pending.pop()
        if id(item) in found:
            continue
        found[id(item)] = item
        if is_module(item):
            pending += item.parameters()
        elif inspect.isfunction(item):
            for each in named_by(item):
                named = item.__code__.co_names if is_module(each) else ()
                fields = [getattr(each, name) for name in named if hasattr(each, name)]
                pending += fields or [each]
    return list(filter(is_tensor, found.values()))


def _is_all_tensors(item: Any) -> bool:
    if isinstance(item, _SEQUENCES):
        return bool(item) and all(isinstance(each, torch.Tensor) for each in item)
    return isinstance(item, torch.Tensor)


def _reorders_einsums() -> bool:
    """Without the package `opt_einsum`, PyTorch multiplies operands from left to right."""
    return bool(torch.backends.opt_einsum.enabled and torch.backends.opt_einsum.is_available())
