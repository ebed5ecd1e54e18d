"""The graph of a PyTorch model's next call."""

from __future__ import annotations

import atexit
from collections.abc import Callable, Mapping
from typing import Any

from exporter.callbacks.graph_log import GraphLog, is_first_process
from exporter.errors import ExportError, UsageError
from exporter.ir import Graph
from exporter.readers.toolkit.objects import is_instance
from exporter.reporting import Warn


def log_next_call(
    model: Any, logdir: Any, *, name: str | None = None, strict: bool = False
) -> Handle:
    """Log the graph of a PyTorch model's next call, in `logdir/graph`. Only rank 0 writes.

    Args:
        model: A module, with or without `torch.compile`, DDP, FSDP or Fabric around it.
        logdir: A path, a URL or a `SummaryWriter`.
        name: List the graph under the dashboard's **Tag**, beside the run's other graphs.
        strict: Raise `ExportError` from that call, in place of any warning.

    Returns:
        A handle, whose `cancel()` leaves the next call alone.

    """
    if not is_instance(model, "torch", "Module"):
        raise UsageError(
            f"log_next_call takes a PyTorch module, not a {type(model).__name__}. For any other "
            "model, call export_to_tensorboard(model, logdir, inputs)."
        )
    if logdir is None:
        raise UsageError("log_next_call needs a logdir. Pass a path, a URL or a SummaryWriter.")
    return Handle(NextCall(model, GraphLog.of(logdir, name, strict)))


class Handle:
    """A graph that will be logged when its model is called."""

    def __init__(self, call: NextCall) -> None:
        self._call = call

    def cancel(self) -> None:
        """Remove the hooks. Once the model has been called, this does nothing."""
        self._call.cancel()


class NextCall:
    """Waits for one call of a model's method, and logs it."""

    def __init__(
        self,
        model: Any,
        log: GraphLog,
        default: Callable[[], str] = str,
        method: str = "forward",
        stand_ins: Mapping[str, Any] | None = None,
    ) -> None:
        self._log, self._default = log, default
        self._stop: Callable[[], None] | None = None
        try:
            from exporter.readers.pytorch.training.hooks import watch

            self._stop = watch(model, self, method, stand_ins or {})
        except Exception as error:
            log.fail(error)
        else:
            atexit.register(self.give_up)

    def begin(self) -> bool:
        """Hear that the call has come, and tell whether this process wants its graph."""
        self.cancel()
        return is_first_process()

    def end(self, read: Callable[[Warn], Graph]) -> None:
        """Log the call, which has returned."""
        self._log.write(read, self._default)

    def cancel(self) -> bool:
        """Stop waiting, and tell whether the call was still to come."""
        atexit.unregister(self.give_up)
        stop, self._stop = self._stop, None
        if stop:
            stop()
        return stop is not None

    def give_up(self) -> None:
        """Stop waiting, and say so if the call never came."""
        if self.cancel() and is_first_process():
            self._log.fail(
                ExportError(
                    "The model was not called as model(...), or only from inside a compiled "
                    "function. Call export_to_tensorboard(model, logdir, inputs) instead."
                )
            )
