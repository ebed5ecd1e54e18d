"""The graph of a PyTorch model's next call."""

from __future__ import annotations

import atexit
import operator
from typing import Any

from exporter.callbacks.graph_log import GraphLog
from exporter.callbacks.monitor import Monitor, Sampling
from exporter.errors import UsageError
from exporter.readers.toolkit.objects import is_instance


def log_next_call(
    model: Any,
    logdir: Any,
    *,
    name: str | None = None,
    strict: bool = False,
    values: bool = False,
    gradients: bool = False,
    find_nan: bool = False,
    every: int | None = None,
) -> Handle:
    """Log the graph of a PyTorch model's next call, in `logdir/graph`. Only rank 0 writes.

    Args:
        model: A module, with or without `torch.compile`, DDP, FSDP or Fabric around it.
        logdir: A path, a URL or a `SummaryWriter`.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        strict: Raise `ExportError` from that call, in place of any warning.
        values: Record each tensor's statistics, and mark where a problem begins.
        gradients: Add the backward pass. With statistics, those of the step's own gradients too.
        find_nan: Check each step's loss, and log the first batch for which it is not finite.
        every: Every so many steps, write each layer's statistics for the Scalars and Histograms
            tabs. This brings `values` and `find_nan` with it.

    Returns:
        A handle, whose `cancel()` leaves later calls alone.

    """
    if not is_instance(model, "torch", "Module"):
        raise UsageError(
            f"log_next_call takes a PyTorch module, not a {type(model).__name__}. For any other "
            "model, call export_to_tensorboard(model, logdir, inputs)."
        )
    if logdir is None:
        raise UsageError("log_next_call needs a logdir. Pass a path, a URL or a SummaryWriter.")
    sampling = Sampling.of(values, gradients, find_nan, every)
    monitor = Monitor(GraphLog.of(logdir, name, strict), sampling)
    monitor.watch(model)
    atexit.register(monitor.give_up)
    return Handle(monitor)


class Handle:
    """Follows a model's calls for as long as there is something to log."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    @property
    def step(self) -> int:
        """Return the step of the next call. It counts from 0, and a loop may set it."""
        return self._monitor.step

    @step.setter
    def step(self, step: int) -> None:
        self._monitor.step = operator.index(step)

    def cancel(self) -> None:
        """Remove the hooks, and leave all later calls alone."""
        atexit.unregister(self._monitor.give_up)
        self._monitor.cancel()
