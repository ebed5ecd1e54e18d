"""All that differs between versions of TensorFlow. Importing it refuses one that is too old."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.private import Private, PrivateMember
from exporter.readers.toolkit.versions import require_version

require_version("TensorFlow", tf.__version__, "2.15")

Function = tf.types.experimental.PolymorphicFunction
"""The type of a `tf.function`."""

function_def_to_graph = Private(
    "infer the shapes inside functions",
    "tensorflow.python.framework.function_def_to_graph:function_def_to_graph",
)
TRACES = PrivateMember(
    "read a tf.function without example inputs",
    "tensorflow.function._list_all_concrete_functions",
)
USES_AUTOGRAPH = PrivateMember("trace a tf.function again", "tensorflow.function._autograph")
WRAPPED_METHOD = PrivateMember("trace a method again", "tensorflow.function.__original_wrapped__")
_IS_BUILT = PrivateMember("keep an optimizer unbuilt", "tf_keras.optimizers.Optimizer._built")

_KERAS_3 = ("KerasSaveable", "Layer", "BaseOptimizer", "Metric")


def is_keras(item: Any) -> bool:
    """Tell a Keras layer, optimizer or metric, which knows how to copy itself."""
    return is_instance(item, "keras", *_KERAS_3, "_BaseOptimizer") or is_instance(
        item, "tf_keras", "Layer", "_BaseOptimizer"
    )


def uncopyable_parts(optimizer: Any) -> list[Any]:
    """Return what a copy of an optimizer must share: in Keras 2, its distribution strategy."""
    return [each for each in vars(optimizer).values() if isinstance(each, tf.distribute.Strategy)]


def is_built(item: Any) -> bool:
    """Tell whether a Keras object has its variables. An optimizer of Keras 2 says so privately."""
    if is_instance(item, "keras", "_BaseOptimizer") or is_instance(
        item, "tf_keras", "_BaseOptimizer"
    ):
        return bool(_IS_BUILT.of(item, False))
    return bool(getattr(item, "built", True))
