"""Measures a step on stand-ins or, if the model needs its values, by really running it."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import nn

from exporter.errors import DataDependentWarning, ExportError, ModelRunError, UsageError
from exporter.ir.gc_pause import many_objects
from exporter.ir.memory_timeline import Measure, Phase, Timeline
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.optimizers import checked_optimizer
from exporter.readers.pytorch.memory.simulator import Simulator
from exporter.readers.pytorch.memory.stand_ins import NeedsValuesError, device_of, is_plain
from exporter.readers.pytorch.memory.step import StepRunner
from exporter.readers.pytorch.memory.tracker import Tracker
from exporter.readers.pytorch.tracing.capture import (
    Target,
    call_with_inputs,
    open_up,
    reachable_from,
    target_of,
)
from exporter.readers.pytorch.tracing.interrupts import interrupts_raised
from exporter.readers.pytorch.tracing.modules import ModuleIndex, class_name
from exporter.readers.pytorch.tracing.scopes import CallStack
from exporter.readers.pytorch.tracing.snapshots import preserved
from exporter.readers.pytorch.tracing.structures import find, is_module, is_tensor
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request, Step
from exporter.reporting import Warn

_CHECKPOINTING = ("activation_checkpointing_enable", "gradient_checkpointing_enable")


def measure_memory(model: Any, request: Request, step: Step) -> Measure:
    """Return what measures a step of a module, method or function."""
    for name in request.dims.keys() - {"batch"}:
        raise UsageError(
            f"The model has no dimension {name!r}. Give it example inputs of that size: only "
            "'batch' can be changed."
        )
    if step.optimizer is not None:
        step = replace(step, optimizer=checked_optimizer(step.optimizer))
    target = target_of(model)
    found = find([target.module, *reachable_from(target.function)], is_module)
    modules = list(dict.fromkeys(module for _, module in found))
    _refuse_shards(modules)

    def measure(batch: int | None) -> Timeline:
        size = request.dims.get("batch") if batch is None else batch
        return call_with_inputs(
            target, request, lambda to, on: _Measurement(to, on, step, modules, size).take()
        )

    return measure


def _refuse_shards(modules: list[nn.Module]) -> None:
    for module in chain.from_iterable(each.modules() for each in modules):
        if is_instance(module, "torch", "FSDPModule", "FullyShardedDataParallel") or any(
            is_instance(each, "torch", "DTensor") for each in module.parameters(recurse=False)
        ):
            raise UsageError(
                f"{class_name(module)} is sharded already, and a step would wait for the other "
                "ranks. Pass the model unsharded, on the meta device if it is large, with ranks=N."
            )


class _Measurement:
    """One step at one size."""

    def __init__(
        self,
        target: Target,
        request: Request,
        step: Step,
        modules: list[nn.Module],
        batch: int | None,
    ) -> None:
        self._target, self._request, self._step = target, request, step
        self._modules, self._batch = modules, batch
        stored = [x for each in modules for x in chain(each.parameters(), each.buffers())]
        given = [x for _, x in find([request.inputs, request.kwargs], is_tensor)]
        self._tensors = stored + given
        self._has_values = not any(each.is_meta for each in self._tensors)
        kinds = (device_of(each).type for each in self._tensors)
        self._device = next((kind for kind in kinds if kind != "cpu"), "cpu")

    def take(self) -> Timeline:
        """Return the timeline. Another batch than the given one is never really run."""
        may_run = self._has_values and self._batch is None
        if all(map(is_plain, self._tensors)):
            simulator = Simulator(may_guess=not may_run)
            try:
                timeline = self._run(simulator)
                if not (may_run and simulator.has_failed):
                    return timeline
            except ModelRunError:
                if not may_run:
                    raise
        elif not may_run:
            raise UsageError(
                f"{self._target.name} has tensors that are lazy, sparse or of a special class, so "
                "it must really be run. Pass it with real weights, and inputs of the size wanted."
            )
        timeline = self._run(None)
        timeline.notes.append("The model needs the values of its tensors, so it was really run.")
        return timeline

    def _run(self, simulator: Simulator | None) -> Timeline:
        target = self._target
        with (
            interrupts_raised(),
            compat.running_eagerly(),
            torch.inference_mode(False),
            torch.jit.optimized_execution(False),
            preserved() as snapshot,
        ):
            snapshot.before_draw()
            with many_objects():
                snapshot.keep(reachable_from(target.function))
                for module in chain.from_iterable(each.modules() for each in self._modules):
                    snapshot.keep(module)  # One by one, since TorchScript hides its children.
                    if isinstance(module, nn.TransformerEncoder):  # No stand-in is ragged.
                        module.use_nested_tensor = False
            index = ModuleIndex(snapshot.keep)
            tracker = Tracker(CallStack(target.module, index), snapshot, self._device, simulator)
            for module in self._modules:
                if not index.paths(module):
                    index.add(module, (class_name(module),))
                open_up(module, None)
                self._set_mode(module, tracker.timeline)
            if self._step.checkpointing:
                _checkpoint(self._modules)
            runner = StepRunner(target, self._step, tracker, snapshot)
            with tracker.tracking():
                with torch.no_grad():
                    runner.prepare(index, self._request, self._batch)
                try:
                    runner.run()
                except ExportError:
                    raise
                except Exception as error:
                    raise self._run_error(error, tracker, simulator) from error
        _add_notes(tracker, simulator, self._request.warn)
        if any(is_instance(each, "torch", "OptimizedModule") for each in self._modules):
            tracker.timeline.notes.append("Compiled code counts as the Python it was made from.")
        return tracker.timeline

    def _set_mode(self, model: nn.Module, timeline: Timeline) -> None:
        """Leave a model that is training as it is, with any layers that the user has fixed."""
        training = self._step.training
        if getattr(model, "training", training) != training and not is_instance(
            model, "torch", "GraphModule"
        ):
            model.train(training)
            mode = "train" if training else "eval"
            timeline.notes.append(f"{class_name(model)} is measured as after model.{mode}().")

    def _run_error(
        self, error: Exception, tracker: Tracker, simulator: Simulator | None
    ) -> ModelRunError:
        _, scope, _, source = tracker.last
        where = f" after {'/'.join(scope)}" if scope else ""
        where += f" at {source}" if source else ""
        remedy = "Check that the model runs on these inputs."
        if tracker.phase in (None, Phase.OPTIMIZER):
            where, remedy = " in the optimizer", "Pass one that can step without a closure."
        elif simulator and (isinstance(error, NeedsValuesError) or "meta" in str(error).lower()):
            remedy = "It needs values: pass it with real weights, and inputs of the size wanted."
        return ModelRunError(
            f"{self._target.name} raised {type(error).__name__}{where}: {error}\n{remedy}"
        )


def _checkpoint(modules: list[nn.Module]) -> None:
    """Turn on the checkpointing that a model of transformers brings. The snapshot undoes it."""
    for module in chain.from_iterable(each.modules() for each in modules):
        if getattr(module, "supports_gradient_checkpointing", False):
            enable = next(getattr(module, x) for x in _CHECKPOINTING if hasattr(module, x))
            enable({"use_reentrant": False})
            return
    raise UsageError(
        "The model has no checkpointing of its own to turn on. Call its blocks through "
        "torch.utils.checkpoint instead, and leave the option out."
    )


def _add_notes(tracker: Tracker, simulator: Simulator | None, warn: Warn) -> None:
    timeline = tracker.timeline
    if timeline.device == "cpu" and "_safe_softmax" in tracker.ops:
        timeline.notes.append(
            "Attention is not fused here, as on any CPU when it has dropout. "
            "A GPU would fuse it, and hold much less."
        )
    if simulator and simulator.guessed_routes:
        timeline.notes.append("Without values, each top-k is taken to choose evenly.")
    if simulator and simulator.guessed_tests:
        warn(
            DataDependentWarning(
                "The model tests the value of a tensor that has none here, so the figures are for "
                "the path for False. Use real weights and inputs to be sure."
            )
        )
