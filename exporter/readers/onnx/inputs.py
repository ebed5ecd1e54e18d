"""A model's inputs: which they are, and the sizes that the user gives them."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import ModelProto

from exporter.ir import Dim, Tensor, dims
from exporter.readers.onnx import protos
from exporter.readers.onnx.types import from_type
from exporter.readers.toolkit.shapes import bound_symbols

_FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every initializer had to be listed as an input, and none could be fed."""


class Inputs:
    """The inputs of the main graph, before and after the user has sized them."""

    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        listed = {each.name: from_type(each.type) for each in graph.input}
        stored = {each.name: each for each in graph.initializer}
        sparse = {each.values.name for each in graph.sparse_initializer}
        self.types = {n: t for n, t in listed.items() if n not in stored and n not in sparse}
        self.defaults: dict[str, Tensor] = {}
        """The stored tensors that stand in for inputs which are not fed."""
        if model.ir_version >= _FIRST_IR_WITH_DEFAULTS:
            names = (name for name in listed if name in stored)
            self.defaults = {n: protos.preview(protos.stored_tensor(stored[n])) for n in names}
        self.listed = self.types | {name: listed[name] for name in self.defaults}
        """The declared type of all that can be fed."""
        self._sizes: dict[str, Dim] = {}
        # Some exporters list every initializer as an input, without meaning that any be fed.
        settings = [name for name, tensor in self.defaults.items() if _is_setting(tensor)]
        if not len(settings) < len(self.defaults) == len(stored):
            self.types |= {name: listed[name] for name in settings}

    def give(self, given: Mapping[str, Tensor]) -> None:
        """Replace the open sizes of these inputs, and of all that share their symbols."""
        self._sizes = bound_symbols({name: self.listed[name].shape for name in given}, given)
        self.types = {name: self.bind(tensor) for name, tensor in self.types.items()}
        for name, tensor in given.items():
            self.types[name] = Tensor(self.listed[name].dtype or tensor.dtype, tensor.shape)

    def bind(self, tensor: Tensor) -> Tensor:
        """Return a declared type with the user's sizes in the place of their symbols."""
        if not self._sizes or not tensor.shape:
            return tensor
        sizes = (dims.as_size(dims.bind(size, self._sizes)) for size in tensor.shape)
        return Tensor(tensor.dtype, tuple(sizes))


def _is_setting(tensor: Tensor) -> bool:
    return tensor.shape == () or tensor.dtype in ("int64", "bool", "string")
