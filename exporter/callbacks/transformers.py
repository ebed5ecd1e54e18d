"""The callback for the `Trainer` of transformers."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from transformers import TrainerCallback

from exporter.callbacks.graph_log import GraphLog, sibling_callbacks
from exporter.callbacks.monitor import Monitor, Sampling


class GraphCallback(TrainerCallback):
    """Logs the graph of the model's first training batch, in `logdir/graph`.

    Args:
        logdir: A path, a URL or a `SummaryWriter`. The default is where the trainer writes for
            TensorBoard, or else `runs` in its `output_dir`.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        strict: Stop training with `ExportError`, in place of any warning.
        values: Record each tensor's statistics, and mark where a problem begins.
        gradients: Add the backward pass. With statistics, those of the step's own gradients too.
        find_nan: Check each step's loss, and log the first batch for which it is not finite.
        every: Every so many steps, write each layer's statistics for the Scalars and Histograms
            tabs. This brings `values` and `find_nan` with it.

    """

    def __init__(
        self,
        logdir: Any = None,
        *,
        name: str | None = None,
        strict: bool = False,
        values: bool = False,
        gradients: bool = False,
        find_nan: bool = False,
        every: int | None = None,
    ) -> None:
        self._log = GraphLog.of(logdir, name, strict)
        self._sampling = Sampling.of(values, gradients, find_nan, every)
        self._monitor: Monitor | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Let rank 0 wait for the first batch."""
        self._monitor = None
        if state.is_world_process_zero and self._log.supports("transformers", "4.40"):
            # TensorBoard's own callback makes its writer when training begins, perhaps after us.
            logdir = partial(_logdir, args, sibling_callbacks(self))
            self._monitor = Monitor(self._log, self._sampling, logdir)

    def on_step_begin(self, args: Any, state: Any, control: Any, *, model: Any, **_: Any) -> None:
        """Watch the model, if there is anything to learn from the step. Steps count from 1."""
        if self._monitor and self._monitor.has_work:
            self._monitor.watch(model, state.global_step + 1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Leave the model alone, and say so if the first step never called it."""
        if self._monitor:
            self._monitor.give_up()


def _logdir(args: Any, callbacks: list[Any]) -> str:
    for callback in callbacks:
        if writer := getattr(callback, "tb_writer", None):
            return str(getattr(writer, "log_dir", None) or writer.logdir)  # Or tensorboardX's.
    chosen = os.environ.get("TENSORBOARD_LOGGING_DIR")
    return os.path.expanduser(chosen) if chosen else os.path.join(args.output_dir, "runs")
