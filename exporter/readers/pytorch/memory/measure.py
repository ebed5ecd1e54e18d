"""Measures a step on fake tensors or, if it is small and needs its values, by really running it."""

from __future__ import annotations

import math
import os
import traceback
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import nn

from exporter.errors import DataDependentWarning, ExportError, ModelRunError, UsageError
from exporter.ir.memory_timeline import Measure, Phase, Timeline
from exporter.ir.text import list_some
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.calling import ModelCall, Target, calling, target_of, with_inputs
from exporter.readers.pytorch.memory.optimizers import checked_optimizer
from exporter.readers.pytorch.memory.step import StepRunner
from exporter.readers.pytorch.memory.tracker import Tracker
from exporter.readers.pytorch.memory.worst_case import WorstCase, worst_case
from exporter.readers.pytorch.simulation.fake_tensors import device_of
from exporter.readers.pytorch.simulation.guesses import Guesses, Question
from exporter.readers.pytorch.simulation.paths import follow
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.tracing.failures import explain
from exporter.readers.pytorch.tracing.modules import ModuleIndex, class_name
from exporter.readers.pytorch.tracing.scopes import Call, CallStack, Place
from exporter.readers.pytorch.tracing.structures import find, is_tensor
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request, Step

SMALL_STEP = 10**9
"""The bytes beside the weights that we take unasked, for a step that needs its values."""

_CHECKPOINTING = ("activation_checkpointing_enable", "gradient_checkpointing_enable")
_TO_RUN = "To run the step for real, and take its memory, pass run=True or --run."
_TO_HAVE_VALUES = "To run it for real, pass real weights and inputs of the size wanted."


def measure_memory(model: Any, request: Request, step: Step) -> Measure:
    """Return what measures a step of a module, method or function."""
    for name in request.dims.keys() - {"batch"}:
        raise UsageError(
            f"The model has no dimension {name!r}. Give it example inputs of that size: only "
            "'batch' can be changed."
        )
    if step.optimizer is not None:
        step = replace(step, optimizer=checked_optimizer(step.optimizer))
    return _Measurer(target_of(model), request, step).measure


class _Measurer:
    """Measures one step, at any batch."""

    def __init__(self, target: Target, request: Request, step: Step) -> None:
        self._target, self._request, self._step = target, request, step
        self._roots = target.modules()
        modules = [each for root in self._roots for each in nn.Module.modules(root)]
        _refuse_shards(modules)
        stored = chain(*map(compat.own_parameters, modules), *map(compat.own_buffers, modules))
        tensors = [x for _, x in chain(stored, find([request.inputs, request.kwargs], is_tensor))]
        self._has_values = not any(each.is_meta for each in tensors)
        kinds = (device_of(each).type for each in tensors)
        self._device = next((kind for kind in kinds if kind != "cpu"), "cpu")
        self._remedy = _TO_RUN if self._has_values else _TO_HAVE_VALUES
        self._guesses: Guesses | None = None
        """Those that gave the heaviest step."""
        self._most_taken = 0

    def measure(self, batch: int | None) -> Timeline:
        """Return the timeline. Another batch than the one asked for is never really run."""
        if batch is None:
            return with_inputs(self._target, self._request, self._as_asked)
        return with_inputs(self._target, self._request, lambda on: self._resized(on, batch))

    def _resized(self, request: Request, batch: int) -> Timeline:
        def run(simulator: Simulator) -> Timeline:
            return self._run(request, batch, simulator)

        if self._guesses:
            return follow(run, self._guesses.again()).result
        found = worst_case(run, Guesses(set(Question)))
        if found.open_at:
            raise ModelRunError(f"it needs the values of a tensor at {found.open_at[0]}")
        self._guesses = found.heaviest.simulator.guesses
        return found.heaviest.result

    def _as_asked(self, request: Request) -> Timeline:
        batch = request.dims.get("batch")

        def run(simulator: Simulator, allowance: float = math.inf) -> Timeline:
            return self._run(request, batch, simulator, allowance)

        if getattr(self._step, "run", False):
            if not self._has_values:
                raise UsageError(f"A model on the meta device cannot be run. {_TO_HAVE_VALUES}")
            return run(Simulator(None))
        if self._has_values and batch is None:
            try:
                found = worst_case(run, Guesses({Question.TEST}))
                if found.is_certain and not found.heaviest.simulator.has_failed:
                    return self._accepted(found)
            except ModelRunError:
                pass
            if self._most_taken <= SMALL_STEP:
                try:
                    timeline = run(Simulator(None), SMALL_STEP)
                    if self._most_taken <= SMALL_STEP:  # The model may have caught our error.
                        return timeline
                except ModelRunError:
                    if self._most_taken <= SMALL_STEP:
                        raise
        return self._accepted(worst_case(run, Guesses(set(Question))))

    def _accepted(self, found: WorstCase) -> Timeline:
        """Return the timeline to report, which says what it rests on."""
        path = found.lightest if found.open_at else found.heaviest
        timeline, self._guesses = path.result, path.simulator.guesses
        if path.simulator.has_chosen:
            timeline.notes.append("Without values, each top-k or argmax is taken to choose evenly.")
        if found.open_at:
            timeline.left_out.append(
                f"The step depends on the values of a tensor at {list_some(found.open_at)}, which "
                f"we could not follow. {self._remedy}"
            )
        elif found.forks_at:
            timeline.lightest = found.lightest.result
            message = (
                f"The values of a tensor at {list_some(found.forks_at)} choose what runs, and the "
                f"figures are for the heaviest case. {self._remedy}"
            )
            timeline.notes.append(message)
            self._request.warn(DataDependentWarning(message))
        return timeline

    def _run(
        self, request: Request, batch: int | None, simulator: Simulator, allowance: float = math.inf
    ) -> Timeline:
        is_real = simulator.is_real
        with (
            torch.inference_mode(False),
            compat.unoptimised_scripts(),
            calling(self._target, request, simulator, batch) as call,
        ):
            index = ModuleIndex(call.snapshot.keep)
            stack = CallStack(self._target.module, index)
            tracker = Tracker(stack, call.snapshot, self._device, simulator)
            tracker.allowance = allowance
            for module in self._roots:
                if not index.paths(module):
                    index.add(module, (class_name(module),))
                self._set_mode(module, tracker.timeline)
            call.unwrap(None)
            if self._step.checkpointing:
                _checkpoint(call.modules())
            with tracker.tracking():
                try:
                    StepRunner(call, index, self._step, tracker).run()
                except ExportError:
                    raise
                except Exception as error:
                    if _is_our_fault(error):
                        raise
                    raise self._error(error, call, tracker, stack) from error
                finally:
                    self._most_taken = tracker.most_taken
        notes = tracker.timeline.notes
        if tracker.timeline.device == "cpu" and "_safe_softmax" in tracker.ops:
            notes.append(
                "Attention is not fused here, as on any CPU when it has dropout. "
                "A GPU would fuse it, and hold much less."
            )
        if any(compat.is_a(each, "OptimizedModule") for each in self._roots):
            notes.append("Compiled code counts as the Python it was made from.")
        if is_real:
            notes.append("The step was really run, with the values of its tensors.")
        return tracker.timeline

    def _set_mode(self, model: nn.Module, timeline: Timeline) -> None:
        """Leave a model that is training as it is, with any layers that the user has fixed.

        We set the flags ourselves, because a model's own `train` may do anything.
        """
        training = self._step.training
        if getattr(model, "training", training) != training and not compat.is_a(
            model, "GraphModule"
        ):
            for module in nn.Module.modules(model):
                module.training = training
            mode = "training" if training else "eval"
            timeline.notes.append(
                f"{class_name(model)} is measured with every layer in {mode} mode."
            )

    def _error(
        self, error: Exception, call: ModelCall, tracker: Tracker, stack: CallStack
    ) -> ModelRunError:
        failure, remedy = explain(error, None, stack), ""
        if tracker.phase in (None, Phase.OPTIMIZER):
            return ModelRunError(
                f"The optimizer raised {type(error).__name__}: {error}\n"
                "Pass one that can step without a closure."
            )
        if tracker.phase is Phase.BACKWARD:
            _, scope, _, source = tracker.last
            failure = replace(failure, place=Place(Call(scope, scope, None, None), source))
        if site := tracker.simulator.guesses.unanswered:
            remedy = f"It needs values at {site.source}. {self._remedy}"
        elif not tracker.simulator.is_real and tracker.simulator.has_failed:
            remedy = f"If the model runs on these inputs, it needs their values. {self._remedy}"
        return call.error(failure, remedy)


def _is_our_fault(error: Exception) -> bool:
    """Tell an exception from the code that watches the step. A kernel's is a `RuntimeError`."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_in_watcher = os.path.dirname(files[-1]) == os.path.dirname(__file__)
    return is_in_watcher and not isinstance(error, RuntimeError)


def _refuse_shards(modules: list[nn.Module]) -> None:
    for module in modules:
        if is_instance(module, "torch", "FSDPModule", "FullyShardedDataParallel") or any(
            compat.is_a(each, "DTensor") for _, each in compat.own_parameters(module)
        ):
            raise UsageError(
                f"{class_name(module)} is sharded already, and a step would wait for the other "
                "ranks. Pass the model unsharded, on the meta device if it is large, with ranks=N."
            )


def _checkpoint(modules: list[nn.Module]) -> None:
    """Turn on the checkpointing that a model of transformers brings."""
    for module in modules:
        if getattr(module, "supports_gradient_checkpointing", False):
            enable = next(getattr(module, x) for x in _CHECKPOINTING if hasattr(module, x))
            enable({"use_reentrant": False})
            return
    raise UsageError(
        "The model has no checkpointing of its own to turn on. Call its blocks through "
        "torch.utils.checkpoint instead, and leave the option out."
    )
