"""Works out what to call, and which arrays take part, for each kind of model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from exporter.readers.jax.compat import is_jitted_by_equinox, is_nnx
from exporter.readers.jax.pytrees import (
    Root,
    abstract,
    holds_model,
    is_equinox,
    is_variables,
)
from exporter.readers.jax.recognition import referents
from exporter.readers.toolkit.calls import (
    argument_names,
    call_arguments,
    missing_inputs,
    required_arguments,
)
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request

_APPLY_OPTIONS = ("rngs", "mutable", "capture_intermediates")


@dataclass(frozen=True, slots=True)
class Target:
    """A call to trace."""

    roots: list[Root]
    call: Callable[[list[Any]], Any]
    """Makes the call, given a copy of each root."""


@dataclass(frozen=True, slots=True)
class _Arguments:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def roots(self, function: Any, model: Any) -> list[Root]:
        if not (self.args or self.kwargs) and required_arguments(function):
            raise missing_inputs(getattr(model, "__name__", type(model).__name__), function)
        names = [*argument_names(function, len(self.args)), *self.kwargs]
        values = [*self.args, *self.kwargs.values()]
        return [Root(name, value) for name, value in zip(names, values, strict=True)]

    def call(self, function: Callable[..., Any], values: list[Any]) -> Any:
        count = len(self.args)
        return function(*values[:count], **dict(zip(self.kwargs, values[count:], strict=False)))


def find_target(model: Any, request: Request) -> Target:
    """Return the call that shows a model."""
    fixed: tuple[Any, ...] = ()
    kwargs = dict(request.kwargs or {})
    while isinstance(model, functools.partial) or is_jitted_by_equinox(model):
        if isinstance(model, functools.partial):
            model, fixed, kwargs = model.func, (*model.args, *fixed), model.keywords | kwargs
        else:
            model = model.__wrapped__
    owner = getattr(model, "__self__", model)
    method = "__call__" if owner is model else getattr(model, "__func__", model).__name__
    is_linen = is_instance(owner, "flax", "Module") and not is_nnx(owner)
    function = getattr(owner, "__call__" if method == "apply" else method) if is_linen else model
    args, kwargs = call_arguments(function, request.inputs, kwargs)
    arguments = _Arguments((*fixed, *args), kwargs)
    if is_linen and method != "init":
        return _linen(owner, method, arguments)
    if is_nnx(owner) or (is_equinox(owner) and not hasattr(owner, "__wrapped__")):
        roots = [Root("", owner), *arguments.roots(getattr(owner, method), owner)]
        return Target(roots, lambda values: arguments.call(getattr(values[0], method), values[1:]))
    roots = [*arguments.roots(model, model), *_captured(model, arguments)]
    return Target(roots, functools.partial(arguments.call, model))


def _captured(function: Any, arguments: _Arguments) -> Iterator[Root]:
    """Yield the modules and weights that a function reaches without being passed them."""
    seen = set(map(id, (*arguments.args, *arguments.kwargs.values())))
    for name, thing in referents(function):
        if id(thing) not in seen and holds_model(name, thing) and not hasattr(thing, "__wrapped__"):
            seen.add(id(thing))
            yield Root(name, thing, is_optional=True)


def _linen(module: Any, method: str, arguments: _Arguments) -> Target:
    """Apply a module to the variables that it is given or bound to, else to abstract ones."""
    args, kwargs, variables = arguments.args, dict(arguments.kwargs), None
    if module.scope is not None:
        module, variables = module.unbind()
    elif args and (is_variables(args[0]) or (method == "apply" and isinstance(args[0], Mapping))):
        variables, *rest = args
        args = tuple(rest)
    chosen = kwargs.pop("method", None) or ("__call__" if method == "apply" else method)
    function = getattr(module, chosen if isinstance(chosen, str) else chosen.__name__, chosen)
    options = {name: kwargs.pop(name) for name in _APPLY_OPTIONS if name in kwargs}
    # Linen draws from the stream `params` for any other that is missing.
    key = jax.eval_shape(lambda: jax.random.key(0))
    rngs = Root("rng", options.pop("rngs", None) or key, is_optional=True)
    arguments = _Arguments(args, kwargs)
    inputs = [rngs, *arguments.roots(function, module)]

    def streams(given: Any) -> Any:
        return given if isinstance(given, Mapping) else {"params": given}

    def initialise(*tracers: Any) -> Any:
        supply = iter(tracers)
        given, *values = (root.rebuild(supply) for root in inputs)
        seeds = {"params": jax.random.key(0), **streams(given)}
        return arguments.call(functools.partial(module.init, seeds, method=chosen), values)

    def apply(values: list[Any]) -> Any:
        state, given, *rest = values
        settings = {"mutable": True, **options, "rngs": streams(given), "method": chosen}
        result = arguments.call(functools.partial(module.apply, state, **settings), rest)
        return result if "mutable" in options else result[0]

    if variables is None:
        arrays = (abstract(array) for root in inputs for array, _ in root.arrays())
        variables = jax.eval_shape(initialise, *arrays)
    return Target([Root("variables", {"params": {}, **variables}), *inputs], apply)
