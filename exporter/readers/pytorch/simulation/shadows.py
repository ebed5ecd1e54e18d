"""Gives this thread its own attributes for a model's modules.

The modules stay the same objects, so hooks and closures still know them. But what we or the call
set on them is seen by no other thread, and is gone at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from exporter.readers.pytorch import compat
from exporter.readers.toolkit.patching import intercept


@contextmanager
def shadowed(attributes: Mapping[nn.Module, dict[str, Any]]) -> Iterator[None]:
    """Let each module have these attributes in place of its own `__dict__`."""
    shadows = {id(module): (own, frozenset(own)) for module, own in attributes.items()}

    def get(original: Callable[..., Any], args: Any, _: Any) -> Any:
        module, name = args
        if found := shadows.get(id(module)):
            own, at_first = found
            if name in own:
                return own[name]
            if name == "__dict__":
                return own
            if name in at_first:  # It has been deleted, which may uncover the class's.
                return _of_class(module, name)
        return original(module, name)

    def put(original: Callable[..., Any], args: Any, _: Any) -> None:
        module, name, value = args
        if (found := shadows.get(id(module))) and _is_plain_attribute(module, name, value):
            found[0][name] = value
        else:
            original(module, name, value)

    def delete(original: Callable[..., Any], args: Any, _: Any) -> None:
        module, name = args
        if (found := shadows.get(id(module))) and name in found[0]:
            del found[0][name]
        else:
            original(module, name)

    with (
        intercept([(nn.Module, "__getattribute__")], get),
        intercept([(nn.Module, "__setattr__")], put),
        intercept([(nn.Module, "__delattr__")], delete),
    ):
        yield


def _of_class(module: nn.Module, name: str) -> Any:
    member = getattr(type(module), name)
    return member.__get__(module) if hasattr(member, "__get__") else member


def _is_plain_attribute(module: nn.Module, name: str, value: Any) -> bool:
    """Tell what `nn.Module` would put in the module's `__dict__`, and not in one of its tables."""
    registered = (nn.Parameter, nn.Module, getattr(nn, "Buffer", nn.Parameter))
    if isinstance(value, registered) or hasattr(getattr(type(module), name, None), "__set__"):
        return False
    return not any(name in table for table in compat.tables(module))
