"""The dtype and shape of the gradient that arrives at each step of the backward pass."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

from exporter.errors import UnknownShapeWarning
from exporter.ir import Shape
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import dtype_name, shape_from, type_of
from exporter.reporting import Warn


class GradientTypes:
    """Asks autograd or, where it does not tell, goes by the tensors of the forward pass."""

    def __init__(self) -> None:
        self._forward: dict[tuple[Any, int], tuple[str, Shape]] = {}
        self._has_unknowns = False
        self._is_told = compat.GRADIENT_TYPES.of(torch.autograd.graph.Node, None) is not None

    def add(self, tensor: torch.Tensor) -> None:
        """Note a tensor of the forward pass."""
        if not self._is_told:
            with suppress(RuntimeError):  # Autograd disowns some views that were written to.
                self._forward[tensor.grad_fn, tensor.output_nr] = type_of(tensor)

    def at(self, function: Any, port: int) -> tuple[str | None, Shape]:
        """Return the type of the gradient that one of autograd's functions takes at a port."""
        if self._is_told:
            metadata = compat.GRADIENT_TYPES.of(function)[port]
            shape = None if metadata.is_nested_tensor else shape_from(metadata.shape)
            return dtype_name(metadata.dtype), shape
        if function.name().endswith("AccumulateGrad"):
            return type_of(function.variable)
        self._has_unknowns |= (function, port) not in self._forward
        return self._forward.get((function, port), (None, None))

    def warn_of_unknowns(self, warn: Warn) -> None:
        """Say so if a type was asked for that this version of PyTorch does not tell."""
        if self._has_unknowns:
            message = (
                f"On torch {compat.VERSION}, the gradients between the steps inside one op have "
                "no shapes. They need torch 2.5 or later."
            )
            warn(UnknownShapeWarning(message))
