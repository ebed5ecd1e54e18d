"""A copy of a model that makes its variables on its first call, so that it stays unbuilt."""

from __future__ import annotations

import copy
import traceback
from types import CellType, FunctionType, MethodType
from typing import Any

import tensorflow as tf

from exporter.readers.tensorflow.compat import is_keras, uncopyable_parts
from exporter.readers.tensorflow.variable_paths import (
    closure,
    global_names,
    reachable,
    unbuilt_optimizer,
)


def holds_modules(function: Any) -> bool:
    """Tell whether a function reaches objects that may build themselves when they are called."""
    opened = (item for _, item, is_opened in reachable(function) if is_opened)
    return any(isinstance(item, tf.Module | MethodType) or is_keras(item) for item in opened)


class ModelCopy:
    """A copy of a function and of the modules, containers and functions that it reaches.

    All else is shared, variables and built layers included. Raises whatever copying does.
    """

    def __init__(self, function: Any) -> None:
        found = [(item, is_opened) for _, item, is_opened in reachable(function)]
        self._originals = {id(item): item for item, _ in found}
        memo = {id(item): item for item, is_opened in found if not is_opened}
        for model in (item for item, _ in found if unbuilt_optimizer(item)):
            memo |= {id(each): each for each in uncopyable_parts(model.optimizer)}
            twin = memo[id(model)] = object.__new__(type(model))  # It shares the layers.
            vars(twin).update(vars(model), optimizer=copy.deepcopy(model.optimizer, memo))
        functions = [
            item for item, is_opened in found if is_opened and isinstance(item, FunctionType)
        ]
        for each in functions:
            memo[id(each)] = _empty_twin(each, memo)
        for each in functions:
            twin = memo[id(each)]
            cells = dict(zip(each.__code__.co_freevars, twin.__closure__ or (), strict=True))
            for name, value in closure(each):
                cells[name].cell_contents = _copied(value, memo)
            for name in global_names(each):
                twin.__globals__[name] = _copied(each.__globals__[name], memo)
        self.function = _copied(function, memo)
        self.is_faithful = not functions
        """A copied function has globals of its own, which other code does not see it change."""
        self.has_built = False
        self._copies = {id(item): item for key, item in memo.items() if key != id(item)}
        for item, _ in found:
            if id(twin := memo.get(id(item))) in self._copies:
                _hand_over_functions(twin, memo)

    def is_building(self) -> bool:
        """Tell whether the code that is making a variable now is the copy's, not the user's own."""
        helper, is_direct = None, True
        for frame, _ in traceback.walk_stack(None):
            owner = frame.f_locals.get("self")
            if id(owner) in self._originals:
                return False
            if id(owner) in self._copies:
                # A module that is no copy may be one that the copy has just made.
                held = (item for _, item, _ in reachable(self.function))
                return helper is None or is_keras(owner) or any(item is helper for item in held)
            if id(frame.f_globals) in self._copies:
                return is_direct
            if is_keras(owner) or isinstance(owner, tf.Module):
                helper = None if frame.f_code.co_name.endswith("__init__") else owner
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            is_direct &= package in ("tensorflow", "exporter")
        return False


def _copied(item: Any, memo: dict[int, Any]) -> Any:
    """From Python 3.14, `deepcopy` takes a function as it is, even if the memo has its twin."""
    return memo[id(item)] if id(item) in memo else copy.deepcopy(item, memo)


def _hand_over_functions(twin: Any, memo: dict[int, Any]) -> None:
    """Give a copied container or object the twins of the functions that it holds."""
    parts = twin if isinstance(twin, list | dict) else getattr(twin, "__dict__", {})
    for key, part in list(parts.items() if isinstance(parts, dict) else enumerate(parts)):
        if isinstance(part, FunctionType) and id(part) in memo:
            parts[key] = memo[id(part)]


def _empty_twin(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    """Return the same code with globals and cells of its own, shared as the originals are."""
    namespace = memo.setdefault(id(function.__globals__), dict(function.__globals__))
    cells = tuple(memo.setdefault(id(cell), CellType()) for cell in function.__closure__ or ())
    twin = FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, cells
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin
