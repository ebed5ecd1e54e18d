"""Takes back what a model's hooks collect during a simulation, which is of no real call."""

from __future__ import annotations

import functools
import inspect
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from exporter.readers.pytorch.tracing.scopes import is_users_file
from exporter.readers.pytorch.tracing.structures import holds_data, is_module, named_by

_ABSENT = object()


def undone_later(hook: Any, undo: ExitStack) -> Any:
    """Return a hook whose changes to the lists and dicts that it names are taken back.

    Only its own calls are looked at, so what it collects on other threads stays.
    """
    if not (roots := _named(hook)):
        return hook

    @functools.wraps(hook)
    def watched(*args: Any, **kwargs: Any) -> Any:
        dicts = [(each, dict(each)) for each in roots if isinstance(each, dict)]
        inside = (member for _, before in dicts for member in before.values())
        lists = {id(x): (x, len(x)) for x in (*roots, *inside) if isinstance(x, list | deque)}
        try:
            return hook(*args, **kwargs)
        finally:
            for items, length in lists.values():
                for at in range(length, len(items)):
                    undo.callback(_remove, items, items[at])
            for table, before in dicts:
                for key, new in list(table.items()):
                    if (old := before.get(key, _ABSENT)) is not new:
                        undo.callback(_put_back, table, key, new, old)

    return watched


def _named(hook: Any) -> list[Any]:
    """Return the containers that a hook of the user's can name, and the fields of such objects."""
    named: list[Any] = []
    while isinstance(hook, functools.partial):
        named, hook = [*named, *hook.args, *hook.keywords.values()], hook.func
    if not inspect.isroutine(hook):
        hook = getattr(hook, "__call__", None)  # noqa: B004
    function: Callable[..., Any] | None = getattr(hook, "__func__", hook)
    if not (inspect.isfunction(function) and is_users_file(function.__code__.co_filename)):
        return []
    named += [getattr(hook, "__self__", None), *named_by(function), *(function.__defaults__ or ())]
    objects = [x for x in named if holds_data(type(x)) and not is_module(x)]
    named += [getattr(each, "__dict__", None) for each in objects]
    named += [x for each in named if isinstance(each, dict) for x in each.values()]
    return list({id(x): x for x in named if isinstance(x, dict | list | deque)}.values())


def _remove(items: Any, item: Any) -> None:
    for at in reversed(range(len(items))):
        if items[at] is item:
            del items[at]
            return


def _put_back(table: dict[Any, Any], key: Any, new: Any, old: Any) -> None:
    if table.get(key, _ABSENT) is not new:
        return
    if old is _ABSENT:
        del table[key]
    else:
        table[key] = old
