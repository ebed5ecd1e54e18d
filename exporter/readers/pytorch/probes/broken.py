"""What would go wrong in a backward pass, found without running the pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from exporter.ir import Mark, Node
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.probes.values import address_of

_RUN_MORE = ("Checkpoint", "Hook")
"""The custom functions whose backward runs parts of the model, or the user's hooks."""


class Writes:
    """The ops that wrote in place, by the memory that they wrote to."""

    def __init__(self) -> None:
        self._ops: dict[int, list[tuple[int, Node]]] = defaultdict(list)

    def add(self, tensors: Iterable[torch.Tensor], node: Node, made: int) -> None:
        """Note an op, at whose end autograd had `made` so many functions."""
        for tensor in tensors:
            self._ops[address_of(tensor)].append((made, node))

    def breaking(self, functions: Iterable[Any]) -> str | None:
        """Mark a write to a tensor that the backward pass needs as it was, and say what it does."""
        if not self._ops:
            return None
        for function in functions:
            for tensor in compat.overwritten(function):
                writes, since = self._ops[address_of(tensor)], compat.sequence_number(function)
                later = [node for made, node in writes if made > since + 1]
                if node := next(iter(later or [node for _, node in writes[-1:]]), None):
                    node.mark, line = Mark.FAILED, f" ({node.source})" if node.source else ""
                    return (
                        f"{node.path!r}{line} writes in place to a tensor that {function.name()} "
                        "needs, so the backward pass raises. "
                        "Write to a clone, or use the op that returns a new tensor."
                    )
        return None


def withheld(function: Any) -> list[bool]:
    """Tell, for each tensor that needs a gradient, whether a custom backward returns `None`."""
    is_custom = isinstance(function, BackwardCFunction)
    if not is_custom or any(each in function.name() for each in _RUN_MORE):
        return []
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return []  # It may wait for the other processes.
    with (
        suppress(Exception),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
    ):  # The user's code.
        types = compat.GRADIENT_TYPES.of(function)
        device = next((x.device for _, x in compat.saved_by(function)), None)
        given = function.apply(*(torch.zeros(x.shape, dtype=x.dtype, device=device) for x in types))
        given = given if isinstance(given, tuple) else (given,)
        return [
            x is None for x, needs in zip(given, function.needs_input_grad, strict=False) if needs
        ]
    return []
