"""TensorFlow's tape is a graph of placeholders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras.src.utils import backend_utils

from exporter.ir.tensors import is_small
from exporter.readers.keras.live.tapes import Slot, Spec, link, literal
from exporter.readers.toolkit.patching import intercept


def _never(*_: Any) -> bool:
    return False


class BackendTape:
    """See `Tape`."""

    def __init__(self) -> None:
        self._graph = tf.__internal__.FuncGraph("trace")
        self._slots: dict[int, tuple[Any, Slot]] = {}

    def run(self, function: Callable[[list[Any]], None], specs: Sequence[Spec]) -> None:
        """Build the function's graph."""
        # A preprocessing layer that finds itself in a graph casts its input, as for `tf.data`.
        with self._graph.as_default(), intercept([(backend_utils, "in_tf_graph")], _never):
            function([tf.compat.v1.placeholder(dtype, shape) for shape, dtype in specs])
        for op in self._graph.get_operations():
            if op.type not in ("Const", "Placeholder"):
                link(op.type, [*map(self.slot, op.inputs)], [*map(self.slot, op.outputs)])
            elif op.type == "Const" and is_small((slot := self.slot(op.outputs[0])).shape):
                slot.values = literal(np.asarray(tf.get_static_value(op.outputs[0]))).values

    def slot(self, tensor: Any) -> Slot:
        """Return a tensor's slot."""
        if isinstance(tensor, np.ndarray):
            return literal(tensor)
        if id(tensor) not in self._slots:
            shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
            slot = Slot(tensor.dtype.name, shape)
            self._slots[id(tensor)] = tensor, slot
            if isinstance(tensor, tf.SparseTensor | tf.RaggedTensor):
                parts = tf.nest.flatten(tensor, expand_composites=True)
                link(type(tensor).__name__, [*map(self.slot, parts)], [slot])
        return self._slots[id(tensor)][1]

    def copy(self, tensor: Any) -> Any:
        """Return an `Identity` of a tensor."""
        return tf.identity(tensor)

    def is_outermost(self) -> bool:
        """Tell whether ops go to our graph, not to a function's."""
        return tf.compat.v1.get_default_graph() is self._graph
