"""Recognising live objects without importing their framework."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from exporter.readers.toolkit.reader import Request


def is_instance(thing: object, package: str, *class_names: str) -> bool:
    """Tell whether a class of `thing` has one of these names and comes from a top-level package."""
    return any(
        cls.__name__ in class_names and str(cls.__module__).partition(".")[0] == package
        for cls in type(thing).__mro__
    )


def example_leaves(request: Request) -> Iterator[object]:
    """Yield what the example inputs hold, looking inside containers and dataclasses."""
    pending: list[object] = [request.kwargs, request.inputs]
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Mapping):
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)
        elif dataclasses.is_dataclass(item):
            pending.extend(getattr(item, field.name, None) for field in dataclasses.fields(item))
        else:
            yield item
