"""What differs between releases of JAX and Flax."""

from __future__ import annotations

import math
import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax

from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.private import Private
from exporter.readers.toolkit.versions import require_version

require_version("jax", jax.__version__, "0.4.35")

# These come after the check, since an older JAX lacks some.
from jax.export import is_symbolic_dim  # noqa: E402
from jax.extend.core import Literal, Var  # noqa: E402

__all__ = ["Literal", "Var", "is_symbolic_dim"]

set_xla_metadata = Private(
    "trace a function apart from JAX's caches", "jax.experimental.xla_metadata:set_xla_metadata"
)

_SOURCE_INFO = re.compile(r"(?P<name>.*?)( at (?P<file>.*):\d+)?")
_KEY_FIELDS = ("key", "name", "idx")

HIGH_LEVEL = "call_hi_primitive"
"""The primitive of an operation that JAX spells out only when it compiles, such as `nonzero`."""
_expansions: dict[int, Any] = {}


class Function(NamedTuple):
    """The Python function that a jaxpr was traced from. What is unknown is empty."""

    name: str = ""
    filename: str = ""


def expansion(equation: Any) -> Any:
    """Return what a high-level operation compiles to, if that has the same results."""
    (operation,) = equation.params.values()
    if id(operation) not in _expansions:  # Each reader of the equation must get the same jaxpr.
        traced = jax.jit(lambda *xs: bind(equation, xs)).trace(*(x.aval for x in equation.invars))
        try:
            _expansions[id(operation)] = traced.lojax.jaxpr
        except NotImplementedError:  # Only a compiler of kernels knows it.
            return None
        weakref.finalize(operation, _expansions.pop, id(operation))
    jaxpr = _expansions[id(operation)]
    return jaxpr if len(jaxpr.outvars) == len(equation.outvars) else None


def called_function(equation: Any, jaxpr: Any) -> Function:
    """Return the function behind a call of this open jaxpr."""
    if equation.primitive.name != HIGH_LEVEL:
        return traced_function(jaxpr)
    (operation,) = equation.params.values()
    if hasattr(wrapped := getattr(operation, "traced", operation), "jaxpr"):
        return traced_function(wrapped.jaxpr)
    kind = type(operation)
    return Function(kind.__name__.lower(), getattr(sys.modules[kind.__module__], "__file__", ""))


def traced_function(jaxpr: Any) -> Function:
    """Return the function behind an open jaxpr."""
    if jaxpr.debug_info is None:
        return _function_on_stack(jaxpr)
    found = _SOURCE_INFO.fullmatch(jaxpr.debug_info.func_src_info or "")
    return Function(found["name"], found["file"] or "") if found else Function()


def _function_on_stack(jaxpr: Any) -> Function:
    """Before 0.5.1 only `jit` notes its function, but the stack of an equation shows any other."""
    if not jaxpr.eqns:
        return Function()
    first, called = jaxpr.eqns[0], Function()
    if len(jaxpr.eqns) == 1 and first.primitive.name == "pjit":  # As in `custom_jvp(jit(relu))`.
        return traced_function(first.params["jaxpr"].jaxpr)
    for code, _ in frames(first):
        if code.co_name == "call_wrapped":  # How JAX calls a function that it traces.
            return called
        if not code.co_filename.endswith("traceback_util.py"):
            called = Function(code.co_name, code.co_filename)
    return Function()


def frames(equation: Any) -> Iterator[tuple[Any, int]]:
    """Yield the code and the offset in it of each frame, innermost first."""
    traceback = equation.source_info.traceback
    return zip(*traceback.raw_frames(), strict=True) if traceback else iter(())


def argument_names(jaxpr: Any) -> list[str | None]:
    """Return the name of each input of an open jaxpr, where it has one."""
    names = jaxpr.debug_info and jaxpr.debug_info.arg_names
    return list(names or [None] * len(jaxpr.invars))


def key_name(key: Any) -> str:
    """Spell one step of a pytree path, without the brackets."""
    name = next((getattr(key, each) for each in _KEY_FIELDS if hasattr(key, each)), key)
    return ".".join(map(str, name)) if isinstance(name, tuple) else str(name)


def is_nnx(thing: Any) -> bool:
    """Tell whether this is an object of Flax NNX that holds state, such as a module."""
    return is_instance(thing, "flax", "Pytree", "Object")


def is_jitted_by_equinox(thing: Any) -> bool:
    """Tell what `filter_jit` returns."""
    return is_instance(thing, "equinox", "_JitWrapper")


def variable_class(thing: Any) -> type | None:
    """Return the kind of an NNX variable. Before Flax 0.11, a state holds stand-ins for them."""
    if is_instance(thing, "flax", "Variable"):
        return type(thing)
    return thing.type if is_instance(thing, "flax", "VariableState") else None


def device_count(params: Any) -> int | None:
    """Return on how many devices a `pmap` or `shard_map` runs its body, given its parameters."""
    if "mesh" not in params:
        return params.get("axis_size")  # type: ignore[no-any-return]
    sizes = params["mesh"].shape
    manual = params.get("newly_manual_axes", params.get("manual_axes"))
    axes = set(sizes).difference(params.get("auto", ())) if manual is None else manual
    return math.prod(int(sizes[axis]) for axis in axes)


def scan_counts(params: Any) -> tuple[int, int]:
    """Return how many of a scan's operands are fixed, and how many more are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].unpack()
    return len(fixed), len(carried)


def written_operand(effect: Any, equation: Any) -> Any:
    """Return the mutable array that an effect is about."""
    return effect.input if hasattr(effect, "input") else equation.invars[effect.input_index]


def bind(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """Run one equation. Older releases pass its functions apart from its parameters."""
    found = equation.primitive.get_bind_params(equation.params)
    functions, params = found if isinstance(found, tuple) else ((), found)
    results = equation.primitive.bind(*functions, *operands, **params)
    return list(results) if equation.primitive.multiple_results else [results]
