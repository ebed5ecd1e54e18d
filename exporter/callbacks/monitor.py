"""Decides which calls of a PyTorch model are looked at, and logs what is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from exporter.callbacks.graph_log import GraphLog, is_first_process
from exporter.callbacks.problems import problems_of
from exporter.errors import ExportError, ExportWarning, UsageError
from exporter.ir import Graph, Mark
from exporter.readers.pytorch.training.wanted import Wanted
from exporter.reporting import Warn

if TYPE_CHECKING:
    from exporter.readers.pytorch.training.calls import RealCall
    from exporter.writers.tensorboard.curves import Curves


@dataclass(frozen=True, slots=True)
class Sampling:
    """What to learn of a call that is looked at, and every how many steps."""

    wanted: Wanted
    every: int | None

    @classmethod
    def of(cls, values: bool, gradients: bool, find_nan: bool, every: Any) -> Sampling:
        """Check a callback's arguments. `every` brings `values` and `find_nan` with it."""
        is_count = isinstance(every, Integral) and not isinstance(every, bool) and int(every) > 0
        if not (every is None or is_count):
            raise UsageError(
                f"every must be a number of steps from 1, not {repr(every)[:40]}. Or leave it out."
            )
        choices = {
            Wanted.VALUES: values or every,
            Wanted.GRADIENTS: gradients,
            Wanted.FIND_NAN: find_nan or every,
            Wanted.HISTOGRAMS: every,
        }
        return cls(Wanted(sum(x.value for x, on in choices.items() if on)), every and int(every))


class Monitor:
    """Follows one training: its first call, each sampled one, and the first that is not finite."""

    def __init__(self, log: GraphLog, sampling: Sampling, default: Callable[[], str] = str) -> None:
        self.step = 0
        self._log, self._sampling, self._default = log, sampling, default
        self._counts_calls = False
        self._arm: Callable[[], Callable[[], None]] | None = None
        self._disarm: Callable[[], None] | None = None
        self._was_called = False
        self._last_sampled: int | None = None
        self._is_sampling = False
        self._waiting: Callable[[], None] | None = None
        """Logs a call whose backward pass is still to come."""
        self._marks: set[Mark | None] | None = None
        """Those of the graphs that were logged, once there is one."""
        self._looks_for_nan = Wanted.FIND_NAN in sampling.wanted
        self._has_logged_nan = self._is_broken = False
        self._curves: Curves | None = None
        self._sound_step: int | None = None
        """The last step whose gradients were checked, if they were finite."""

    @property
    def has_work(self) -> bool:
        """Tell whether any later call is of interest."""
        is_first = self._last_sampled is None
        return not self._is_broken and bool(is_first or self._looks_for_nan or self._sampling.every)

    def watch(
        self,
        model: Any,
        step: int | None = None,
        method: str = "forward",
        stand_ins: Mapping[str, Any] | None = None,
    ) -> None:
        """Hear of a model's calls until `cancel`. Without a trainer's step, count them."""
        self.step, self._counts_calls, self._was_called = step or 0, step is None, False
        try:
            from exporter.readers.pytorch.training.hooks import watch

            self._arm = partial(watch, model, self, method, stand_ins or {})
            self._disarm = self._arm()
        except Exception as error:
            self._fail(error)

    def cancel(self) -> None:
        """Remove the hooks, and log any call that is waiting for its backward pass."""
        disarm, self._arm, self._disarm = self._disarm, None, None
        if disarm:
            disarm()
        self._flush()

    def give_up(self) -> None:
        """Cancel, and say so if the model was never called, or never in a way that serves."""
        is_missed = self._arm and self._last_sampled is None
        self.cancel()
        if is_missed and is_first_process():
            self._fail(
                ExportError(
                    "The model was only called under no_grad. Leave out gradients to log that."
                    if self._was_called
                    else "The model was not called as model(...), or only from inside a compiled "
                    "function. Call export_to_tensorboard(model, logdir, inputs) instead."
                )
            )

    def begin(self, takes_gradients: bool) -> Wanted | None:
        """Hear that a call has come, and tell what this process wants of it, if anything."""
        self._was_called, self._disarm = True, None
        last, every = self._last_sampled, self._sampling.every
        if not is_first_process():
            self._arm = None
        any_call_serves = last is None and Wanted.GRADIENTS not in self._sampling.wanted
        if not self._arm or not (takes_gradients or any_call_serves):  # An evaluation is no step.
            return None
        self._is_sampling = last is None or bool(every and self.step // every != last // every)
        if self._is_sampling:
            self._flush()
            self._last_sampled = self.step
            return self._sampling.wanted | Wanted.GRAPH
        return self._sampling.wanted & (Wanted.VALUES | Wanted.FIND_NAN)

    def end(self, call: RealCall) -> None:
        """Hear that the call has returned."""
        step = self.step
        is_first_nan = self._looks_for_nan and not call.is_finite()
        if is_first_nan:
            self._looks_for_nan = False
        if self._is_sampling:
            self._waiting = partial(self._report, call, step, is_first_nan, is_sampled=True)
            call.when_ready(self._flush)
        elif is_first_nan:
            self._flush()
            self._report(call, step, is_first_nan)
        if self._looks_for_nan:
            call.if_loss_spoils_gradient(partial(self._report_loss, call, step))
            call.check_gradients(partial(self._hear_of_gradients, call, step))

    def done(self, takes_gradients: bool) -> None:
        """Hear that the call is over, however it ended, and wait for the next."""
        if self._counts_calls and takes_gradients:
            self.step += 1
        if self._arm and self.has_work:
            self._disarm = self._arm()
        else:
            self._arm = None

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting:
            waiting()

    def _report_loss(self, call: RealCall, step: int) -> None:
        if self._looks_for_nan:
            self._looks_for_nan = False
            self._report(call, step, is_first_nan=True)

    def _hear_of_gradients(self, call: RealCall, step: int, are_finite: bool) -> None:
        self._sound_step = step if are_finite else None
        if not are_finite and call.problems:  # A sampled step has shown it already.
            self._looks_for_nan, self._has_logged_nan = False, True
        elif not are_finite:
            self._report_loss(call, step)

    def _report(
        self, call: RealCall, step: int, is_first_nan: bool, is_sampled: bool = False
    ) -> None:
        """Log a call's curves and, if it is the first or shows a new problem, its graph."""

        def read(warn: Warn) -> Graph | None:
            graph = call.graph(warn if self._marks is None else lambda _: None)
            problems = problems_of(call, graph, self._sound_step)
            if is_sampled and self._sampling.every:
                self._curves = self._curves or self._log.curves(self._default)
                self._curves.add(graph, step)
            marks = {node.mark for node in graph.nodes}
            is_news = self._marks is None or is_first_nan or (problems and not marks <= self._marks)
            if self._has_logged_nan or not is_news:  # The first failure stays on show.
                return None
            self._marks, self._has_logged_nan = marks | (self._marks or set()), is_first_nan
            for problem in problems:
                warn(ExportWarning(f"At step {step}: {problem}"))
            return graph

        self._is_broken = True  # So it stays if `strict` raises.
        self._is_broken = not self._log.write(read, self._default)

    def _fail(self, error: Exception) -> None:
        self._is_broken, self._arm = True, None
        self._log.fail(error)
