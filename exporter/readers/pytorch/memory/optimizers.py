"""Builds an optimizer like the user's, for other weights."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any

import torch
from torch import optim

from exporter.errors import UsageError
from exporter.readers.toolkit.calls import required_arguments

_ANY_RATE = 1e-3
_FEW_BITS = re.compile(r"(?:Paged)?(?P<rule>[a-z]+?)(?:(?P<bits>[48])bit|32bit|Fp(?P<fp>8))?", re.I)
_STATES = {
    **dict.fromkeys(("lion", "sgd", "rmsprop", "adagrad", "lars"), 1),
    **dict.fromkeys(("adam", "adamw", "lamb"), 2),
    "ademamix": 3,
}
"""How many tensors of state each rule keeps for a weight."""
_SMALLEST_QUANTISED = 4096


class FusedOptimizer(optim.Optimizer):
    """Holds the state that bitsandbytes and torchao do. Their kernels make no temporaries."""

    def __init__(self, weights: Any, rule: str, bits: int) -> None:
        super().__init__(weights, {})
        self.rule, self.bits = rule, bits

    def step(self, closure: Any = None) -> Any:
        """Make the state. Each block of 256 bytes has a scale, and small weights stay float32."""
        for weight in (each for group in self.param_groups for each in group["params"]):
            if weight.grad is not None and not self.state[weight]:
                bits = self.bits if weight.numel() >= _SMALLEST_QUANTISED else 32
                size = weight.numel() * bits // 8
                size += 4 * -(-weight.numel() // (32 * bits)) if bits < 32 else 0
                for number in range(_STATES[self.rule.lower()]):
                    self.state[weight][f"state{number}"] = weight.new_empty(size, dtype=torch.uint8)


_BY_NAME: dict[str, Any] = {
    **{
        name.lower(): cls
        for name, cls in vars(optim).items()
        if inspect.isclass(cls) and issubclass(cls, optim.Optimizer)
        if name not in ("Optimizer", "LBFGS")
    },
    "momentum": partial(optim.SGD, momentum=0.9),
    "adamfused": partial(optim.Adam, fused=True),
    "adamwfused": partial(optim.AdamW, fused=True),
    **{
        f"{rule.lower()}{bits}bit": partial(FusedOptimizer, rule=rule, bits=bits)
        for rule in ("Adam", "AdamW", "Lion", "AdEMAMix")
        for bits in (4, 8, 32)
    },
}


def checked_optimizer(given: Any) -> Any:
    """Return the optimizer, or what makes one, that an argument names, as a Trainer's may."""
    if isinstance(given, optim.Optimizer) or callable(given):
        return given
    if (name := re.sub(r"paged|bnb|torch|[-_]", "", str(given).lower())) in _BY_NAME:
        return _BY_NAME[name]
    near = get_close_matches(name, _BY_NAME, n=1)
    raise UsageError(
        f"There is no optimizer {repr(given)[:40]}. "
        + (f"Did you mean {near[0]!r}? " if near else "")
        + f"Pass an optimizer class, or one of: none, {', '.join(sorted(_BY_NAME))}."
    )


def described(optimizer: optim.Optimizer) -> str:
    """Return an optimizer's name, with the settings that change its memory."""
    if isinstance(optimizer, FusedOptimizer):
        return f"{optimizer.rule} with state in {optimizer.bits} bits"
    switches = ("momentum", "amsgrad", "foreach", "fused")
    on = [name for name in switches if any(group.get(name) for group in optimizer.param_groups)]
    return type(optimizer).__name__ + (f" with {' and '.join(on)}" if on else "")


def build_optimizer(
    given: Any, weights: Mapping[int, torch.Tensor], device: str | None
) -> optim.Optimizer:
    """Make an optimizer for weights, which are given by the identity of the user's own."""
    groups: list[Any] = list(weights.values())
    settings = {"lr": _ANY_RATE} if callable(given) and "lr" in required_arguments(given) else {}
    if isinstance(given, optim.Optimizer):
        groups = [
            {**group, "params": [weights[id(p)] for p in group["params"] if id(p) in weights]}
            for group in given.param_groups
        ]
        if not any(group["params"] for group in groups):
            raise UsageError(
                "The optimizer has none of the weights that this model trains. "
                "Pass the model's own optimizer, or its class."
            )
        if fused := _as_fused(given, groups):
            return fused
        for group in groups:
            group.pop("param_names", None)
        accepted = inspect.signature(type(given)).parameters
        settings = {name: each for name, each in given.defaults.items() if name in accepted}
        given = type(given)
    optimizer = given(groups, **settings)
    if fused := _as_fused(optimizer, optimizer.param_groups):
        return fused
    for group in optimizer.param_groups:  # As PyTorch chooses for tensors that are really there.
        is_open = group.get("foreach", False) is None and not group.get("fused")
        if is_open and device == "cuda" and not group.get("differentiable"):
            group["foreach"] = type(optimizer).__name__ != "Adafactor"
    return optimizer


def _as_fused(optimizer: optim.Optimizer, groups: list[Any]) -> FusedOptimizer | None:
    is_theirs = type(optimizer).__module__.startswith(("bitsandbytes.", "torchao."))
    named = _FEW_BITS.fullmatch(type(optimizer).__name__)
    if not (is_theirs and named and named["rule"].lower() in _STATES):
        return None
    kept = getattr(getattr(optimizer, "args", None), "optim_bits", 32)
    groups = [{"params": group["params"]} for group in groups]
    return FusedOptimizer(groups, named["rule"], int(named["bits"] or named["fp"] or kept))
