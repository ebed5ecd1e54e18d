"""Looking inside the containers and objects that models take, return and keep."""

from __future__ import annotations

import copy
import dataclasses
import operator
import sys
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, MemberDescriptorType
from typing import Any

import torch

from exporter.ir import Scope
from exporter.readers.pytorch import compat

OBJECT_DEPTH = 4
"""How many objects deep we look. A key-value cache of an encoder-decoder takes three."""

ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})
CONTAINERS = (Mapping, list, tuple, deque, set)

_RECORDS = ("SimpleNamespace", "Namespace")
_MACHINERY = ("torch.utils.", "torch.distributed.", "torch._", "torch.fx.", "torch.jit.")


def holds_data(cls: type) -> bool:
    """Tell an object with fields from machinery, such as a thread, a file or a data loader."""
    module = str(cls.__module__)
    if module.partition(".")[0] in sys.stdlib_module_names:
        return cls.__name__ in _RECORDS
    return not (module.startswith(_MACHINERY) or issubclass(cls, type | torch.Tensor))


def slots_of(cls: type) -> tuple[str, ...]:
    """Return the names of the fields that are kept outside `__dict__`."""
    return tuple(
        name
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    )


def members(item: Any) -> Iterable[tuple[Any, Any]]:
    """Return the keys and values in a container, or the fields of an object."""
    if isinstance(item, Mapping):
        return item.items()
    if isinstance(item, CONTAINERS):
        names = getattr(item, "_fields", None) or getattr(item, "__match_args__", ())
        return zip(names, item, strict=True) if len(names) == len(item) else enumerate(item)
    if not holds_data(type(item)):
        return ()
    slots = [(name, getattr(item, name, None)) for name in slots_of(type(item))]
    return [*getattr(item, "__dict__", {}).items(), *slots]


def find(root: Any, wanted: Callable[[Any], bool]) -> Iterator[tuple[Scope, Any]]:
    """Yield what is wanted in a structure, in order, with its path. Modules are not entered."""
    pending: list[tuple[Scope, Any, int]] = [((), root, 0)]
    entered: dict[int, Any] = {}
    while pending:
        path, item, depth = pending.pop()
        if wanted(item):
            yield path, item
        elif not (type(item) in ATOMS or id(item) in entered or is_module(item)):
            entered[id(item)] = item
            depth += not isinstance(item, CONTAINERS)
            if depth <= OBJECT_DEPTH:
                pending += reversed(
                    [
                        ((*path, str(key)), member, depth)
                        for key, member in members(item)
                        if type(member) not in ATOMS or wanted(member)
                    ]
                )


def modules_in(root: Any) -> Iterator[tuple[Scope, torch.nn.Module]]:
    """Yield the modules in nested containers, or in the fields of an object there (`pipe.unet`)."""
    for path, item in find(root, is_object):
        fields = item if is_module(item) else dict(members(item))
        yield from (((*path, *inner), x) for inner, x in find(fields, is_object) if is_module(x))


def named_by(function: FunctionType) -> list[Any]:
    """Return what a function can reach through its closure, and the globals that it names."""
    found = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable is not assigned yet.
            found.append(cell.cell_contents)
    return found


def replace_leaves(item: Any, replace: Callable[[Any], Any], around: tuple[int, ...] = ()) -> Any:
    """Return a copy of nested sequences, mappings and dataclasses, with all else replaced."""

    def inner(member: Any) -> Any:
        return replace_leaves(member, replace, (*around, id(item)))

    if id(item) in around or is_module(item):
        return replace(item)
    if type(item) in (list, tuple):
        return type(item)(map(inner, item))
    if isinstance(item, tuple) and hasattr(item, "_make"):
        return item._make(map(inner, item))
    if isinstance(item, dict | UserDict):
        put: Callable[[Any, Any, Any], None] = operator.setitem
    elif dataclasses.is_dataclass(type(item)) and any(find(item, is_tensor)):
        put = object.__setattr__  # It may be frozen.
    else:
        return replace(item)
    changes = [(key, new) for key, old in members(item) if (new := inner(old)) is not old]
    if not changes and type(item) is not dict:
        return item
    twin = copy.copy(item)
    for key, member in changes:
        put(twin, key, member)
    return twin


def is_tensor(item: Any) -> bool:
    """Tell by the type alone, since a proxy may compute when asked for its class."""
    return issubclass(type(item), torch.Tensor)


def is_module(item: Any) -> bool:
    """Tell by the type alone, like `is_tensor`."""
    return issubclass(type(item), torch.nn.Module) and not compat.is_data(item)


def is_object(item: Any) -> bool:
    """Tell what is neither a container nor a number or text, to search containers alone."""
    return type(item) not in ATOMS and not issubclass(type(item), CONTAINERS)
