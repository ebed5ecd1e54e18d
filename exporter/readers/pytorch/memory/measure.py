"""Measures a step on fake tensors or, if it is small and needs its values, by really running it."""

from __future__ import annotations

import math
import os
import traceback
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import nn

from exporter.errors import DataDependentWarning, ExportError, ModelRunError, UsageError
from exporter.ir.memory_timeline import Measure, Phase, Resized, Timeline
from exporter.ir.text import list_some
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.calling import ModelCall, Target, calling, target_of, with_inputs
from exporter.readers.pytorch.memory import recipes
from exporter.readers.pytorch.memory.control_flow import plain_control_flow
from exporter.readers.pytorch.memory.cuda.mode import add_workspaces, as_on_cuda
from exporter.readers.pytorch.memory.generation import Generator
from exporter.readers.pytorch.memory.optimizers import checked_optimizer
from exporter.readers.pytorch.memory.quantization import (
    UNKNOWN_BITS,
    Quantization,
    experts_of,
    quantization_of,
)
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
from exporter.readers.toolkit.reader import MemoryOptions, Request

SMALL_STEP = 10**9
"""The bytes beside the weights that we take unasked, for a step that needs its values."""

_TO_RUN = "To run the step for real, and take its memory, pass run=True or --run."
_TO_HAVE_VALUES = "To run it for real, pass real weights and inputs, just as they will be run."


def measure_memory(model: Any, request: Request, step: MemoryOptions) -> Measure:
    """Return what measures a step of a module, method or function."""
    for name in request.dims.keys() - {"batch"}:
        raise UsageError(
            f"The model has no dimension {name!r}. Give it example inputs of that size: only "
            "'batch' can be changed."
        )
    if step.optimizer is not None:
        step = replace(step, optimizer=checked_optimizer(step.optimizer))
    target, method = target_of(model), quantization_of(step.quantization)
    measure = _Measurer(target, request, replace(step, quantization=method)).measure
    if not (method and method.bits == UNKNOWN_BITS):
        return measure

    def between_bounds(sizes: Resized) -> Timeline:
        timeline = measure(sizes)
        if sizes == Resized():
            least = replace(step, quantization=method._replace(bits=1))
            timeline.lightest = _Measurer(target, request, least).measure(sizes)
            timeline.notes.append(
                f"We do not know how {method.name} stores weights, so 16 bits is only a bound. "
                "Name one like it, such as int4, with quantization= or --quantization."
            )
        return timeline

    return between_bounds


class _Measurer:
    """Measures one step, at any batch."""

    def __init__(self, target: Target, request: Request, step: MemoryOptions) -> None:
        self._target, self._request, self._step = target, request, step
        self._roots = target.modules()
        modules = [each for root in self._roots for each in nn.Module.modules(root)]
        _refuse_shards(modules)
        stored = chain(*map(compat.own_parameters, modules), *map(compat.own_buffers, modules))
        tensors = [x for _, x in chain(stored, find([request.inputs, request.kwargs], is_tensor))]
        is_blank = any(each.is_meta for each in tensors)
        kinds = (device_of(each).type for each in tensors)
        self._host = next((kind for kind in kinds if kind != "cpu"), "cpu")
        self._device = step.device or ("cuda" if is_blank and self._host == "cpu" else self._host)
        if self._device == "cpu" != self._host:
            raise UsageError(
                f"The model is on {self._host}. For the CPU, move it there or to meta."
            )
        is_changed = step.dtype or step.lora or step.quantization or step.generate
        self._has_values = not (is_blank or is_changed)
        self._remedy = _TO_RUN if self._has_values else _TO_HAVE_VALUES
        self._guesses: Guesses | None = None
        """Those that gave the heaviest step."""
        self._most_taken = 0

    def measure(self, sizes: Resized) -> Timeline:
        """Return the timeline. Other sizes than those asked for are never really run."""
        if sizes != Resized():
            return with_inputs(self._target, self._request, lambda on: self._resized(on, sizes))
        timeline = with_inputs(self._target, self._request, self._as_asked)
        if self._step.training and all(x.phase is not Phase.BACKWARD for x in timeline.moments):
            raise UsageError(
                "No output of the model requires a gradient, so there is nothing to train. "
                "Look for frozen weights, detach() or no_grad."
            )
        return timeline

    def _resized(self, request: Request, sizes: Resized) -> Timeline:
        sizes = sizes._replace(batch=sizes.batch or request.dims.get("batch"))

        def run(simulator: Simulator) -> Timeline:
            return self._run(request, sizes, simulator)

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
            return self._run(request, Resized(batch), simulator, allowance)

        if self._step.run:
            if not self._has_values:
                raise UsageError(f"We cannot really run this step. {_TO_HAVE_VALUES}")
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
        self, request: Request, sizes: Resized, simulator: Simulator, allowance: float = math.inf
    ) -> Timeline:
        step, is_real, is_cuda = self._step, simulator.is_real, self._device == "cuda"
        dtype = getattr(torch, step.dtype) if step.dtype else None
        with (
            torch.inference_mode(False),
            compat.unoptimised_scripts(),
            calling(self._target, request, simulator, sizes.batch, dtype) as call,
        ):
            quantised, notes = self._apply_recipe(call)
            index = ModuleIndex(call.snapshot.keep)
            stack = CallStack(self._target.module, index)
            tracker = Tracker(stack, call.snapshot, simulator, self._host, self._device)
            tracker.allowance, tracker.timeline.notes = allowance, notes
            for module in self._roots:
                if not index.paths(module):
                    index.add(module, (class_name(module),))
                self._set_mode(module, tracker.timeline)
            call.unwrap(None)
            forward = call.run
            if step.generate:
                forward = Generator(call, tracker, step.generate, sizes.context).run
            with tracker.tracking(), plain_control_flow():
                try:
                    runner = StepRunner(call, index, step, tracker)
                    for weight in quantised:
                        method = step.quantization
                        tracker.quantise(weight, method.stored_bytes(weight), method.unpacks)
                    with as_on_cuda(tracker, step.gpu) if is_cuda else nullcontext():
                        runner.run(forward)
                except ExportError:
                    raise
                except Exception as error:
                    if _is_our_fault(error):
                        raise
                    raise self._error(error, call, tracker, stack) from error
                finally:
                    self._most_taken = tracker.most_taken
        return self._finished(tracker, is_real)

    def _finished(self, tracker: Tracker, is_real: bool) -> Timeline:
        notes, is_cuda = tracker.timeline.notes, self._device == "cuda"
        if is_cuda and (self._step.device or self._host == "cuda"):
            add_workspaces(tracker, self._step.gpu)
        elif is_cuda:
            notes.append("Name the device, or its GPU, to count cuBLAS's workspace too.")
        elif self._device == "cpu" and "_safe_softmax" in tracker.ops:
            notes.append(
                "Attention is not fused here, as on any CPU when it has dropout. "
                'A GPU would hold much less: pass device="cuda".'
            )
        if any(compat.is_a(each, "OptimizedModule") for each in self._roots):
            notes.append("Compiled code counts as the Python it was made from.")
        if is_real:
            notes.append("The step was really run, with the values of its tensors.")
        return tracker.timeline

    def _apply_recipe(self, call: ModelCall) -> tuple[list[torch.Tensor], list[str]]:
        """Change the model as asked. Return the weights to count as quantised, and notes."""
        step, quantised, notes = self._step, [], []
        method: Quantization | None = step.quantization
        if (step.lora or method) and len(self._roots) != 1:
            raise UsageError("LoRA and quantisation are for one model. Pass the module itself.")
        if method:
            quantised = list(method.weights(self._roots[0]).values())
            if step.training and not step.lora and all(each.requires_grad for each in quantised):
                raise UsageError(
                    "Quantised weights cannot be trained. Add adapters with lora=16 or --lora 16, "
                    "or set the quantization to none."
                )
            count = sum(each.requires_grad_(False).numel() for each in quantised)
            notes.append(f"{count:,} weights are quantised by {method.name}, with their scales.")
            if method.unpacks and not method.is_stored and experts_of(self._roots[0]):
                notes.append("The experts are not: bitsandbytes replaces only linear layers.")
        if step.lora:
            notes.append(recipes.add_adapters(self._roots[0], step.lora))
        if step.checkpointing:
            recipes.checkpoint(call.modules())
        return quantised, notes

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
