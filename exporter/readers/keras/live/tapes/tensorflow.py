"""TensorFlow's tape is a graph of placeholders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from exporter.ir import Attr
from exporter.ir.tensors import is_small
from exporter.readers.keras.compat import UNCAST_VARIABLE, FuncGraph, Keras, graph_tests
from exporter.readers.keras.live.tapes import Slot, Spec, link, literal
from exporter.readers.toolkit.patching import intercept


def _settings(op: Any) -> dict[str, Attr]:
    """Return the flags, numbers and texts among an op's attributes."""
    found: dict[str, Attr] = {}
    for name, attr in sorted(op.node_def.attr.items()):
        if (kind := attr.WhichOneof("value")) in ("b", "i", "f", "s") and name[0] != "_":
            value = attr.s.decode(errors="replace") if kind == "s" else getattr(attr, kind)
            found[name] = value
        elif attr.list.i:
            found[name] = tuple(attr.list.i)
    return found


def _never(*_: Any) -> bool:
    return False


def _described(tensor: Any) -> Slot:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Slot(tensor.dtype.name, shape)


class BackendTape:
    """See `Tape`."""

    def __init__(self, keras: Keras) -> None:
        self._keras = keras
        self._graph = FuncGraph("trace")
        self._slots: dict[int, tuple[Any, Slot]] = {}

    def run(self, function: Callable[[list[Any]], None], specs: Sequence[Spec]) -> None:
        """Build the function's graph."""
        # A preprocessing layer that finds itself in a graph casts its input, as for `tf.data`.
        with self._graph.as_default(), intercept(graph_tests(self._keras), _never):
            function([tf.compat.v1.placeholder(dtype, shape) for shape, dtype in specs])
        for op in self._graph.get_operations():
            if op.type not in ("Const", "Placeholder", "ReadVariableOp"):
                operands, outputs = [*map(self.slot, op.inputs)], [*map(self.slot, op.outputs)]
                link(op.type, operands, outputs, _settings(op))
            elif op.type == "Const" and is_small((slot := self.slot(op.outputs[0])).shape):
                slot.values = literal(np.asarray(tf.get_static_value(op.outputs[0]))).values

    def slot(self, tensor: Any) -> Slot:
        """Return a tensor's slot."""
        if isinstance(tensor, np.ndarray):
            return literal(tensor)
        if tf.is_symbolic_tensor(tensor) and tensor.op.type == "ReadVariableOp":
            self._slots.setdefault(id(handle := tensor.op.inputs[0]), (handle, _described(tensor)))
            tensor = handle
        if id(tensor) not in self._slots:
            slot = _described(tensor)
            self._slots[id(tensor)] = tensor, slot
            if isinstance(tensor, tf.Variable):  # Its ops read a handle, one for each device.
                variable = UNCAST_VARIABLE.of(tensor, tensor)
                for part in getattr(variable, "values", [variable]):
                    handle = self._graph.capture(part.handle)
                    self._slots[id(handle)] = handle, slot
            elif isinstance(tensor, tf.SparseTensor | tf.RaggedTensor):
                parts = tf.nest.flatten(tensor, expand_composites=True)
                link(type(tensor).__name__, [*map(self.slot, parts)], [slot])
        return self._slots[id(tensor)][1]

    def copy(self, tensor: Any) -> Any:
        """Return an `Identity` of a tensor."""
        return tf.identity(tensor)

    def is_outermost(self) -> bool:
        """Tell whether ops go to our graph, not to a function's."""
        return tf.compat.v1.get_default_graph() is self._graph
