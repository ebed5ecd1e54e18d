"""Measures a real backward pass: a training's own, or one that we run and that leaves no trace."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from exporter.errors import ModelRunError
from exporter.ir import GraphBuilder, Mark, Node, NodeKind, Statistics, Value
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes.gradients import Gradients, consumers_first
from exporter.readers.pytorch.probes.losses import find_losses
from exporter.readers.pytorch.probes.values import Measure
from exporter.reporting import Warn

_Figures = list[Statistics | None]
_GRADIENT_PORT = re.compile(r"grad(?:_(\d+))?")


class MeasuredGradients(Gradients):
    """Also gives each gradient its statistics: `watch`, then a backward pass, then `settle`."""

    def __init__(self, measure: Measure) -> None:
        super().__init__()
        self._measure = measure
        self._hooks = ExitStack()
        self._edges: dict[Value, tuple[Any, int]] = {}
        self._leaves: dict[Value, torch.Tensor] = {}
        self._nodes: dict[Any, Node] = {}
        """That of each of autograd's functions."""
        self._taken: dict[Any, _Figures] = {}
        self._given: dict[Any, _Figures] = {}
        self._of_leaves: dict[int, Statistics | None] = {}
        self._nones: dict[Any, list[bool]] = {}

    def holds(self, tensor: torch.Tensor, value: Value) -> None:
        """Note where a value's gradient will arrive, before a write in place moves that."""
        super().holds(tensor, value)
        with suppress(RuntimeError):  # Autograd disowns some views that were written to.
            if tensor.grad_fn is not None:
                self._edges.setdefault(value, (tensor.grad_fn, tensor.output_nr))
            elif value.producer.kind is not NodeKind.OP:
                self._leaves.setdefault(value, tensor)

    @property
    def has_run(self) -> bool:
        """Tell whether a backward pass has been seen."""
        return bool(self._taken or self._of_leaves)

    def weights_in_waiting(self) -> list[torch.Tensor]:
        """Return the trainable weights, if none of them has had a gradient yet."""
        leaves = (x for v, x in self._leaves.items() if v.producer.kind is NodeKind.PARAMETER)
        weights = [each for each in leaves if each.requires_grad]
        return [] if any(id(each) in self._of_leaves for each in weights) else weights

    def forget(self) -> None:
        """Drop what has been measured, and go on watching."""
        for each in (self._taken, self._given, self._of_leaves):
            each.clear()

    def _add_function(self, builder: GraphBuilder, function: Any, *more: Any) -> None:
        super()._add_function(builder, function, *more)
        self._nodes[function] = builder.graph.nodes[-1]

    def watch(self, results: Iterable[torch.Tensor]) -> None:
        """Measure the gradients behind some tensors, as they pass. No hook keeps or changes one."""
        self.unwatch()
        for function in _functions_behind(results):
            if function.next_functions and function not in self._taken:
                self._hooks.enter_context(function.register_hook(partial(self._passed, function)))
        for key, leaf in {id(each): each for each in self._leaves.values()}.items():
            if leaf.requires_grad and key not in self._of_leaves:
                self._hooks.enter_context(leaf.register_hook(partial(self._arrived, key)))

    def _passed(self, function: Any, given: Sequence[Any], taken: Sequence[Any]) -> None:
        wanted = [x for x, edge in zip(given, function.next_functions, strict=True) if edge[0]]
        if isinstance(function, BackwardCFunction):
            self._nones[function] = [each is None for each in wanted]
        self._given[function] = [None if x is None else self._measure(x) for x in wanted]
        self._taken[function] = [None if x is None else self._measure(x) for x in taken]

    def _withheld(self, function: Any) -> list[bool]:
        return self._nones.get(function, [])

    def _arrived(self, key: int, gradient: torch.Tensor | None) -> None:
        # Reentrant checkpoints hand a shared weight its gradient in parts, whose sum we never see.
        is_whole = key not in self._of_leaves and gradient is not None
        self._of_leaves[key] = self._measure(gradient) if is_whole else None

    def unwatch(self) -> None:
        """Remove the hooks."""
        self._hooks.close()

    def settle(self) -> None:
        """Put the statistics on the finished graph, and let go of autograd's."""
        self.unwatch()
        for value, leaf in self._leaves.items():
            value.gradient = self._of_leaves.get(id(leaf))
        for value, (function, port) in self._edges.items():
            value.gradient = self._taken[function][port] if function in self._taken else None
        for function, node in self._nodes.items():
            of_leaf = [self._of_leaves.get(id(getattr(function, "variable", None)))]
            for value, found in zip(node.outputs, self._given.get(function, of_leaf), strict=False):
                value.statistics = found
            taken = self._taken.get(function, of_leaf)
            for name, operand in zip(node.input_names, node.inputs, strict=True):
                match = _GRADIENT_PORT.fullmatch(name)
                if operand and match and (port := int(match[1] or 0)) < len(taken):
                    operand.statistics = operand.statistics or taken[port]
        for each in (
            self._edges,
            self._leaves,
            self._nodes,
            self._taken,
            self._given,
            self._ops,
            self._nones,
        ):
            each.clear()


class WeightGradients(MeasuredGradients):
    """For a call that stands in for the real one, with which it shares only its weights."""

    def finish(self, builder: GraphBuilder, warn: Warn) -> None:
        """Add no backward pass."""

    def watch(self, results: Iterable[torch.Tensor]) -> None:
        """Measure the weights' gradients alone."""
        super().watch(())


class OwnBackwardPass(MeasuredGradients):
    """Runs the backward pass itself, from the loss or else from all outputs."""

    def finish(self, builder: GraphBuilder, warn: Warn) -> None:
        """Add the backward pass, and run it."""
        graph = builder.graph
        losses = find_losses(graph, lambda node: bool(self._edge(node.inputs[0])))
        ends = [node.inputs[0] for node in losses or graph.outputs]
        results = [self._tensors[value] for value in ends if value and self._edge(value)]
        runs = results and not any(node.mark is Mark.FAILED for node in graph.nodes)
        if runs:  # First: older versions no longer check a saved tensor once we have read it.
            self._run_backward(graph.name, results)
        super().finish(builder, warn)
        if runs:
            self.settle()

    def _run_backward(self, name: str, results: list[torch.Tensor]) -> None:
        functions = _functions_behind(results)
        leaves = [each.variable for each in functions if hasattr(each, "variable")]
        try:
            with _untouched([*leaves, *self._leaves.values()]), self._hooks:
                self.watch(results)
                if any(each.name() == "CheckpointFunctionBackward" for each in functions):
                    torch.autograd.backward(results, _seeds(results), retain_graph=True)
                else:  # This way runs none of the hooks of DDP, or of an optimizer.
                    torch.autograd.grad(
                        results, leaves, _seeds(results), retain_graph=True, allow_unused=True
                    )
        except Exception as error:
            write = self._writes.breaking(functions)
            raise ModelRunError(
                f"The backward pass of {name} raised {type(error).__name__}: {error} "
                f"{f'{write} ' if write else ''}"
                "To see its graph without running it, leave out the option 'values'."
            ) from error


def silence_hooks(modules: Iterable[torch.nn.Module]) -> None:
    """Remove the modules' backward hooks before the forward pass. A snapshot puts them back."""
    for module in modules:
        for hooks in compat.gradient_hooks(module):
            hooks.clear()


def _functions_behind(results: Iterable[torch.Tensor]) -> list[Any]:
    edges = (torch.autograd.graph.get_gradient_edge(each) for each in results)
    return consumers_first(list(dict.fromkeys(edge.node for edge in edges)))


def _seeds(results: list[torch.Tensor]) -> list[torch.Tensor]:
    """Start from noise. From ones, the gradient before a softmax or a normalisation is zero."""
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(each.shape, generator=generator, device="cpu").to(each)
        if each.numel() > 1
        else torch.ones_like(each)
        for each in results
    ]


@contextmanager
def _untouched(leaves: list[torch.Tensor]) -> Iterator[None]:
    """Set aside the hooks and the `.grad` of some tensors."""
    with ExitStack() as undo:
        for leaf in {id(each): each for each in leaves}.values():
            undo.callback(setattr, leaf, "grad", leaf.grad)
            leaf.grad = None
            for hooks in compat.gradient_hooks(leaf):
                undo.callback(hooks.update, hooks.copy())
                hooks.clear()
        yield
