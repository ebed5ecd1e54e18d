"""PyTorch's tape is what a function mode sees of tensors on the meta device."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch

from exporter.readers.keras.compat import (
    TORCH_BASE,
    TORCH_VERSION,
    Keras,
    innermost_transform,
    tree_leaves,
    tree_map,
    without_torch_modes,
)
from exporter.readers.keras.live.tapes import Slot, Spec, link, literal
from exporter.readers.pytorch.tracing.invocations import Invocation


class BackendTape(torch.overrides.TorchFunctionMode):
    """See `Tape`. A write in place gives a tensor, and each view of its memory, a new slot."""

    def __init__(self, own: Keras) -> None:
        super().__init__()
        self._variable_type = own.variable_type
        self._slots: dict[int, tuple[Any, int, Slot]] = {}
        self._writes: dict[int, Slot] = {}
        """The latest write to each base tensor or a view of it."""

    def run(self, function: Callable[[list[Any]], None], specs: Sequence[Spec]) -> None:
        """Call the function under this mode."""
        with torch.inference_mode(False), torch.no_grad():
            tensors = [
                torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
                for shape, dtype in specs
            ]
            with keras.device("meta"), self:
                function(tensors)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "op")
        if name == "empty_like" and sys._getframe(1).f_code.co_name == "convert_to_tensor":
            # This is how Keras converts a meta tensor. On any other device it is a cast.
            dtype = kwargs.get("dtype") or args[0].dtype
            name, function, kwargs = "to", torch.Tensor.to, {"dtype": dtype}
        given = tree_map(self._unwrapped, (args, kwargs or {}))
        tensors = [each for each in tree_leaves(given) if isinstance(each, torch.Tensor)]
        if name == "__get__" and not isinstance(result := function(*given[0]), torch.Tensor):
            return result
        call = Invocation(function, *given)
        named = [
            (f"{name}_{index}" if len(found) > 1 else name, tensor)
            for name, argument in call.arguments.items()
            for found in [[x for x in tree_leaves(argument) if isinstance(x, torch.Tensor)]]
            for index, tensor in enumerate(found)
        ]
        labels, operands = [label for label, _ in named], [self.slot(each) for _, each in named]
        if any(each.is_meta for each in tensors):  # A wrapped module's own tensors are real.
            given = tree_map(_on_meta, given)
        result = function(*given[0], **given[1])
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        made = [each for each in made if id(each) not in self._slots]
        written = [x for x in tensors[:1] if TORCH_VERSION.of(x) != self._slots[id(x)][1]]
        op = function.__self__.__name__ if name == "__get__" else name.strip("_")
        outputs = [self._renew(each) for each in (*made, *written)]
        link(op, operands, outputs, call.attrs(), labels)
        for each in written:
            self._writes[id(_base(each))] = self._slots[id(each)][2]
        return result

    def slot(self, tensor: Any) -> Slot:
        """Return a tensor's latest slot."""
        if isinstance(tensor, np.ndarray):
            return literal(tensor)
        with without_torch_modes():
            if id(tensor) not in self._slots:
                return self._renew(tensor)
            _, version, slot = self._slots[id(tensor)]
            write = self._writes.get(id(_base(tensor)))
            if write and version != TORCH_VERSION.of(tensor):
                link("alias", [slot, write], [self._renew(tensor)])
        return self._slots[id(tensor)][2]

    def copy(self, tensor: Any) -> Any:
        """Return a `clone` of a tensor."""
        return tensor.clone()

    def is_outermost(self) -> bool:
        """Tell whether we are outside `torch.vmap` and its kin. Loops are simply unrolled."""
        return innermost_transform() is None

    def _renew(self, tensor: Any) -> Slot:
        slot = Slot(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
        self._slots[id(tensor)] = tensor, TORCH_VERSION.of(tensor), slot
        return slot

    def _unwrapped(self, thing: Any) -> Any:
        return thing.value if isinstance(thing, self._variable_type) else thing


def _on_meta(thing: Any) -> Any:
    return thing.to("meta") if isinstance(thing, torch.Tensor) else thing


def _base(tensor: Any) -> Any:
    return tensor if (base := TORCH_BASE.of(tensor)) is None else base
