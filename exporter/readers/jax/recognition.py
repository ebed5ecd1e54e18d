"""Recognises JAX's models without importing it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.objects import example_leaves, is_instance
from exporter.readers.toolkit.reader import Request

_PACKAGES = ("jax", "jaxlib", "flax", "equinox")
_OTHER_FRAMEWORKS = ("torch", "tensorflow", "paddle")
_MOST_FUNCTIONS = 200


def recognises(model: Any, request: Request) -> bool:
    """Tell a jaxpr, a module, or a function whose inputs or code are JAX's."""
    if not callable(model) or isinstance(model, type):
        return is_jaxpr(model)
    if _packages(model).intersection(_PACKAGES):
        return True
    examples = [leaf for leaf in example_leaves(request) if not isinstance(leaf, InputSpec)]
    given = set().union(*map(_packages, examples))
    if given.intersection((*_PACKAGES, *_OTHER_FRAMEWORKS)):
        return not given.isdisjoint(_PACKAGES)
    used = set().union(*(_packages(thing) for _, thing in referents(model)))
    return not used.isdisjoint(_PACKAGES) and used.isdisjoint(_OTHER_FRAMEWORKS)


def is_jaxpr(model: Any) -> bool:
    """Tell whether something is traced already."""
    return is_instance(model, "jax", "Jaxpr", "ClosedJaxpr", "Traced")


def _packages(thing: Any) -> set[str]:
    """Return the packages that define a module, a function or an object's classes."""
    if inspect.ismodule(thing):
        names = [thing.__name__]
    elif inspect.isfunction(thing):
        names = [thing.__module__]
    else:
        names = [
            each.__module__ for each in (thing if inspect.isclass(thing) else type(thing)).__mro__
        ]
    return {str(name).partition(".")[0] for name in names}


def referents(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield, with its name, what a callable wraps, closes over or reads from its module.

    The functions among them are followed in turn, as long as they are in the same module.
    """
    pending, seen = [function], {id(function)}
    home = getattr(inspect.unwrap(function), "__module__", None)
    for current in pending:  # The list grows as we go.
        for name, thing in _direct_referents(current, home):
            yield name, thing
            if callable(thing) and id(thing) not in seen and len(pending) < _MOST_FUNCTIONS:
                seen.add(id(thing))
                pending.append(thing)


def _direct_referents(function: Any, home: str | None) -> Iterator[tuple[str, Any]]:
    if isinstance(function, functools.partial):
        yield from (("", each) for each in (function.func, *function.args))
        yield from function.keywords.items()
    elif inspect.ismethod(function):
        yield from (("", function.__self__), ("", function.__func__))
    elif hasattr(function, "__wrapped__"):
        yield "", function.__wrapped__
    elif inspect.isfunction(function) and home in (function.__module__, None, "functools"):
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable is not assigned yet.
                yield name, cell.cell_contents
        codes = [code]
        for each in codes:
            codes += filter(inspect.iscode, each.co_consts)
            known = function.__globals__
            yield from ((name, known[name]) for name in each.co_names if name in known)
