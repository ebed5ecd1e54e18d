"""The values of a model's weights: a frozen graph's constants, and a checkpoint's variables."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorboard.util.tensor_util import make_ndarray

from exporter.errors import MalformedError, MissingDependencyError, UnsupportedModelError
from exporter.ir.weights import Weights
from exporter.readers.tensorflow import recognise
from exporter.readers.tensorflow.attrs import read_dtype
from exporter.readers.tensorflow.messages import message_class
from exporter.readers.tensorflow.recognise import Container
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.text_messages import parse_text_message
from exporter.readers.toolkit.weight_values import is_learnable, live_weight, unique_name

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


@dataclass(frozen=True, slots=True)
class _Variable:
    """Is read only when NumPy asks for its elements."""

    checkpoint: Any
    key: str
    dtype: Any
    shape: list[int]

    def __array__(self, *_: Any, **__: Any) -> Any:
        return np.asarray(self.checkpoint.get_tensor(self.key))


def of_file(file: ModelFile) -> Weights:
    """Return the weights of a GraphDef, a MetaGraph or a SavedModel."""
    source = (recognise.saved_model_file(file) if file.is_dir else None) or file
    binary = recognise.binary_container(source.data)
    if not (container := binary or (not source.is_dir and recognise.text_container(source))):
        raise UnsupportedModelError(f"{file} is a log, which holds no weights. Pass the model.")
    message = message_class(container)()
    if binary:
        message.ParseFromString(source.data[:])
    else:
        parse_text_message(source.text(), message)
    if container is Container.GRAPH:
        return of_message(message)
    if container is Container.META_GRAPH:
        index = source.beside(f"{os.path.splitext(source.name)[0]}.index")
    else:
        message, index = message.meta_graphs[0], source.beside("variables/variables.index")
    return _constants(message) | dict(_variables(index)) if index else of_message(message)


def of_message(message: Any) -> Weights:
    """Return the weights of a frozen graph. One with variables cannot be compared by itself."""
    if any(node.op in _VARIABLES for node in getattr(message, "graph_def", message).node):
        raise UnsupportedModelError(
            "The TensorFlow graph has variables, but no checkpoint with their values. Pass a "
            "SavedModel with its folder of variables, or a .meta file beside its .index."
        )
    return _constants(message)


def _constants(message: Any) -> Weights:
    graph, weights = getattr(message, "graph_def", message), Weights()
    functions = (node for function in graph.library.function for node in function.node_def)
    for node in (each for each in (*graph.node, *functions) if each.op == "Const"):
        tensor = node.attr["value"].tensor
        size = math.prod(each.size for each in tensor.tensor_shape.dim)
        if is_learnable(read_dtype(tensor.dtype) or "", size):
            try:
                array = make_ndarray(tensor)
            except (ValueError, TypeError, MemoryError) as error:
                raise MalformedError(f"the data of {node.name!r} does not fit its type") from error
            weights[unique_name(node.name, weights)] = live_weight(node.name, array)
    return weights


def _variables(index: ModelFile) -> Iterator[tuple[str, Any]]:
    try:
        import tensorflow as tf
    except ImportError as error:
        raise MissingDependencyError(
            "Reading a checkpoint's values needs TensorFlow. Run: pip install tensorflow"
        ) from error
    try:
        checkpoint = tf.train.load_checkpoint(index.location.removesuffix(".index"))
    except (tf.errors.OpError, ValueError, RuntimeError) as error:
        raise index.damaged("a TensorFlow checkpoint", error) from error
    dtypes = checkpoint.get_variable_to_dtype_map()
    for key, shape in sorted(checkpoint.get_variable_to_shape_map().items()):
        if dtypes[key].is_numpy_compatible and dtypes[key] != tf.string:
            variable = _Variable(checkpoint, key, dtypes[key], shape)
            yield key.removesuffix(_VALUE), live_weight(key, variable)
