"""The callback for Lightning's `Trainer`, from `lightning` or from `pytorch_lightning`."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

from exporter.callbacks.compat import LOGGED_STEP
from exporter.callbacks.graph_log import GraphLog
from exporter.callbacks.monitor import Monitor, Sampling
from exporter.errors import ExportError
from exporter.readers.toolkit.objects import is_instance

_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
_INSTALLED = [module for top, module in _PACKAGES.items() if importlib.util.find_spec(top)]
# The two packages are copies, and each trainer knows only its own classes.
_BASES = [importlib.import_module(each).Callback for each in _INSTALLED or _PACKAGES.values()]


class GraphCallback(*_BASES):  # type: ignore[misc]
    """Logs the graph of the first `training_step` of each fit, in `logdir/graph`.

    Args:
        logdir: A path, a URL or a `SummaryWriter`. The default is the trainer's TensorBoard
            logger's directory, or else its `log_dir`.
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

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Let rank 0 wait for the first batch."""
        packages = (each for each in _PACKAGES if is_instance(trainer, each, "Trainer"))
        self._monitor = None
        if trainer.is_global_zero and all(self._log.supports(each, "2.2") for each in packages):
            self._monitor = Monitor(self._log, self._sampling, partial(_logdir, trainer))

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        """Watch the step, if there is anything to learn from it."""
        if not (self._monitor and self._monitor.has_work):
            return
        try:
            step = LOGGED_STEP.of(trainer.fit_loop.epoch_loop)
        except ExportError as error:
            step = trainer.global_step
            if self._sampling.every and len(trainer.optimizers) > 1:  # It counts each one's steps.
                self._monitor = None
                self._log.fail(error)
        if self._monitor:
            self._monitor.watch(pl_module, step, "training_step", _idle(pl_module))

    def on_train_batch_end(self, *_: Any) -> None:
        """Leave the module alone. If this batch had no step, the next is tried."""
        if self._monitor:
            self._monitor.cancel()

    def on_train_end(self, *_: Any) -> None:
        """Let go of the trainer."""
        self._monitor = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_monitor": None}

    # The module may skip the rest of an epoch, or raise, between our hook and its step.
    on_train_epoch_end = on_exception = on_train_batch_end


def _logdir(trainer: Any) -> str:
    """Find what `trainer.log_dir` would, which waits for every rank to ask."""
    for kind in ("TensorBoardLogger", "CSVLogger"):
        for logger in trainer.loggers:
            if any(is_instance(logger, package, kind) for package in _PACKAGES):
                return str(logger.log_dir)
    return str((trainer.logger and trainer.logger.save_dir) or trainer.default_root_dir)


def _idle(module: Any) -> dict[str, Any]:
    """Return stand-ins for the methods through which a step reaches the trainer."""

    def idling(get: Callable[..., Any]) -> Callable[..., Any]:
        def get_idle(*args: Any, **kwargs: Any) -> Any:
            found = get(*args, **kwargs)
            return [*map(_Idle, found)] if isinstance(found, list) else found and _Idle(found)

        return get_idle

    return {
        **dict.fromkeys(("log", "log_dict", "print", "clip_gradients"), _ignore),
        "manual_backward": lambda loss, *_, **__: loss.backward(),
        "optimizers": idling(module.optimizers),
        "lr_schedulers": idling(module.lr_schedulers),
    }


def _ignore(*_: Any, **__: Any) -> None:
    pass


class _Idle:
    """An optimizer or a scheduler that changes nothing."""

    zero_grad = _ignore

    def __init__(self, real: Any) -> None:
        self._get = lambda name: getattr(real, name)

    def __getattr__(self, name: str) -> Any:
        return self._get(name)

    def step(self, closure: Any = None, *_: Any, **__: Any) -> Any:
        return closure() if callable(closure) else None
