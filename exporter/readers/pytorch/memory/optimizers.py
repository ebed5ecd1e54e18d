"""Builds an optimizer like the user's, for other weights."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any

import torch
from torch import optim

from exporter.errors import UsageError
from exporter.readers.toolkit.calls import required_arguments

_ANY_RATE = 1e-3
_BY_NAME: dict[str, Any] = {
    name.lower(): cls
    for name, cls in vars(optim).items()
    if inspect.isclass(cls) and issubclass(cls, optim.Optimizer)
    if name not in ("Optimizer", "LBFGS")
} | {"momentum": partial(optim.SGD, momentum=0.9)}


def checked_optimizer(given: Any) -> Any:
    """Return the optimizer, or what makes one, that an argument names."""
    if isinstance(given, optim.Optimizer) or callable(given):
        return given
    if (name := str(given).lower()) in _BY_NAME:
        return _BY_NAME[name]
    near = get_close_matches(name, _BY_NAME, n=1)
    raise UsageError(
        f"There is no optimizer {repr(given)[:40]}. "
        + (f"Did you mean {near[0]!r}? " if near else "")
        + f"Pass an optimizer class, or one of: {', '.join(sorted(_BY_NAME))}."
    )


def build_optimizer(given: Any, weights: Mapping[int, torch.Tensor]) -> optim.Optimizer:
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
        for group in groups:
            group.pop("param_names", None)
        accepted = inspect.signature(type(given)).parameters
        settings = {name: each for name, each in given.defaults.items() if name in accepted}
        given = type(given)
    optimizer = given(groups, **settings)
    for group in optimizer.param_groups:  # PyTorch would choose so, but for plain tensors only.
        is_open = group.get("foreach", False) is None and not group.get("fused")
        if is_open and all(each.is_cuda for each in group["params"]):
            group["foreach"] = True
    return optimizer
