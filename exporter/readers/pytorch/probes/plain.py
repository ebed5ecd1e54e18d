"""Calls a model once more, unwatched, if watching it took apart what PyTorch would have fused."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from exporter.errors import ModelRunError
from exporter.ir import Graph, NodeKind, Scope
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.calling import ModelCall
from exporter.readers.pytorch.probes.timing import time_whole
from exporter.readers.pytorch.probes.values import address_of, array_of
from exporter.readers.pytorch.tracing.data_dependence import HOST_READS
from exporter.readers.pytorch.tracing.example_inputs import example_arguments
from exporter.readers.pytorch.tracing.interrupts import interrupts_raised
from exporter.readers.pytorch.tracing.scopes import CallStack
from exporter.readers.pytorch.tracing.snapshots import preserved
from exporter.readers.pytorch.tracing.structures import find, is_tensor
from exporter.readers.toolkit.patching import intercept
from exporter.readers.toolkit.reader import Request
from exporter.running.runs import Blame, Departs, PlainRun

T = TypeVar("T")

FAST_PATH = (torch.backends.mha, "get_fastpath_enabled")
"""What torch.nn's attention and encoder layers ask before they run as one kernel."""


class PlainCall:
    """The keeper of a recorded call. So it knows what an unwatched one will change."""

    def __init__(self, call: ModelCall, request: Request) -> None:
        self._call, self._request = call, request
        self._kept: list[object] = []
        self._written: set[int] = set()
        self._fused: dict[nn.Module, Scope] = {}
        self._is_compiled = self._draws = False
        self._recorded: list[Any] = []

    def keep(self, root: object) -> None:
        """Take note of a module or tensor that existed before the call."""
        self._kept.append(root)
        self._call.snapshot.keep(root)

    def before_write(self, tensor: torch.Tensor) -> None:
        """Take note that a tensor's elements are about to change."""
        self._written.add(address_of(tensor))
        self._call.snapshot.before_write(tensor)

    def before_draw(self) -> None:
        """Take note that an op is about to draw random numbers."""
        self._draws = True
        self._call.snapshot.before_draw()

    @contextmanager
    def noticing(self, stack: CallStack) -> Iterator[None]:
        """Note the layers that ask to be fused. Only a comparison is worth a compilation."""

        def ask(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            module = (frame := sys._getframe(2)).f_locals.get("self")
            if isinstance(module, nn.Module) and not module.training and module not in self._fused:
                self._fused[module] = stack.locate(frame).call.scope
            return original(*args, **kwargs)

        with ExitStack() as patches:
            patches.enter_context(intercept([FAST_PATH], ask))
            if not self._request.wants_only_statistics:
                notice = compat.before_compiled_code(lambda: setattr(self, "_is_compiled", True))
                patches.enter_context(notice)
            yield

    def ended(self, result: Any) -> None:
        """Hear of the recorded call's result, before the model is put back."""
        if self._fused or self._is_compiled:
            self._recorded = _arrays(result)

    def run(self, graph: Graph) -> PlainRun | None:
        """Return the outputs of an unwatched call, if that can give others."""
        ends = (value for node in graph.outputs for value in node.inputs if value)
        values = [value for value in ends if value.producer.op not in HOST_READS]
        if not values or len(values) != len(self._recorded):
            return None
        recorded, outputs = (
            {value: x for value, x in zip(values, arrays, strict=False) if x is not None}
            for arrays in (self._recorded, self._unwatched(_results, self._is_compiled))
        )
        return PlainRun(recorded, outputs, lambda departs: self._blame(graph, departs))

    def _blame(self, graph: Graph, departs: Departs) -> Blame | None:
        def is_wrong(fused: Container[nn.Module]) -> bool:
            def allow(original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
                return sys._getframe(2).f_locals.get("self") in fused and original(*args, **kwargs)

            with intercept([FAST_PATH], allow):
                pairs = zip(self._recorded, self._unwatched(_results, False), strict=False)
            return any(departs(x, y) for x, y in pairs if x is not None and y is not None)

        if is_wrong(()):
            return None
        for module in sorted(self._fused, key=lambda each: len(list(each.modules()))):
            if is_wrong(set(module.modules())):
                scope = self._fused[module]
                ops = (x for x in reversed(graph.nodes) if x.kind is NodeKind.OP)
                return next((x for x in ops if x.scope[: len(scope)] == scope), None), (
                    f"Without gradients, PyTorch runs the {type(module).__name__} "
                    f"{'/'.join(scope) or 'as a whole'} on its fused fast path, which gives other "
                    "values. torch.backends.mha.set_fastpath_enabled(False) avoids that."
                )
        if self._is_compiled and not self._draws:
            return None, "What torch.compile made of it gives other values than its own code does."
        return None

    def microseconds(self) -> float | None:
        """Return the time of an unwatched call, unless that fails."""
        with suppress(ModelRunError):
            return self._unwatched(time_whole, self._is_compiled)
        return None

    def _unwatched(self, make: Callable[[ModelCall], T], compiles: bool) -> T:
        target = self._call.target
        with ExitStack() as stack:
            stack.enter_context(interrupts_raised())
            stack.enter_context(torch.no_grad())
            snapshot = stack.enter_context(preserved())
            arguments = example_arguments(target.signature, target.module, self._request)
            call = ModelCall(target, snapshot, *arguments)
            for root in self._kept:
                snapshot.keep(root)
            for tensor in filter(is_tensor, snapshot.kept()):
                if address_of(tensor) in self._written:
                    snapshot.before_write(tensor)
            if self._draws:
                snapshot.before_draw()
            call.unwrap(None)
            if not compiles:
                stack.enter_context(compat.running_eagerly())
            try:
                return make(call)
            except Exception as error:
                raise ModelRunError(
                    f"{target.name} runs op by op, but as it is called for inference, with its "
                    f"fused or compiled parts, it raised {type(error).__name__}: {error}"
                ) from error


def _results(call: ModelCall) -> list[Any]:
    return _arrays(call.run())


def _arrays(result: Any) -> list[Any]:
    found = (array_of(tensor) for _, tensor in find(result, is_tensor))
    return [None if each is None else np.array(each) for each in found]
