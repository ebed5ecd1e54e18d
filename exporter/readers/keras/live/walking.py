"""From a live model to the graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any

import keras
import numpy as np

from exporter.errors import ExportError, IncompleteGraphWarning, ModelRunError
from exporter.ir import Graph, Scope, Tensor, Value
from exporter.ir.tensors import is_small
from exporter.readers.keras.arguments import leaves, output_names, split_arguments
from exporter.readers.keras.assembly import Assembly
from exporter.readers.keras.live import inputs as examples
from exporter.readers.keras.live.failures import gist, needs_values
from exporter.readers.keras.live.layers import (
    add_call,
    call_arguments_of,
    is_composite,
    network_of,
    variables,
)
from exporter.readers.keras.live.opening import add_trace
from exporter.readers.keras.live.specs import Result, results_of, sizes_of
from exporter.readers.keras.live.state import preserved
from exporter.readers.keras.live.tracing import trace
from exporter.readers.toolkit.reader import Request
from exporter.readers.toolkit.unknowns import name_some

_Values = dict[int, Value]
"""The value of each `KerasTensor`, by its id."""
_Results = list[tuple[str, Value]]


def read(model: Any, request: Request) -> Graph:
    """Read a Keras 3 model or layer, and leave it as it was."""
    with preserved(model):
        try:
            return _Walker(model.name, request).read(model)
        except ExportError:
            raise
        except Exception as error:
            remedy = (
                "It needs real values, so call it once on real data before exporting it."
                if needs_values(error)
                else "Check that the model can be called with these inputs."
            )
            raise ModelRunError(
                f"{type(model).__name__} raised {type(error).__name__}: {gist(error)} {remedy}"
            ) from error


class _Walker:
    def __init__(self, name: str, request: Request) -> None:
        self._assembly = Assembly(name)
        self._builder = self._assembly.builder
        self._request = request
        self._closed: dict[str, str] = {}
        """Why each layer that should have opened did not."""

    def read(self, model: Any) -> Graph:
        if network := network_of(model):
            tensors = examples.network_inputs(network, self._request)
            values = [
                self._builder.input(examples.input_name(own), x.dtype, sizes_of(x))
                for own, x in zip(network.inputs, tensors, strict=True)
            ]
            results = self._network(network, values, ())
        else:
            results = self._called_model(model)
        names = output_names([label for label, _ in results])
        for name, (_, value) in zip(names, results, strict=True):
            self._builder.output(name, value)
        for path, variable, weight in variables(model):
            self._assembly.weight(id(variable), weight, path)
        if self._closed:
            self._request.warn(
                IncompleteGraphWarning(
                    f"Some layers inside {name_some(list(self._closed))} are not shown: "
                    f"{next(iter(self._closed.values()))}"
                )
            )
        return self._assembly.finish()

    def _called_model(self, model: Any) -> _Results:
        is_given = examples.has_examples(self._request)
        find_call = examples.example_call if is_given else examples.remembered_call
        args, kwargs = find_call(model, self._request)
        values = {
            id(x): self._builder.input(label, x.dtype if is_given else None, sizes_of(x))
            for label, x in leaves(call_arguments_of(model, args, kwargs))
            if isinstance(x, keras.KerasTensor)
        }
        if not all(layer.built for layer in model._flatten_layers()) and not model._called:
            model(*args, **kwargs)
        if network := network_of(model):
            return self._network(network, list(values.values()), ())
        if is_composite(model) or not type(model).__module__.startswith("keras."):
            return self._open(model, args, kwargs, values, (), None)
        return self._leaf(model, args, kwargs, values, (model.name,), None)

    def _network(self, network: Any, inputs: Sequence[Value], scope: Scope) -> _Results:
        """Add one call of a Functional model."""
        values: _Values = dict(zip(map(id, network.inputs), inputs, strict=True))
        for call in _in_order(network):
            results = self._call(call, values, scope)
            values.update(zip(map(id, call.outputs), results, strict=True))
        return [(label, values[id(x)]) for label, x in leaves(network._outputs_struct)]

    def _call(self, call: Any, known: _Values, scope: Scope) -> list[Value]:
        layer, tensors = call.operation, call.arguments.keras_tensors
        path = self._assembly.place(scope, layer.name, type(layer).__name__, id(layer))
        args, kwargs, outputs = call.arguments.args, call.arguments.kwargs, call.outputs
        values = {id(x): known[id(x)] for x in tensors}
        if any(_type_of(values[id(x)], x) != (sizes_of(x), x.dtype) for x in tensors):
            fresh = {id(x): keras.KerasTensor(*_type_of(values[id(x)], x)) for x in tensors}
            values = {id(fresh[key]): value for key, value in values.items()}
            (args, kwargs), outputs = call.arguments.fill_in(fresh), None
        if network := network_of(layer):
            given = next(iter(call_arguments_of(layer, args, kwargs).values()))
            operands = [values[id(x)] for x in _in_input_order(network, given) if id(x) in values]
            if len(operands) == len(network.inputs):
                return [value for _, value in self._network(network, operands, path)]
        add = self._open if is_composite(layer) else self._leaf
        return [value for _, value in add(layer, args, kwargs, values, path, outputs)]

    def _open(
        self, layer: Any, args: Any, kwargs: Any, values: _Values, path: Scope, outputs: Any
    ) -> _Results:
        """Add what a layer's `call` does or, if that cannot be traced, the layer as one node."""
        try:
            traced = trace(layer, args, kwargs)
        except Exception as error:  # The user's code, or a backend that needs real values.
            place = path or (layer.name,)
            try:
                results = self._leaf(layer, args, kwargs, values, place, outputs)
            except Exception:  # Keras has traced it too, to learn its outputs.
                if path or not needs_values(error):
                    raise
                results = self._leaf(layer, args, kwargs, values, place, ())
            cause = f"tracing raised {type(error).__name__}: {gist(error)}"
            if any(None in (value.shape or ()) for value in values.values()):
                cause += " Pass example inputs, so that all sizes are known."
            self._closed["/".join(path) or layer.name] = cause
            return results
        if traced.omission:
            self._closed["/".join(path) or layer.name] = traced.omission
        return add_trace(self._assembly, traced, values, path)

    def _leaf(
        self, layer: Any, args: Any, kwargs: Any, values: _Values, path: Scope, outputs: Any
    ) -> _Results:
        if outputs is None:
            outputs = layer.compute_output_spec(*args, **kwargs)
        found, attrs = split_arguments(call_arguments_of(layer, args, kwargs), _is_tensor)
        operands = [(label, values.get(id(x)) or self._literal(x, path[:-1])) for label, x in found]
        node = add_call(self._assembly, layer, path, operands, attrs)
        tensors = [values[id(x)] for _, x in found if id(x) in values]
        results = results_of(layer, args, kwargs, tensors, outputs) or [Result("")]
        return [(each.label, node.add_output(each.dtype, each.shape)) for each in results]

    def _literal(self, thing: Any, scope: Scope) -> Value:
        if not isinstance(thing, Tensor):
            shape = sizes_of(thing)
            array = keras.ops.convert_to_numpy(thing) if is_small(shape) else None
            values = None if array is None else tuple(array.ravel().tolist())
            thing = Tensor(keras.backend.standardize_dtype(thing.dtype), shape, values)
        return self._builder.constant("", thing, scope)


def _in_order(network: Any) -> Iterable[Any]:
    """Return each call after those that it reads, and after the layer's earlier calls."""
    depths = sorted(network._nodes_by_depth, reverse=True)
    calls = [x for depth in depths for x in network._nodes_by_depth[depth] if not x.is_input]
    makers = {id(tensor): call for call in calls for tensor in call.outputs}
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for call in calls:
        sorter.add(call, *(makers[id(x)] for x in call.input_tensors if id(x) in makers))
    own = set(calls)
    for layer in network.operations:
        for earlier, later in pairwise(each for each in layer._inbound_nodes if each in own):
            sorter.add(later, earlier)
    return sorter.static_order()


def _is_tensor(thing: Any) -> bool:
    kinds = (keras.KerasTensor, keras.Variable, np.ndarray)
    return isinstance(thing, kinds) or bool(keras.ops.is_tensor(thing))


def _type_of(value: Value, declared: Any) -> tuple[Any, str]:
    """Return a value's shape and dtype, or else those that the model was built with."""
    return sizes_of(declared) if value.shape is None else value.shape, value.dtype or declared.dtype


def _in_input_order(network: Any, given: Any) -> list[Any]:
    """Flatten a model's argument. A dictionary may name the inputs of a model that lists them."""
    if isinstance(given, dict) and not isinstance(network._inputs_struct, dict):
        return [given.get(each.name) for each in network.inputs]
    return [leaf for _, leaf in leaves(given)]
