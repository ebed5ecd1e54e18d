"""The callback for the `Trainer` of transformers."""

from __future__ import annotations

import os
from typing import Any

from transformers import TrainerCallback

from exporter.callbacks.graph_log import GraphLog, fellow_callbacks
from exporter.callbacks.next_call import NextCall


class GraphCallback(TrainerCallback):
    """Logs the graph of the model's first training batch, in `logdir/graph`.

    Args:
        logdir: A path, a URL or a `SummaryWriter`. The default is where the trainer writes for
            TensorBoard, or else `runs` in its `output_dir`.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        strict: Stop training with `ExportError`, in place of any warning.

    """

    def __init__(
        self, logdir: Any = None, *, name: str | None = None, strict: bool = False
    ) -> None:
        self._log = GraphLog.of(logdir, name, strict)
        self._is_due = False
        self._call: NextCall | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Let rank 0 wait for the first batch."""
        self._is_due = state.is_world_process_zero and self._log.supports("transformers", "4.40")

    def on_step_begin(self, args: Any, state: Any, control: Any, *, model: Any, **_: Any) -> None:
        """Watch the model, the first time."""
        if self._is_due:
            self._is_due = False
            fellows = fellow_callbacks(self)
            self._call = NextCall(model, self._log, lambda: _logdir(args, fellows))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Say so if the step never called the model."""
        call, self._call = self._call, None
        if call:
            call.give_up()


def _logdir(args: Any, callbacks: list[Any]) -> str:
    for callback in callbacks:
        if writer := getattr(callback, "tb_writer", None):
            return str(getattr(writer, "log_dir", None) or writer.logdir)  # Or tensorboardX's.
    chosen = os.environ.get("TENSORBOARD_LOGGING_DIR")
    return os.path.expanduser(chosen) if chosen else os.path.join(args.output_dir, "runs")
