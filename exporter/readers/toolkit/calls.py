"""From the user's `inputs` and `kwargs` to the arguments of one call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from exporter.errors import MissingInputsError

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


@dataclass(frozen=True, slots=True)
class InputSpec:
    """An example input described on the command line. A reader makes its own tensor from it."""

    shape: tuple[int, ...]
    dtype: str = "float32"


def call_arguments(
    function: Callable[..., Any], inputs: Any, kwargs: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return positional and keyword arguments for `function`.

    A plain tuple holds positional arguments. A mapping whose keys all name parameters holds
    keyword arguments. Anything else, a named tuple included, is the one argument.
    """
    keywords = dict(kwargs or {})
    if inputs is None:
        return (), keywords
    if type(inputs) is tuple:
        return inputs, keywords
    if isinstance(inputs, Mapping) and inputs and _takes_as_keywords(function, inputs, keywords):
        return (), {**inputs, **keywords}
    return (inputs,), keywords


def argument_names(function: Callable[..., Any], count: int) -> list[str]:
    """Return a name for each of the first `count` positional arguments."""
    names: list[str] = []
    rest = "input"
    for parameter in _parameters(function):
        if parameter.kind in (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
        elif parameter.kind is _Parameter.VAR_POSITIONAL:
            rest = parameter.name
    extra = count - len(names)
    return names[:count] + [rest if extra == 1 else f"{rest}_{index}" for index in range(extra)]


def required_arguments(function: Callable[..., Any]) -> list[str]:
    """Return the names of the parameters that have no default."""
    return [
        parameter.name
        for parameter in _parameters(function)
        if parameter.default is _Parameter.empty and parameter.kind not in _VARIADIC
    ]


def missing_inputs(model_name: str, function: Callable[..., Any]) -> MissingInputsError:
    """Return the error for a model that has no example inputs. It shows the call to write."""
    names = required_arguments(function) or argument_names(function, 1)
    example = names[0] if len(names) == 1 else f"({', '.join(names)})"
    return MissingInputsError(
        f"{model_name} needs example inputs. Pass them as in export_to_tensorboard(model, logdir, "
        f"inputs={example}), or give the command one --input for each, such as "
        "--input 1x3x224x224:float32."
    )


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Built-in functions often have no signature.
        return []


def _takes_as_keywords(
    function: Callable[..., Any], inputs: Mapping[Any, Any], others: Mapping[str, Any]
) -> bool:
    parameters = _parameters(function)
    named = {each.name for each in parameters if each.kind not in _VARIADIC}
    if named.issuperset(inputs):
        return True
    # `**kwargs` takes the rest, unless a required parameter is waiting for the whole mapping.
    return (
        any(each.kind is _Parameter.VAR_KEYWORD for each in parameters)
        and all(isinstance(key, str) for key in inputs)
        and not (named and named.isdisjoint(inputs))
        and all(name in inputs or name in others for name in required_arguments(function))
    )
