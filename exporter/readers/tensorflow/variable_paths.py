"""What a live function or module holds, and the attribute paths that lead there."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from exporter.ir import Scope
from exporter.readers.tensorflow.compat import WRAPPED_METHOD, Function, is_built, is_keras
from exporter.readers.toolkit.objects import is_instance

_LIBRARIES = ("tensorflow", "keras", "tf_keras", "numpy")


def reachable(root: Any) -> Iterator[tuple[Scope, Any, bool]]:
    """Yield each object once, by its shortest path, and whether its parts are yielded too."""
    root = python_function(root)
    owner = root.__self__ if isinstance(root, MethodType) else root
    found: list[tuple[Scope, Any]] = [((), root)]
    seen = {id(root)}
    for path, item in found:
        parts = _parts(item, is_model=item is owner)
        yield path, item, parts is not None
        for name, part in parts or ():
            if id(part) not in seen and not isinstance(part, str | bytes | int | float | None):
                seen.add(id(part))
                found.append(((*path, str(name)) if name != "" else path, part))


def python_function(function: Any) -> Any:
    """Return the function or bound method under a `tf.function`, and anything else as it is."""
    if not isinstance(function, Function):
        return function
    inner = function.python_function
    method = WRAPPED_METHOD.of(inner, None)
    if isinstance(method, MethodType) and type(method.__self__).__name__ == "TfMethodTarget":
        return MethodType(method.__func__, method.__self__.target)  # type: ignore[attr-defined]
    return inner


def unbuilt_optimizer(item: Any) -> bool:
    """Tell a built Keras model that is compiled, but has not been trained."""
    optimizer = vars(item).get("optimizer") if is_keras(item) else None
    return not is_built(optimizer) and is_built(item)


def global_names(function: FunctionType) -> list[str]:
    """Return the globals that a function or its nested functions mention."""
    codes = [function.__code__]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    return [name for code in codes for name in code.co_names if name in function.__globals__]


def closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each variable of an enclosing function that has a value."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue


def _parts(item: Any, is_model: bool) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, list | tuple):
        return zip(getattr(item, "_fields", range(len(item))), item, strict=True)
    if isinstance(item, MethodType):
        return [("", item.__self__)]
    if isinstance(item, FunctionType):
        if item.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
            return None
        return [*closure(item), *((name, item.__globals__[name]) for name in global_names(item))]
    if isinstance(item, Function):
        is_used = item.experimental_get_tracing_count() or hasattr(item, "concrete_functions")
        return None if is_used else [("", python_function(item))]
    if is_keras(item):
        if unbuilt_optimizer(item):
            return [("optimizer", item.optimizer)]
        return None if is_built(item) else ()
    if is_instance(item, "tensorflow", "AutoTrackable") or (is_model and not inspect.isclass(item)):
        attributes = getattr(item, "__dict__", {}).items()
        return [(name, part) for name, part in attributes if not name.startswith("_self_")]
    return None
