"""Runs one step of a live model under a tracker, and leaves the model as it was."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from exporter.errors import UsageError
from exporter.ir import NodeKind
from exporter.ir.memory_timeline import FOREVER, Moment, Part, Phase, is_cache
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.calling import ModelCall
from exporter.readers.pytorch.memory.optimizers import build_optimizer, described
from exporter.readers.pytorch.memory.tracker import Tracker
from exporter.readers.pytorch.probes.losses import choose_losses
from exporter.readers.pytorch.simulation.fake_tensors import FakeTensor, is_plain
from exporter.readers.pytorch.tensors import dtype_name
from exporter.readers.pytorch.tracing.modules import ModuleIndex
from exporter.readers.pytorch.tracing.structures import find, is_tensor
from exporter.readers.toolkit.reader import MemoryOptions


class StepRunner:
    """Runs one step while the tracker is on."""

    def __init__(
        self, call: ModelCall, index: ModuleIndex, step: MemoryOptions, tracker: Tracker
    ) -> None:
        self._call, self._step, self._tracker = call, step, tracker
        self._notes = tracker.timeline.notes
        self._weights: dict[int, torch.Tensor] = {}
        """By the identity of the user's own."""
        self._optimizer: torch.optim.Optimizer | None = None
        """Held here, because its state outlives the step."""
        for stored in index.tensors():
            tensor, path = stored.tensor, stored.paths[0]
            part = Part.WEIGHTS if stored.kind is NodeKind.PARAMETER else Part.BUFFERS
            if not nn.parameter.is_lazy(tensor):
                tracker.add(tensor, part, Moment(scope=path[:-1]), "/".join(path))
            if part is Part.WEIGHTS:
                self._weights[call.originals.get(id(tensor), id(tensor))] = tensor
        tracker.timeline.batch = call.batch()
        for path, tensor in call.inputs():
            tracker.from_inputs.update(tracker.add(tensor, Part.INPUTS, Moment(), "/".join(path)))

    def run(self, forward: Callable[[], Any]) -> None:
        """Call the model and, for training, the backward pass and the optimizer."""
        tracker, step = self._tracker, self._step
        with self._autocast(), torch.set_grad_enabled(step.training):
            tracker.begin(Phase.FORWARD)
            result = forward()
            tracker.begin(tracker.phase)
            self._name_outputs(result)
            self._name_new_weights()
            if not step.training:
                return
            if (loss := self._loss(result)) is None:  # Another way through the model may have one.
                return
            del result
        tracker.begin(Phase.BACKWARD)
        saved = [each for each in tracker.held() if each.part in _MADE]
        with torch.autocast(tracker.host, enabled=False):
            with torch.autograd.set_multithreading_enabled(False):
                loss.backward()
            tracker.begin(None)
            for allocation in saved:
                if allocation.end != FOREVER:
                    allocation.part = Part.SAVED
            self._update()

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        """Cast as asked, or as the caller does. The casts of weights end with the forward pass."""
        device, name = self._tracker.host, self._step.autocast
        with ExitStack() as stack:
            stack.callback(torch.clear_autocast_cache)
            if name:
                stack.enter_context(torch.autocast(device, getattr(torch, name)))
            if torch.is_autocast_enabled(device):
                dtype = dtype_name(torch.get_autocast_dtype(device))
                self._notes.append(f"The forward pass runs under autocast to {dtype}.")
            yield

    def _name_outputs(self, result: Any) -> None:
        for path, tensor in find(result, is_tensor):
            for allocation in self._tracker.find(tensor):
                if allocation.part is Part.TEMPORARIES:
                    allocation.part, allocation.name = Part.OUTPUTS, "/".join(path)
                    if is_plain(tensor) and tensor.nbytes == allocation.bytes:
                        allocation.shape = tuple(tensor.shape)
        for path, tensor in self._call.inputs():  # A cache that was passed in has grown in place.
            for allocation in self._tracker.find(tensor):
                allocation.name = allocation.name or "/".join(path)
        for _, layer in find([result, self._call.arguments], _has_sliding_window):
            for _, tensor in find(layer, is_tensor):
                for allocation in self._tracker.find(tensor):
                    allocation.window = layer.sliding_window

    def _name_new_weights(self) -> None:
        """Count those that the call has made as there from the start, as in any later step."""
        known = set(map(id, self._weights.values()))
        for module in self._call.modules():
            own = compat.own_parameters(module)
            self._weights |= {id(each): each for _, each in own if id(each) not in known}
        for weight in self._weights.values():
            for allocation in [] if nn.parameter.is_lazy(weight) else self._tracker.find(weight):
                allocation.part, allocation.start = Part.WEIGHTS, 0

    def _loss(self, result: Any) -> torch.Tensor | None:
        if self._step.loss:
            loss = self._step.loss(result)
            if not (is_tensor(loss) and loss.numel() == 1):
                raise UsageError("loss must return a tensor with one element. Take its mean.")
            terms = [loss] if loss.requires_grad else []
        else:
            terms = self._terms(result)
        return sum(terms[1:], terms[0]) if terms else None

    def _terms(self, result: Any) -> list[torch.Tensor]:
        """Return the model's own loss, or else the mean of each output."""
        outputs = {"/".join(path): x for path, x in find(result, is_tensor) if x.requires_grad}
        from_inputs = self._tracker.from_inputs
        chosen = choose_losses(
            {path: path for path in outputs},
            lambda path: True,
            lambda path: (
                not (
                    outputs[path].dim() or from_inputs.isdisjoint(self._tracker.find(outputs[path]))
                )
            ),
        )
        if not chosen and any(each.dim() for each in outputs.values()):
            self._notes.append(
                "The model returns no loss, so the mean of its outputs stands for one. A real loss "
                "over large outputs takes more: give the model its labels, or pass loss=."
            )
        paths = chosen or [path for path in outputs if not is_cache(path)]
        means = (outputs[path].mean() if outputs[path].dim() else outputs[path] for path in paths)
        return [each.real for each in means]

    def _update(self) -> None:
        """Name the gradients, and take the optimizer's second step, when it has all its state."""
        tracker = self._tracker
        weights = self._weights | {id(each): each for each in tracker.unregistered_weights}
        weights = {
            key: each
            for key, each in weights.items()
            if each.is_leaf and each.requires_grad and not nn.parameter.is_lazy(each)
        }
        simulator = tracker.simulator
        if not any(each.grad is not None and each.grad.is_sparse for each in weights.values()):
            simulator.is_real = False
        trained = {key: self._with_gradient(each) for key, each in weights.items()}
        if self._step.gradient_accumulation > 1:
            self._accumulate()
        if self._step.optimizer is None:
            return
        simulator.free_answers = _ANSWERS_PER_WEIGHT * len(weights)
        optimizer = self._optimizer = build_optimizer(
            self._step.optimizer, trained, tracker.timeline.device
        )
        self._notes.append(f"The optimizer is {described(optimizer)}.")
        optimizer.step()
        self._add_state(optimizer)
        tracker.begin(Phase.OPTIMIZER)
        optimizer.step()
        tracker.begin(None)
        self._add_state(optimizer)

    def _accumulate(self) -> None:
        """From the second batch on, the gradients are there, and new ones are added to them."""
        allocations = self._tracker.timeline.allocations
        for each in [x for x in allocations if x.part is Part.GRADIENTS]:
            allocations.append(replace(each, part=Part.TEMPORARIES, end=each.start + 1))
            each.start = 0

    def _with_gradient(self, weight: torch.Tensor) -> torch.Tensor:
        """Mark a weight's gradient, and return a copy that an optimizer may change."""
        tracker = self._tracker
        owner = next(iter(tracker.find(weight)), None)
        for allocation in [] if weight.grad is None else tracker.find(weight.grad):
            allocation.part = Part.GRADIENTS
            if owner:
                allocation.name, allocation.origin = (
                    owner.name,
                    allocation.origin._replace(scope=owner.origin.scope),
                )
        if type(weight) is FakeTensor:
            return weight
        copy = torch.clone if tracker.simulator.is_real else _fake  # No fake tensor is sparse.
        own = nn.Parameter(copy(weight))
        tracker.ignore(own, owner)
        if weight.grad is not None:
            own.grad = copy(weight.grad)
            tracker.ignore(own.grad, owner)
        return own

    def _add_state(self, optimizer: torch.optim.Optimizer) -> None:
        tracker = self._tracker
        for weight, state in optimizer.state.items():
            owner = next(iter(tracker.find(weight)), None) if is_tensor(weight) else None
            for path, tensor in find(state, is_tensor):
                origin = Moment(Phase.OPTIMIZER, owner.origin.scope if owner else ())
                name = "/".join((owner.name, *path) if owner else path)
                tracker.add(tensor, Part.OPTIMIZER, origin, name)
                for allocation in tracker.find(tensor):
                    allocation.part = Part.OPTIMIZER


_ANSWERS_PER_WEIGHT = 100
_MADE = (Part.TEMPORARIES, Part.OUTPUTS)


def _has_sliding_window(item: Any) -> bool:
    """Tell a layer of a cache of transformers that drops old tokens."""
    is_named_so = "SlidingWindow" in type(item).__name__
    return is_named_so and isinstance(getattr(item, "sliding_window", None), int)


def _fake(weight: torch.Tensor) -> FakeTensor:
    with compat.without_dispatch_modes():
        meta = torch.empty(weight.shape, dtype=weight.dtype, device="meta")
    return FakeTensor(meta, weight.device)
