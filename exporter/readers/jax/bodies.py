"""The sub-jaxprs of loops, branches and calls, and where their inputs come from."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from exporter.ir import Binding, BodyKind
from exporter.readers.jax.compat import HIGH_LEVEL, called_function, expansion, scan_counts
from exporter.readers.jax.ops import is_free
from exporter.readers.jax.primitives import is_jax_code, stands_for

_CALLS = """jit pjit remat2 checkpoint composite compute_on eval_jaxpr fused_call xla_metadata_call
    custom_partitioning call closed_call core_call custom_jvp_call custom_vjp_call program_order
    custom_vjp_call_jaxpr custom_vmap_call""".split()  # noqa: SIM905
"""The primitives that only call a function."""
_FUNCTION_KEYS = ("jaxpr", "call_jaxpr", "fun_jaxpr", "call")
"""The parameters that may hold it."""


@dataclass(frozen=True, slots=True)
class Nested:
    """One sub-jaxpr, open or closed."""

    kind: BodyKind
    label: str
    jaxpr: Any
    bindings: list[Binding]
    written: tuple[Any, ...] = ()
    """The inputs that are changed in place, and so count as further results."""


def opened(jaxpr: Any) -> Any:
    """Return a jaxpr without its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def nested(equation: Any) -> list[Nested]:
    """Return the sub-jaxprs of an equation."""
    if (called := _called(equation)) is not None:
        bindings = [Binding(index) for index in range(len(equation.invars))]
        return [Nested(BodyKind.CALL, "", called, bindings)]
    rule = _RULES.get(equation.primitive.name)
    return rule(equation.params, len(equation.invars)) if rule else []


def called_name(equation: Any) -> str:
    """Return the name of the function that a call runs."""
    if equation.primitive.name in ("remat2", "checkpoint"):
        return "remat"
    function = called_function(equation, opened(_called(equation)))
    if is_jax_code(function.filename) and function.filename.endswith(f"{os.sep}pmap.py"):
        return "pmap"
    name = equation.params.get("name") or function.name
    return str(name).strip("_<>") or str(equation.primitive.name)


def is_small_call(equation: Any) -> bool:
    """Tell whether this calls one of JAX's own light functions, such as `relu` or `where`."""
    if (jaxpr := opened(_called(equation))) is None:
        return False
    return is_jax_code(called_function(equation, jaxpr).filename) and all(
        _called(each) is not None
        or (is_free(stands_for(each) or each.primitive.name) and each.primitive.name != "shard_map")
        for each in _equations(jaxpr)
    )


def _called(equation: Any) -> Any:
    """Return the jaxpr of an equation that only calls it."""
    called = None
    if equation.primitive.name in _CALLS:
        called = next((equation.params[x] for x in _FUNCTION_KEYS if x in equation.params), None)
    elif equation.primitive.name == HIGH_LEVEL:
        called = expansion(equation)
    jaxpr = opened(called)
    return (
        called if hasattr(jaxpr, "invars") and len(jaxpr.invars) == len(equation.invars) else None
    )


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for body in nested(equation):
            yield from _equations(opened(body.jaxpr))


def _carried(start: int, end: int) -> list[Binding]:
    return [Binding(index, feedback=index - start) for index in range(start, end)]


def _scan(params: Any, count: int) -> list[Nested]:
    fixed, carry_count = scan_counts(params)
    carried = fixed + carry_count
    slices = [Binding(index, sliced=True) for index in range(carried, count)]
    bindings = [*map(Binding, range(fixed)), *_carried(fixed, carried), *slices]
    return [Nested(BodyKind.BODY, "body", params["jaxpr"], bindings)]


def _while(params: Any, count: int) -> list[Nested]:
    tested = params["cond_nconsts"]
    fixed = tested + params["body_nconsts"]
    state = _carried(fixed, count)
    for_condition, for_body = map(Binding, range(tested)), map(Binding, range(tested, fixed))
    return [
        Nested(BodyKind.CONDITION, "cond", params["cond_jaxpr"], [*for_condition, *state]),
        Nested(BodyKind.BODY, "body", params["body_jaxpr"], [*for_body, *state]),
    ]


def _cond(params: Any, count: int) -> list[Nested]:
    branches, bindings = params["branches"], [*map(Binding, range(1, count))]
    if len(branches) == 2:  # The predicate is an index: false is 0.
        return [
            Nested(BodyKind.TRUE, "then", branches[1], bindings),
            Nested(BodyKind.FALSE, "else", branches[0], bindings),
        ]
    return [
        Nested(BodyKind.CASE, f"branch_{index}", branch, bindings)
        for index, branch in enumerate(branches)
    ]


def _per_device(params: Any, count: int) -> list[Nested]:
    shards = [Binding(index, sliced=True) for index in range(count)]
    return [Nested(BodyKind.BODY, "body", params.get("jaxpr") or params["call_jaxpr"], shards)]


_RULES: dict[str, Callable[[Any, int], list[Nested]]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "shard_map": _per_device,
    "xla_pmap": _per_device,
}
