"""Calls a model on real tensors, and shows each of them to an observer.

The graph comes from a call without values. Each real call of a layer or of `keras.ops` is matched
with the next node of that layer or function whose operands and results fit. The result of a
backend's own op, such as `x + y` in a custom layer, is seen only where such a call reads it.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from exporter.ir import Graph, Node, Value
from exporter.readers.keras.arguments import by_name, leaves, split_arguments
from exporter.readers.keras.assembly import Assembly
from exporter.readers.keras.compat import keras_of
from exporter.readers.keras.live import inputs as examples
from exporter.readers.keras.live.control_flow import tensorflow_control_flow
from exporter.readers.keras.live.failures import model_code
from exporter.readers.keras.live.layers import call_arguments_of, network_of, variables
from exporter.readers.toolkit.calls import argument_names, missing_inputs
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.reader import Request
from exporter.running.feeds import as_array, is_array, observable


def observe_run(model: Any, assembly: Assembly, request: Request) -> None:
    """Run a model whose graph has been assembled. No variable changes."""
    assert request.observe
    if not examples.has_examples(request):
        raise missing_inputs(type(model).__name__, model.call)
    keras, graph = keras_of(model), assembly.builder.graph
    run = _Run(model, assembly, request.observe)
    for _, variable, _ in variables(model):
        run.show(assembly.weights[id(variable)][1], keras.ops.convert_to_tensor(variable))
    args, kwargs = _real_call(model, request)
    for value, tensor in _inputs(model, graph, args, kwargs):
        run.show(value, tensor)
    with keras.unchanged(model), run.watching(), model_code():
        result = model(*args, **kwargs)
    tensors = [x for _, x in leaves(result) if keras.is_tensor(x)]
    if len(tensors) == len(graph.outputs):
        for node, tensor in zip(graph.outputs, tensors, strict=True):
            run.show(node.inputs[0], tensor)


def _real_call(model: Any, request: Request) -> examples.Arguments:
    keras = keras_of(model)
    labels = map(str, range(1 << 20))

    def real(thing: Any) -> Any:
        if not is_array(thing) or keras.is_tensor(thing):
            return thing
        array = as_array(thing, next(labels))
        is_default = array.dtype == np.float64
        return keras.ops.convert_to_tensor(
            array, keras.keras.backend.floatx() if is_default else None
        )

    args, kwargs = keras.tree.map_structure(real, examples.given_call(model, request))
    if (network := network_of(model)) and keras.fixes_inputs(model):
        listed = examples.in_declared_order(model, network, args, kwargs)
        supply = iter(listed)
        packed = keras.tree.map_structure(lambda _: next(supply), network.inputs)
        return (packed,), {name: each for name, each in kwargs.items() if name != "inputs"}
    return args, kwargs


def _inputs(model: Any, graph: Graph, args: Any, kwargs: Any) -> Iterator[tuple[Value, Any]]:
    given = [x for _, x in leaves(call_arguments_of(model, args, kwargs)) if is_array(x)]
    if len(given) == len(graph.inputs):
        yield from zip((node.outputs[0] for node in graph.inputs), given, strict=True)


class _Run:
    def __init__(
        self, model: Any, assembly: Assembly, observe: Callable[[Value, Any], None]
    ) -> None:
        self._keras, self._observe = keras_of(model), observe
        self._pending: dict[Hashable, list[tuple[Node, list[str]]]] = defaultdict(list)
        for node in assembly.builder.graph.nodes:
            if node in assembly.callees:
                callee, labels = assembly.callees[node]
                self._pending[callee].append((node, labels))
        self._holders: dict[Value, weakref.ref[Any]] = {}
        """The tensor of each value that has been shown."""
        self._is_muted = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        keras = self._keras
        flows = [target for target, _ in (*keras.control_flow(), *tensorflow_control_flow(keras))]
        with ExitStack() as stack:
            calls = [(keras.operation_type, "__call__"), *keras.functions()]
            stack.enter_context(intercept(calls, self._call))
            stack.enter_context(
                intercept([*flows, *keras.shape_inference_calls()], self._unwatched)
            )
            yield

    def show(self, value: Value | None, tensor: Any) -> None:
        """Show a value once, if this is a tensor with elements that fits it."""
        if value and value not in self._holders and self._fits(value, tensor):
            self._holders[value] = weakref.ref(tensor)
            if (array := as_array(tensor)).dtype.kind not in "OSU":
                self._observe(value, observable(array))

    def _fits(self, value: Value, tensor: Any) -> bool:
        is_traced = is_instance(tensor, "jax", "Tracer") or getattr(tensor, "is_meta", False)
        is_eager = hasattr(tensor, "numpy") or hasattr(tensor, "block_until_ready")
        if is_traced or not is_eager or not self._keras.is_tensor(tensor):
            return False
        shape = tuple(tensor.shape)
        sizes = shape if value.shape is None else value.shape
        pairs = zip(sizes, shape, strict=False)
        return len(sizes) == len(shape) and all(a == b or not isinstance(a, int) for a, b in pairs)

    def _unwatched(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        was_muted, self._is_muted = self._is_muted, True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_muted = was_muted

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        is_layer = function.__name__ == "__call__"
        callee = id(args[0]) if is_layer else function.__name__.title().replace("_", "")
        if self._is_muted or (is_layer and callee not in self._pending):  # It may open.
            return function(*args, **kwargs)
        if is_layer:
            arguments = call_arguments_of(args[0], args[1:], kwargs)
        else:
            arguments = by_name(argument_names(function, len(args)), args, kwargs)
        operands = dict(split_arguments(arguments, self._keras.is_tensor)[0])
        result = self._unwatched(function, args, kwargs)
        tensors = [x for _, x in leaves(result) if self._keras.is_tensor(x)]
        if is_layer or not any(x is y for x in tensors for y in operands.values()):
            self._unwatched(self._match, (self._pending.get(callee, []), operands, tensors), {})
        return result

    def _match(
        self, pending: list[tuple[Node, list[str]]], operands: dict[str, Any], results: list[Any]
    ) -> None:
        for place, (node, labels) in enumerate(pending):
            read = [(x, operands.get(label)) for label, x in zip(labels, node.inputs, strict=False)]
            is_alike = len(results) == len(node.outputs) and all(
                map(self._fits, node.outputs, results)
            )
            if is_alike and not any(self._is_another(value, tensor) for value, tensor in read):
                del pending[place]
                for value, tensor in (*read, *zip(node.outputs, results, strict=True)):
                    self.show(value, tensor)
                return

    def _is_another(self, value: Value | None, tensor: Any) -> bool:
        """Tell that a tensor is known to hold some value, and that this one is held elsewhere."""
        if tensor is None or value not in self._holders or self._holders[value]() is tensor:
            return False
        return any(holder() is tensor for holder in self._holders.values())
