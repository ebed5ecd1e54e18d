"""From name stacks to scopes, and from a weight's readers to its scope."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from exporter.ir import Scope
from exporter.ir.graph import common_scope
from exporter.readers.jax.modules import Call, Modules
from exporter.readers.jax.primitives import is_backward

_BACKWARD = "gradients"


@dataclass(frozen=True, slots=True)
class Context:
    """The scope and the running modules at an equation."""

    scope: Scope = ()
    """In the graph with every body opened."""
    modules: tuple[tuple[Scope, Scope], ...] = ()
    """The path and the scope of each module that is running, outermost first."""
    passed: Scope | None = None
    """The path that holds all the parameters passed to the enclosing body."""

    def inside(self, *names: str) -> Context:
        """Return a context further in. The innermost module's weights are read there."""
        scope = (*self.scope, *names)
        innermost = [(path, scope) for path, _ in self.modules[-1:]]
        return replace(self, scope=scope, modules=(*self.modules[:-1], *innermost))

    def weight_scope(self, owner: Scope) -> tuple[int, Scope] | None:
        """Return the scope for a weight that is read here, and how well the module matches."""
        for path, scope in reversed(self.modules):
            if owner[: len(path)] == path:
                return len(path), (*scope, *owner[len(path) :])
        return None


class Scopes:
    """Names scopes. A module's second call in a scope is `NAME_call2`."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._names: dict[Hashable, Scope] = {}
        self._bodies: Counter[Hashable] = Counter()
        self._uses: Counter[Scope] = Counter()
        self._first_calls: dict[Scope, Scope] = {}
        """For each module's path, the scope of its first call."""
        self.classes: dict[Scope, str] = {}
        """The class of the module that each scope is."""
        self.root_call: Call | None = None
        """The call that is the whole model, and so needs no scope."""

    def unique(self, scope: Scope, name: str, suffix: str = "_") -> str:
        """Return a name that no other call in the scope has."""
        self._uses[*scope, name] += 1
        count = self._uses[*scope, name]
        return name if count == 1 else f"{name}{suffix}{count}"

    def of(self, equation: Any, context: Context) -> Context:
        """Return the context of an equation, given that of its jaxpr."""
        for entry in self._entries(equation):
            if isinstance(entry, Call):
                context = self.enter(entry, context)
            else:
                context = replace(context, scope=(*context.scope, *entry))
        return context

    def sole_call(self, equations: Sequence[Any]) -> Call | None:
        """Return the call within which all of a jaxpr's modules run, if there is one."""
        firsts = {next(self._entries(each), None) for each in equations} - {None}
        (first,) = firsts if len(firsts) == 1 else [None]
        return first if isinstance(first, Call) else None

    def enter(self, call: Call, context: Context, *, around_body: bool = False) -> Context:
        """Return the context within a call. A module's calls of its own methods open nothing.

        JAX traces a body once and reuses it, so a call in one stands for a new call at each use.
        """
        path = self._path(call, context)
        running = context.modules[-1][0] if context.modules else None
        if path == running:
            return context
        forward = tuple(name for name in context.scope if name != _BACKWARD)
        occasion = forward, call, path
        key = occasion, self._bodies[occasion] if around_body else 0
        self._bodies[occasion] += around_body
        if key not in self._names:
            self._names[key] = () if call is self.root_call else self._name(call, path, context)
        scope = (*context.scope, *self._names[key])
        if self._names[key]:
            self.classes[scope] = call.class_name
        self._first_calls.setdefault(path, scope)
        return replace(context, scope=scope, modules=(*context.modules, (path, scope)))

    def of_module(self, path: Scope) -> Scope | None:
        """Return the scope of a module's first call, if it has been called."""
        return self._first_calls.get(path)

    def _name(self, call: Call, path: Scope, context: Context) -> Scope:
        running = context.modules[-1][0] if context.modules else ()
        below = path[len(running) :] if path[: len(running)] == running else path[-1:]
        *outer, name = below or [call.class_name]
        name = name if call.method == "__call__" else f"{name}.{call.method}"
        return (*outer, self.unique((*context.scope, *outer), name, "_call"))

    def _path(self, call: Call, context: Context) -> Scope:
        """Return a module's path. A copy is known by its parameters, or as the one of its class."""
        if call.copy_of is None:
            return call.path
        classes, passed = self._modules.classes, context.passed or ()
        found = [passed[:end] for end in range(len(passed), -1, -1)]
        found = [path for path in found if classes.get(path) is call.copy_of]
        if not found:
            found = [path for path, each in classes.items() if each is call.copy_of]
            running = context.modules[-1][0] if context.modules else ()
            found = [path for path in found if path[: len(running)] == running] or found
            found = found if len(found) == 1 else [(call.copy_of.__name__,)]
        return (*found[0], *call.path)

    def _entries(self, equation: Any) -> Iterator[Call | Scope]:
        """Yield module calls and the user's named scopes, outermost first."""
        for entry in equation.source_info.name_stack.stack:
            if is_backward(entry):
                yield (_BACKWARD,)
            elif type(entry).__name__ == "Transform":
                continue
            elif call := self._modules.call_of(entry.name):
                yield call
            # Equinox names its classes, and `einsum` its equation.
            elif not entry.name.startswith("eqx.") and not set(entry.name) & set(",>"):
                yield tuple(filter(None, entry.name.split("/")))


def shared_owner(owners: Sequence[Scope]) -> Scope | None:
    """Return the deepest module that holds all of these, if there are any."""
    return common_scope(owners) if owners else None
