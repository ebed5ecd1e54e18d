"""From a live model to the graph."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from exporter.errors import IncompleteGraphWarning, ModelRunError, UnsupportedVersionError
from exporter.ir import Graph, Scope, Tensor, Value
from exporter.ir.tensors import is_small
from exporter.ir.text import name_some
from exporter.readers.keras.arguments import leaves, output_names, split_arguments
from exporter.readers.keras.assembly import Assembly
from exporter.readers.keras.compat import INBOUND_NODES, Keras, LayerCall, Network, keras_of
from exporter.readers.keras.live import inputs as examples
from exporter.readers.keras.live.failures import ModelError, model_code
from exporter.readers.keras.live.layers import (
    add_call,
    call_arguments_of,
    has_sublayers,
    network_of,
    opens,
    sizes_of,
    variables,
)
from exporter.readers.keras.live.specs import Result, results_of
from exporter.readers.keras.live.state import preserved
from exporter.readers.keras.live.trace_nodes import add_trace
from exporter.readers.keras.live.tracing import trace
from exporter.readers.keras.live.values import observe_run
from exporter.readers.toolkit.reader import Request

_Values = dict[int, Value]
"""The value of each `KerasTensor`, by its id."""
_Results = list[tuple[str, Value]]


def read(model: Any, request: Request) -> Graph:
    """Read a model or layer, and leave it as it was."""
    with preserved(model):
        try:
            return _Walker(model, request).read(model)
        except ModelError as error:
            remedy = (
                "It needs real values, so call it once on real data before exporting it."
                if error.needs_values
                else "Check that the model can be called with these inputs."
            )
            raise ModelRunError(
                f"{type(model).__name__} raised {error} {remedy}"
            ) from error.__cause__


class _Walker:
    def __init__(self, model: Any, request: Request) -> None:
        self._keras = keras_of(model)
        self._assembly = Assembly(model.name)
        self._builder = self._assembly.builder
        self._request = request
        self._closed: dict[str, str] = {}
        """Why each layer that should have opened did not."""

    def read(self, model: Any) -> Graph:
        is_given = examples.has_examples(self._request)
        if (network := network_of(model)) and (self._keras.fixes_inputs(model) or not is_given):
            tensors = examples.network_inputs(model, network, self._request)
            values = [
                self._builder.input(examples.input_name(own), self._dtype(x), sizes_of(x))
                for own, x in zip(self._tensors(network.inputs), tensors, strict=True)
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
        graph = self._assembly.finish()
        if self._request.observe:
            observe_run(model, self._assembly, self._request)
        return graph

    def _dtype(self, tensor: Any) -> str:
        return self._keras.dtype_name(tensor.dtype)

    def _tensors(self, structure: Any) -> list[Any]:
        return [x for _, x in leaves(structure) if self._keras.is_symbolic(x)]

    def _called_model(self, model: Any) -> _Results:
        if examples.has_examples(self._request):
            (args, kwargs), has_dtypes = examples.example_call(model, self._request), True
        else:
            args, has_dtypes = examples.remembered_arguments(model)
            kwargs = dict(self._request.kwargs or {})
        values = {
            id(x): self._builder.input(label, self._dtype(x) if has_dtypes else None, sizes_of(x))
            for label, x in leaves(call_arguments_of(model, args, kwargs))
            if self._keras.is_symbolic(x)
        }
        if not self._keras.is_built(model):
            with model_code():
                model(*args, **kwargs)
        if network := network_of(model):
            return self._network(network, list(values.values()), ())
        if opens(model):
            return self._open(model, args, kwargs, values, (), None)
        return self._leaf(model, args, kwargs, values, (model.name,), None)

    def _network(self, network: Network, inputs: Sequence[Value], scope: Scope) -> _Results:
        """Add one call of a Functional model."""
        values: _Values = dict(zip(map(id, self._tensors(network.inputs)), inputs, strict=True))
        for call in _in_order(self._keras, network):
            results = self._call(call, values, scope)
            if outputs := self._tensors(call.outputs):
                values.update(zip(map(id, outputs), results, strict=True))
        return [(label, values[id(x)]) for label, x in leaves(network.outputs)]

    def _call(self, call: LayerCall, known: _Values, scope: Scope) -> list[Value]:
        layer, args, kwargs, outputs = call
        path = self._assembly.place(scope, layer.name, type(layer).__name__, id(layer))
        tensors = {id(x): x for x in self._tensors([args, kwargs])}
        current = {key: self._retyped(x, known[key]) for key, x in tensors.items()}
        values = {id(x): known[key] for key, x in current.items()}
        if values.keys() != tensors.keys():
            fill = self._keras.tree.map_structure
            (args, kwargs), outputs = fill(lambda x: current.get(id(x), x), (args, kwargs)), None
        if network := network_of(layer):
            given = next(iter(call_arguments_of(layer, args, kwargs).values()))
            operands = [values[id(x)] for x in _in_input_order(network, given) if id(x) in values]
            if len(operands) == len(self._tensors(network.inputs)):
                return [value for _, value in self._network(network, operands, path)]
        add = self._open if opens(layer) else self._leaf
        return [value for _, value in add(layer, args, kwargs, values, path, outputs)]

    def _retyped(self, declared: Any, value: Value) -> Any:
        """Return the tensor that the model was built with, or a new one if the value differs."""
        own = sizes_of(declared), self._dtype(declared)
        shape: Any = own[0] if value.shape is None else value.shape
        dtype = value.dtype or own[1]
        is_kept = (shape, dtype) == own or not self._keras.is_dense(declared)
        return declared if is_kept else self._keras.symbolic(shape, dtype)

    def _open(
        self, layer: Any, args: Any, kwargs: Any, values: _Values, path: Scope, outputs: Any
    ) -> _Results:
        """Add what a layer's `call` does or, if that cannot be traced, the layer as one node."""
        try:
            traced = trace(layer, args, kwargs)
        except (ModelError, UnsupportedVersionError) as error:
            place = path or (layer.name,)
            is_ours = isinstance(error, UnsupportedVersionError)
            try:
                results = self._leaf(layer, args, kwargs, values, place, outputs)
            except ModelError:  # Keras has traced it too, to learn its outputs.
                if path or not getattr(error, "needs_values", False):
                    raise
                results = self._leaf(layer, args, kwargs, values, place, ())
            cause = str(error) if is_ours else f"tracing raised {error}"
            if not is_ours and any(None in (value.shape or ()) for value in values.values()):
                cause += " Pass example inputs, so that all sizes are known."
            if is_ours or has_sublayers(layer) or not path:
                self._closed["/".join(path) or layer.name] = cause
            return results
        if traced.omission:
            self._closed["/".join(path) or layer.name] = traced.omission
        return add_trace(self._assembly, traced, values, path)

    def _leaf(
        self, layer: Any, args: Any, kwargs: Any, values: _Values, path: Scope, outputs: Any
    ) -> _Results:
        if outputs is None:
            with model_code():
                outputs = self._keras.output_spec(layer, args, kwargs)
        found, attrs = split_arguments(call_arguments_of(layer, args, kwargs), self._is_tensor)
        operands = [(label, values.get(id(x)) or self._literal(x, path[:-1])) for label, x in found]
        node = add_call(self._assembly, layer, path, operands, attrs)
        tensors = [values[id(x)] for _, x in found if id(x) in values]
        results = results_of(layer, args, kwargs, tensors, outputs) or [Result("")]
        return [(each.label, node.add_output(each.dtype, each.shape)) for each in results]

    def _literal(self, thing: Any, scope: Scope) -> Value:
        if not isinstance(thing, Tensor):
            shape = sizes_of(thing)
            array = self._keras.to_numpy(thing) if is_small(shape) else None
            values = None if array is None else tuple(array.ravel().tolist())
            thing = Tensor(self._dtype(thing), shape, values)
        return self._builder.constant("", thing, scope)

    def _is_tensor(self, thing: Any) -> bool:
        kinds = (self._keras.symbolic_type, self._keras.variable_type, np.ndarray)
        return isinstance(thing, kinds) or self._keras.is_tensor(thing)


def _in_order(keras: Keras, network: Network) -> list[LayerCall]:
    """Return each call after those that it reads, and after the layer's earlier calls."""
    depths = sorted(network.nodes_by_depth, reverse=True)
    nodes = (node for depth in depths for node in network.nodes_by_depth[depth])
    calls = {node: keras.call_of(node) for node in nodes if not node.is_input}
    if network.is_chain:
        for node, call in calls.items():
            calls[node] = call._replace(
                kwargs={k: v for k, v in call.kwargs.items() if k != "training"}
            )
    makers = {
        id(x): node
        for node, call in calls.items()
        for _, x in leaves(call.outputs)
        if keras.is_symbolic(x)
    }
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for node, call in calls.items():
        read = (id(x) for _, x in leaves([call.args, call.kwargs]))
        sorter.add(node, *(makers[key] for key in read if key in makers))
    for layer in {id(call.layer): call.layer for call in calls.values()}.values():
        for earlier, later in pairwise(each for each in INBOUND_NODES.of(layer) if each in calls):
            sorter.add(later, earlier)
    return [calls[node] for node in sorter.static_order()]


def _in_input_order(network: Network, given: Any) -> list[Any]:
    """Flatten a model's argument. A dictionary may name the inputs of a model that lists them."""
    if isinstance(given, dict) and not isinstance(network.inputs, dict):
        return [given.get(examples.input_name(each)) for _, each in leaves(network.inputs)]
    return [leaf for _, leaf in leaves(given)]
