"""The callback for the `fit` of Keras 2, `tf_keras` and, on any backend, Keras 3."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras

from exporter.api.read import as_graph
from exporter.callbacks.compat import REPLICA_SPECS
from exporter.callbacks.graph_log import GraphLog, is_first_process, sibling_callbacks
from exporter.errors import ExportError
from exporter.ir import Graph
from exporter.readers.keras.compat import (
    PACKAGES,
    Keras,
    Keras2Callback,
    first_batch_of_jax,
    keras_of,
)
from exporter.readers.toolkit.objects import is_instance
from exporter.reporting import Warn


class GraphCallback(Keras2Callback, keras.callbacks.Callback):
    """Logs the model's graph, with the shapes of the first batch of each fit, in `logdir/graph`.

    Args:
        logdir: A path, a URL or a `SummaryWriter`. The default is that of a `TensorBoard` callback
            in the same fit, or else `logs`.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        strict: Stop training with `ExportError`, in place of any warning.

    """

    def __init__(
        self, logdir: Any = None, *, name: str | None = None, strict: bool = False
    ) -> None:
        super().__init__()
        self._log = GraphLog.of(logdir, name, strict)
        self._default = "logs"
        self._is_due = False
        self._inputs: Any = None
        """The first batch's inputs, without their values, until the graph is logged."""

    def on_train_begin(self, logs: Any = None) -> None:
        """Let the first process wait for the first batch."""
        boards = [x for x in sibling_callbacks(self) if _is_tensorboard(x)]
        self._default = boards[0].log_dir if boards else "logs"
        self._is_due, self._inputs = False, None
        try:
            self._is_due = _is_chief(self.model)
        except ExportError as error:  # This Keras is too old.
            self._log.fail(error)

    # To override `on_train_batch_end` would make Keras wait for the device after every batch.
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Watch the first batch go in, and log before the second, when the model is built."""
        if self._is_due:
            self._is_due = False
            self._watch(self.model)
        else:
            self._write()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Log now if the epoch had a single batch."""
        self._write()

    def _watch(self, model: Any) -> None:
        train, own = model.train_function, keras_of(model)

        def train_once(*args: Any) -> Any:
            model.train_function = train
            *state, data = args
            if own.backend == "jax" and isinstance(data, Iterator):
                first = next(data)  # The step itself begins by taking this batch.
                self._note(lambda: _first_of_jax(own, first, model.steps_per_execution))
                data = itertools.chain([first], data)
            else:
                self._note(lambda: _first_of(own, data))
            return train(*state, data)

        model.train_function = train_once

    def _note(self, batch: Callable[[], Any]) -> None:
        try:
            self._inputs = keras_of(self.model).keras.utils.unpack_x_y_sample_weight(batch())[0]
        except Exception as error:
            self._log.fail(error)

    def _write(self) -> None:
        inputs, self._inputs = self._inputs, None

        def read(warn: Warn) -> Graph:
            takes_flag = "training" in inspect.signature(self.model.call).parameters
            kwargs = {"training": True} if takes_flag else None
            return as_graph(self.model, (inputs,), kwargs, None, {}, warn)

        if inputs is not None:
            self._log.write(read, lambda: self._default)


def _is_tensorboard(callback: Any) -> bool:
    return any(is_instance(callback, package, "TensorBoard") for package in PACKAGES)


def _is_chief(model: Any) -> bool:
    if keras_of(model).backend == "jax":
        import jax

        return bool(jax.process_index() == 0)
    if keras_of(model).backend == "tensorflow":
        return bool(model.distribute_strategy.extended.should_save_summary)
    return is_first_process()


def _first_of(own: Keras, data: Any) -> Any:
    """Describe a batch of a list or of TensorFlow's iterator, without taking one."""
    return _described(own, data[0] if isinstance(data, list) else data.element_spec)


def _first_of_jax(own: Keras, data: Any, steps: int) -> Any:
    batch, is_stacked = first_batch_of_jax(data, steps)
    return _described(own, batch, axes_to_skip=int(is_stacked))


def _described(own: Keras, batch: Any, axes_to_skip: int = 0) -> Any:
    def describe(item: Any) -> Any:
        if is_instance(item, "tensorflow", "PerReplicaSpec"):
            item = REPLICA_SPECS.of(item)[0]
        if not hasattr(item, "shape"):
            return None
        return own.symbolic(tuple(item.shape)[axes_to_skip:], item.dtype)

    return own.tree.map_structure(describe, batch)
