"""Builds a model without weights, but with the small tensors that its own code works out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from exporter.readers.pytorch import compat
from exporter.readers.pytorch.simulation.escapes import settle
from exporter.readers.pytorch.simulation.fake_tensors import CPU, META, FakeTensor
from exporter.readers.pytorch.simulation.guesses import Guesses
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.tracing.snapshots import preserved
from exporter.readers.pytorch.tracing.structures import is_tensor

_MOST_TESTS = 100_000
"""An initialiser may test its draws, as a truncated normal does. Any answer will do."""


def built_without_weights(build: Callable[[], nn.Module]) -> nn.Module:
    """Return a model in which all that a checkpoint would hold is on the meta device.

    Its other buffers, such as strides and positions, have their values unless they are large.
    """
    simulator = Simulator(Guesses(()))
    simulator.free_answers = _MOST_TESTS
    with preserved() as snapshot:
        snapshot.before_draw()
        with simulator.running(snapshot), torch.device("meta"), _DataKept():
            model = build()
            saved = set(map(id, model.state_dict(keep_vars=True).values()))
    _blank(model, lambda tensor: id(tensor) in saved or not simulator.has_values(tensor))
    settle(simulator)
    return model


class _DataKept(TorchFunctionMode):
    """Makes tensors from Python's numbers on the CPU, since no kernel would show us those."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") in (None, META):
            kwargs = {**kwargs, "device": CPU}
        return func(*args, **kwargs)


def _blank(model: nn.Module, is_unknown: Callable[[torch.Tensor], bool]) -> None:
    blanks: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    for module in model.modules():
        for table in (*compat.tables(module), vars(module)):
            for name, tensor in table.items():
                if is_tensor(tensor) and is_unknown(tensor):
                    if id(tensor) not in blanks:
                        blanks[id(tensor)] = tensor, _on_meta(tensor)
                    table[name] = blanks[id(tensor)][1]


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    like = tensor.meta if type(tensor) is FakeTensor else tensor
    blank = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=META)
    return nn.Parameter(blank, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else blank
