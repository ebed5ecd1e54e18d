"""Where in the model an op runs, read from Python's call stack.

The stack needs no hooks, so the model is not touched, and it also shows what hooks miss: a direct
call of `forward`, another method of a submodule, and a custom autograd function.
"""

from __future__ import annotations

import inspect
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from exporter.ir import Scope
from exporter.readers.aten.fx_metadata import RecordedCalls
from exporter.readers.aten.vocabulary import repeated
from exporter.readers.pytorch.tracing.fx_code import GeneratedCode
from exporter.readers.pytorch.tracing.modules import ModuleIndex, class_name, module_at
from exporter.readers.pytorch.tracing.structures import is_module, modules_in
from exporter.readers.toolkit.scopes import classes_along

_GENERATED = "<eval_with_key>"
_OURS = str(Path(__file__).parents[3]) + os.sep
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, _OURS, _GENERATED)
_MAKES_LAZY_WEIGHTS = "initialize_parameters"
_ENTRIES = ("forward", "__call__")


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """One call of a module, of a custom autograd function, or of the whole model."""

    scope: Scope
    path: Scope
    """The module's path, which unlike the scope is the same for all its calls."""
    module: nn.Module | None
    class_name: str | None
    caller: Call | None = None
    is_function: bool = False
    scope_classes: tuple[str, ...] = field(init=False)
    settings: list[Any] = field(init=False)
    """The module's attributes when the call began."""

    def __post_init__(self) -> None:
        classes = {call.scope: call.class_name or "" for call in self.outwards()}
        object.__setattr__(self, "scope_classes", classes_along(self.scope, classes))
        object.__setattr__(self, "settings", _settings_of(self.module))

    def outwards(self) -> Iterator[Call]:
        """Yield this call and then those that it is inside."""
        call: Call | None = self
        while call:
            yield call
            call = call.caller

    def place(self, paths: list[Scope]) -> list[tuple[Scope, Scope]]:
        """Return the scope and path of those paths that are below the nearest call."""
        for call in self.outwards():
            depth = len(call.path)
            below = [path for path in paths if path[:depth] == call.path]
            if below and not call.is_function:
                return [(call.scope + path[depth:], path) for path in sorted(below, key=len)]
        return [(path, path) for path in paths]


class Place(NamedTuple):
    """What one frame and those above it say."""

    call: Call
    user: FrameType | str | None = None
    """The user's innermost frame, or a recorded `file:line`."""
    step: str | None = None
    has_begun: bool = False
    """Whether the call's own function is running, so that any further one is a helper."""
    is_internal: bool = False
    """Whether this frame is PyTorch's."""
    is_muted: bool = False
    """Whether a lazy module is making its weights, which is no part of the model's work."""

    @property
    def source(self) -> str | None:
        """Return the user's current line."""
        if isinstance(self.user, FrameType):
            return f"{self.user.f_code.co_filename}:{self.user.f_lineno}"
        return self.user


class CallStack:
    """Follows one thread's stack. Each frame is studied once, however many ops run below it."""

    def __init__(self, model: nn.Module | None, index: ModuleIndex) -> None:
        self._index = index
        self._root = Place(Call((), (), model, None if model is None else class_name(model)))
        self._places: dict[FrameType, Place] = {}
        self._calls: Counter[Scope] = Counter()
        self._adopted: Counter[Scope] = Counter()
        self._functions: dict[CodeType, type | None] = _custom_functions()
        self._generated: dict[FrameType, GeneratedCode] = {}
        if model is not None:
            index.add(model, ())

    def start(self, frame: FrameType | None) -> None:
        """Take this frame and those above it to be outside the model."""
        self._places = dict.fromkeys(reversed(list(_outwards(frame))), self._root)

    def stop(self) -> None:
        """Let go of the frames, and so of their variables."""
        self._places.clear()
        self._generated.clear()

    def locate(self, frame: FrameType | None) -> Place:
        """Return the place of a running frame."""
        places, new = self._places, []
        while frame is not None and frame not in places:
            new.append(frame)
            frame = frame.f_back
        while places and next(reversed(places)) is not frame:
            self._generated.pop(places.popitem()[0], None)
        place = self._root if frame is None else self._now(frame)
        for each in reversed(new):
            places[each] = self._enter(each, place)
            if each.f_code.co_filename.startswith(_GENERATED):
                self._enter_generated(each)
            place = self._now(each)
        return place

    def pin(self, frame: FrameType, place: Place) -> None:
        """Say where a running frame is. An interpreter knows better than its frames do."""
        self.locate(frame)
        self._places[frame] = place

    def _now(self, frame: FrameType) -> Place:
        """Return a known frame's place, which in generated code changes from line to line."""
        place = self._places[frame]
        if frame not in self._generated:
            return place
        recorded, source, step = self._generated[frame].origin(frame)
        call = root = place.call
        if recorded.path:
            module = module_at(root.module, recorded.path)
            scope, path = root.scope + recorded.scope, root.path + recorded.path
            call = Call(scope, path, module, recorded.class_name, root)
        return Place(call, source or place.user, step, has_begun=True)

    def _enter_generated(self, frame: FrameType) -> None:
        module = frame.f_locals.get("self")
        if not isinstance(module, torch.fx.GraphModule):
            return
        calls = RecordedCalls()
        if self._generated and any("nn_module_stack" in each.meta for each in module.graph.nodes):
            outer = next(reversed(self._generated))  # A part of a graph records the whole's paths.
            self._places[frame], calls = self._places[outer], self._generated[outer].calls
        self._generated[frame] = GeneratedCode(module, calls)

    def _enter(self, frame: FrameType, place: Place) -> Place:
        code = frame.f_code
        is_users, is_method, name = _study(code)
        call, user, step, has_begun, _, is_muted = place
        if is_method and is_module(owner := frame.f_locals.get(code.co_varnames[0])):
            if all(owner is not each.module for each in call.outwards()):
                call, step, has_begun = self._call_module(owner, place), None, False
            if owner is call.module and name in _ENTRIES:
                step, has_begun = None, False
        elif is_users and (cls := self._function_of(code)):
            scope = self._next_call((*call.scope, cls.__name__))
            call = Call(scope, call.path, call.module, cls.__name__, call, is_function=True)
            step, has_begun = None, False
        if is_users and name:
            if has_begun and name not in _ENTRIES:
                step = step or name
            has_begun = True
        is_muted = is_muted or (is_method and code.co_name == _MAKES_LAZY_WEIGHTS)
        return Place(call, frame if is_users else user, step, has_begun, not is_users, is_muted)

    def _function_of(self, code: CodeType) -> type | None:
        """Return the custom autograd function whose `forward` this is. `apply` has no frame."""
        if code.co_name == "forward" and code not in self._functions:  # It may be new.
            self._functions |= {code: None} | _custom_functions()
        return self._functions.get(code)

    def _call_module(self, module: nn.Module, place: Place) -> Call:
        caller = place.call
        paths = self._index.paths(module)
        if not paths:
            self._adopt(module, place)
        elif not self._index.is_registered(module) and _is_far_and_stateless(module, paths, caller):
            self._index.add(module, (*caller.path, paths[0][-1]))
        options = caller.place(self._index.paths(module))
        scope, path = options[0]
        if path != caller.path:  # Else the caller only wraps it.
            if path and path[-1].isdigit():  # One module may fill several places in a list.
                siblings = [each for each in options if each[1][:-1] == path[:-1]]
                scope, path = min(siblings, key=lambda each: self._calls[each[0]])
            scope = self._next_call(scope)
        return Call(scope, path, module, class_name(module), caller)

    def _next_call(self, scope: Scope) -> Scope:
        self._calls[scope] += 1
        return repeated(scope, self._calls[scope]) if scope else scope

    def _adopt(self, module: nn.Module, place: Place) -> None:
        """Name a module from outside the model after the caller's variable, or else its class."""
        found = list(modules_in(variables(place)))
        # A loop's variable comes after the list that it runs over, and a child after its parent.
        found.sort(key=lambda each: (each[1] is module, -len(each[0])))
        for path, item in [*found, ((class_name(module),), module)]:
            if not self._index.paths(item) and any(each is module for each in item.modules()):
                path = (*place.call.path, *path)
                self._adopted[path] += 1
                if self._adopted[path] > 1:
                    path = (*path[:-1], f"{path[-1]}_{self._adopted[path]}")
                self._index.add(item, path)
                return


def _settings_of(module: nn.Module | None) -> list[Any]:
    values = () if module is None else vars(module).values()
    return [each for each in values if type(each) in (int, float, tuple)]


def _custom_functions() -> dict[CodeType, type | None]:
    classes, found = [torch.autograd.Function], {}
    for cls in classes:  # The list grows as we go.
        classes += cls.__subclasses__()
        if "forward" in vars(cls) and inspect.isfunction(forward := inspect.unwrap(cls.forward)):
            found[forward.__code__] = cls
    return found


def _is_far_and_stateless(module: nn.Module, paths: list[Scope], caller: Call) -> bool:
    """Tell a module that, like a function, is best shown inside each of its callers."""
    is_near = any(path[: len(caller.path)] == caller.path for path in paths)
    return not is_near and next(module.parameters(), None) is None


def variables(place: Place) -> dict[str, Any]:
    """Return the variables that the user's function can name, with `self`'s fields for `self`."""
    if not isinstance(frame := place.user, FrameType):
        return {}
    while frame.f_back and _only_forwards(frame.f_code):
        frame = frame.f_back
    names = [name for name in frame.f_code.co_names if name in frame.f_globals]
    found = {name: frame.f_globals[name] for name in names} | dict(frame.f_locals)
    owner = found.pop("self", None)
    return found if is_module(owner) else {**getattr(owner, "__dict__", {}), **found}


def is_users_file(filename: str) -> bool:
    """Tell the model's code, a library's included, from PyTorch's and ours."""
    return not filename.startswith(_NOT_THE_USERS)


def is_our_file(filename: str) -> bool:
    """Tell the code of this package."""
    return filename.startswith(_OURS)


def _is_decorator(code: CodeType) -> bool:
    is_nested = "<locals>" in code.co_qualname and code.co_name not in _ENTRIES
    return is_nested and bool(code.co_flags & inspect.CO_VARARGS)


def _only_forwards(code: CodeType) -> bool:
    return _is_decorator(code) or not is_users_file(code.co_filename)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@lru_cache(maxsize=4096)
def _study(code: CodeType) -> tuple[bool, bool, str | None]:
    """Return whether code is the user's, whether it is a method, and its name if that tells."""
    name = code.co_name
    is_special = name.startswith("__") and name != "__call__"
    is_method = code.co_argcount > 0 and code.co_varnames[0] == "self" and not is_special
    is_nameless = name.startswith("<") or _is_decorator(code)
    return is_users_file(code.co_filename), is_method, None if is_nameless else name
