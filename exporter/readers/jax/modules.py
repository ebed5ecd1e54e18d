"""Marks each call of a module in JAX's name stack, which every equation remembers."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import jax

from exporter.ir import Scope
from exporter.readers.jax.compat import is_nnx
from exporter.readers.jax.pytrees import Root, is_array, is_equinox
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.pytree_paths import segments

_MARK = "module call "


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """One call of a module's method."""

    path: Scope
    class_name: str
    method: str
    copy_of: type | None = None
    """A transform hands its function a copy. `path` then starts at a copy of this class."""


class Modules:
    """The modules of one trace, and their calls."""

    def __init__(self, roots: Sequence[Root]) -> None:
        self.classes: dict[Scope, type] = {}
        """The class at each path."""
        self._roots = roots
        self._calls: dict[str, Call] = {}
        self._paths: dict[int, tuple[Any, Scope, type | None]] = {}
        self._copies: dict[int, Any] = {}
        self._by_arrays: dict[Hashable, Scope] = {}

    def call_of(self, name: str) -> Call | None:
        """Return the call that an entry of a name stack marks."""
        return self._calls.get(name)

    @contextmanager
    def watching(self, copies: Sequence[Any]) -> Iterator[None]:
        """Mark calls. Those of the user's own modules go to their copies, which may change."""
        for root, copy in zip(self._roots, copies, strict=True):
            originals = dict(_submodules(root.value, [root.name] if root.name else []))
            for path, module in _submodules(copy, [root.name] if root.name else []):
                self.classes[path] = type(module)
                self._paths[id(module)] = module, path, None
                if arrays := _arrays_of(module):
                    self._by_arrays.setdefault(arrays, path)
                self._copies[id(originals.get(path, module))] = module
        with ExitStack() as stack:
            stack.enter_context(intercept(_methods(set(self.classes.values())), self._on_method))
            if linen := sys.modules.get("flax.linen"):
                stack.enter_context(linen.override_named_call(False))
                stack.enter_context(linen.intercept_methods(self._on_linen_method))
            yield

    def _on_method(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        module = self._copies.get(id(args[0]), args[0])
        if id(module) not in self._paths:
            original = self._by_arrays.get(_arrays_of(module))
            kind = type(module) if original is None else None
            for path, each in _submodules(module, list(original or ())):
                self._paths.setdefault(id(each), (each, path, kind))
        _, path, copy_of = self._paths[id(module)]
        with self._marked(Call(path, type(module).__name__, method.__name__, copy_of)):
            return method(module, *args[1:], **kwargs)

    def _on_linen_method(
        self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any
    ) -> Any:
        module = context.module
        if module.scope is None:
            return method(*args, **kwargs)
        name = context.method_name
        is_own = hasattr(type(module), name)  # A transform also runs plain functions as methods.
        with self._marked(
            Call(tuple(module.path), type(module).__name__, name if is_own else "__call__")
        ):
            return method(*args, **kwargs)

    def _marked(self, call: Call) -> Any:
        name = f"{_MARK}{len(self._calls)}"
        self._calls[name] = call
        return jax.named_scope(name)


def _arrays_of(module: Any) -> tuple[object, ...]:
    """Identify a module of Equinox by its arrays, which copies often keep."""
    leaves = jax.tree.leaves(module) if is_equinox(module) else ()
    arrays = tuple(id(each) for each in leaves if is_array(each))
    return (type(module), *arrays) if arrays else ()


def _submodules(root: Any, keys: list[str]) -> Iterator[tuple[Scope, Any]]:
    """Yield each module of NNX or Equinox once, by its shortest path."""
    pending, seen = [(keys, root)], set()
    for path, item in pending:  # The list grows as we go.
        children: Any = ()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if is_nnx(item) or is_equinox(item):
            yield segments(path), item
            children = vars(item).items()
        elif isinstance(item, Mapping):
            children = item.items()
        elif isinstance(item, list | tuple):
            children = enumerate(item)
        pending += [([*path, str(key)], child) for key, child in children]


def _methods(classes: set[type]) -> set[tuple[type, str]]:
    """Return `__call__` and the public methods, each with the module class that defines it."""
    return {
        (owner, name)
        for each in classes
        for owner in each.__mro__
        if any(base.__name__ == "Module" for base in owner.__mro__[1:])
        for name, member in vars(owner).items()
        if inspect.isfunction(member) and (name == "__call__" or not name.startswith("_"))
    }
