"""Runs a jaxpr one equation at a time, and shows each array, or its gradient, to an observer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from exporter.errors import UsageError
from exporter.ir import BodyKind, Graph, Node, NodeKind, Value
from exporter.readers.jax.bodies import nested, opened
from exporter.readers.jax.compat import HIGH_LEVEL, Literal, bind, scan_counts
from exporter.readers.jax.conversion import Converted, is_wrapper
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import Request
from exporter.running.feeds import as_array, observable

_Observer = Callable[[Value, Any], None]


def observe_run(closed: Any, converted: Converted, given: Sequence[Any], request: Request) -> None:
    """Run a program on the arrays that it was traced for. With `gradients`, run it backward too."""
    assert request.observe
    operands = list(map(_concrete, converted.inputs, given))
    shown = set(converted.graph.nodes)

    def run(look: Callable[[Value, Any], Any], arrays: Sequence[Any]) -> list[Any]:
        pairs = zip(converted.inputs, arrays, strict=True)
        seen = [look(value, x) if value.producer in shown else x for value, x in pairs]
        is_backward = arrays is not operands
        is_pooled = request.wants_only_statistics and not is_backward
        interpreter = _Interpreter(converted.nodes, look, is_backward, is_pooled)
        return interpreter.run(closed, seen, converted.graph)

    run(partial(_shown, request.observe), operands)
    if request.options.get("gradients") and request.observe_gradient:
        tap = partial(_tapped, request.observe_gradient)
        places = [
            at
            for at, value in enumerate(converted.inputs)
            if _is_real(operands[at]) and value.producer.kind is not NodeKind.BUFFER
        ]

        def real_outputs(varied: dict[int, Any]) -> list[Any]:
            return list(filter(_is_real, run(tap, [varied.get(*x) for x in enumerate(operands)])))

        outputs, backward = jax.vjp(real_outputs, {at: operands[at] for at in places})
        backward(_starts(outputs))


def _concrete(value: Value, given: Any) -> Any:
    if isinstance(given, InputSpec):
        return jnp.asarray(as_array(given, value.producer.path))
    if not isinstance(given, jax.ShapeDtypeStruct):
        return jnp.asarray(given)
    if jax.dtypes.issubdtype(given.dtype, jax.dtypes.prng_key):
        return jax.random.key(0)
    raise UsageError(
        f"{value.producer.path!r} has a shape but no values, so the model cannot be run. Pass real "
        "arrays, and give a Linen module its variables, as module.bind(variables) does."
    )


def _starts(outputs: list[Any]) -> list[Any]:
    """Return the gradient of the loss, which is a scalar output or else a random sum of all."""
    loss = next((each for each in outputs if not each.shape), None)
    if loss is not None:
        return [jnp.full_like(each, each is loss) for each in outputs]
    random = np.random.default_rng(0)
    return [jnp.asarray(random.standard_normal(each.shape), each.dtype) for each in outputs]


def _is_real(array: Any) -> bool:
    return hasattr(array, "dtype") and bool(jax.dtypes.issubdtype(array.dtype, jnp.floating))


def _has_nan_or_overflow(array: Any) -> bool:
    is_real = isinstance(array, jax.Array | np.ndarray) and _is_real(array)
    return is_real and not (np.asarray(array) < np.inf).all()


def _shown(observe: _Observer, value: Value, array: Any) -> Any:
    """Show an array of numbers. A random key, a token or a mutable array is none."""
    is_array = isinstance(array, jax.Array | np.ndarray | np.generic | int | float)
    dtype = getattr(array, "dtype", bool)
    if is_array and not jax.dtypes.issubdtype(dtype, jax.dtypes.extended):
        observe(value, observable(np.asarray(array)))
    return array


def _tapped(observe: _Observer, value: Value, array: Any) -> Any:
    """Return the array through an identity whose backward pass shows the gradient."""
    if not (isinstance(array, jax.core.Tracer) and _is_real(array)):
        return array
    tap = jax.custom_vjp(lambda x: x)
    tap.defvjp(lambda x: (x, None), lambda _, gradient: (_shown(observe, value, gradient),))
    return tap(array)


class _Interpreter:
    """One pass. `look` is given each value and its array, and returns the array to go on with."""

    def __init__(
        self,
        nodes: Mapping[tuple[Graph, int], Node],
        look: Callable[[Value, Any], Any],
        is_backward: bool,
        is_pooled: bool = False,
    ) -> None:
        self._is_pooled = is_pooled
        """Whether the trips of a loop are all measured as one."""
        self._nodes, self._look, self._is_backward = nodes, look, is_backward
        self._constants: set[Value] = set()

    def run(self, closed: Any, operands: Sequence[Any], graph: Graph) -> list[Any]:
        jaxpr = opened(closed)
        held = dict(zip(jaxpr.invars, operands, strict=True))
        held.update(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False))
        last_read = {id(x): at for at, each in enumerate(jaxpr.eqns) for x in each.invars}
        last_read |= dict.fromkeys(map(id, jaxpr.outvars), len(jaxpr.eqns))

        def read(variables: Sequence[Any]) -> list[Any]:
            return [x.val if isinstance(x, Literal) else held[x] for x in variables]

        for at, equation in enumerate(jaxpr.eqns):
            node = self._nodes.get((graph, id(equation)))
            if node:
                results = self._node(node, equation, read(equation.invars))
            elif is_wrapper(jaxpr):
                results = self.run(nested(equation)[0].jaxpr, read(equation.invars), graph)
            else:  # The graph leaves it out.
                results = bind(equation, read(equation.invars))
            held.update(zip(equation.outvars, results, strict=True))
            for each in (*equation.invars, *equation.outvars):
                if not isinstance(each, Literal) and last_read.get(id(each), at) <= at:
                    held.pop(each, None)
        return read(jaxpr.outvars)

    def _node(self, node: Node, equation: Any, operands: list[Any]) -> list[Any]:
        for value, array in zip(node.inputs, operands, strict=True):
            if value and value.producer.kind is NodeKind.CONSTANT and value not in self._constants:
                self._constants.add(value)
                self._look(value, array)
        results = self._bodies(node, equation, operands) if node.bodies else None
        if results is None:
            results = bind(equation, operands)
        return list(map(self._look, node.outputs, results))

    def _bodies(self, node: Node, equation: Any, operands: list[Any]) -> list[Any] | None:
        """Run a call, loop or branch by its bodies, unless only JAX can run it."""
        name, params = equation.primitive.name, equation.params
        bodies = [
            partial(self._body, *each, operands)
            for each in zip(nested(equation), node.bodies, strict=True)
        ]
        if node.bodies[0].kind is BodyKind.CALL:
            has_own_gradient = self._is_backward and name.startswith(("custom_", HIGH_LEVEL))
            return None if has_own_gradient else bodies[0](operands)
        if name == "cond":
            chosen = params["branches"][min(max(int(operands[0]), 0), len(bodies) - 1)]
            return bodies[[x.jaxpr is chosen for x in nested(equation)].index(True)](operands)
        if name == "while" and not opened(params["cond_jaxpr"]).outvars[0].aval.shape:
            fixed = params["cond_nconsts"] + params["body_nconsts"]
            while bodies[0](operands)[0]:
                operands = [*operands[:fixed], *bodies[1](operands)]
            return operands[fixed:]
        if name == "scan" and params["length"] and not equation.effects:
            return _scan(bodies[0], operands, params)
        return None

    def _body(
        self, source: Any, body: Any, first: Sequence[Any], operands: Sequence[Any]
    ) -> list[Any]:
        carried = (x.operand for x in source.bindings if x.feedback is not None)
        if self._is_pooled and any(
            _has_nan_or_overflow(operands[x]) > _has_nan_or_overflow(first[x]) for x in carried
        ):
            # Every op would get the NaN of an earlier trip, which would hide the one that made it.
            unseen = _Interpreter({}, lambda _, array: array, is_backward=False)
            return unseen._body(source, body, first, operands)
        arrays = []
        for formal, binding in zip(body.graph.inputs, source.bindings, strict=True):
            array, varies = (
                operands[binding.operand],
                binding.sliced or binding.feedback is not None,
            )
            arrays.append(self._look(formal.outputs[0], array) if varies else array)
        return self.run(source.jaxpr, arrays, body.graph)


def _scan(body: Callable[[list[Any]], list[Any]], operands: list[Any], params: Any) -> list[Any]:
    fixed, count = scan_counts(params)
    carried, scanned = operands[fixed : fixed + count], operands[fixed + count :]
    direction, rows = -1 if params["reverse"] else 1, []
    for trip in range(params["length"])[::direction]:
        results = body([*operands[:fixed], *carried, *(each[trip] for each in scanned)])
        carried = results[:count]
        rows.append(results[count:])
    return [*carried, *map(jnp.stack, zip(*rows[::direction], strict=True))]
