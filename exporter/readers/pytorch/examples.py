"""The arguments to call a model with."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from exporter.errors import UsageError
from exporter.readers.pytorch.structures import is_tensor, replace_leaves
from exporter.readers.support.calls import InputSpec, call_arguments
from exporter.readers.support.reader import Request


def declared_inputs(model: nn.Module) -> Any:
    """Return the example inputs that a Lightning or transformers model brings, if any."""
    example = getattr(model, "example_input_array", None)
    if example is not None:
        return tuple(example) if isinstance(example, list) else example
    example = getattr(model, "dummy_inputs", None)
    # Every transformers model inherits token ids, whether it takes text or not.
    main = getattr(model, "main_input_name", None)
    return None if isinstance(example, Mapping) and main and main not in example else example


def example_arguments(
    signature: Callable[..., Any], inputs: Any, model: nn.Module | None, request: Request
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return arguments in which every tensor is our own copy.

    A copy keeps the user's tensor safe, and tells two inputs apart when one tensor stands for both.
    """
    state = () if model is None else itertools.chain(model.parameters(), model.buffers())
    devices = list(dict.fromkeys(tensor.device for tensor in state))
    real = [device for device in devices if device.type != "meta"]
    device = (real or devices or [None])[0]
    is_ours = inputs is not request.inputs

    def prepare(item: Any) -> Any:
        if isinstance(item, InputSpec):
            return _from_spec(item, device)
        if not is_tensor(item) or isinstance(item, nn.Parameter):
            return item
        moves = device is not None and (is_ours or device.type == "meta")
        copy = item.detach().to(device) if moves else item.detach()
        copy = copy.clone().requires_grad_(item.requires_grad)
        vars(copy).update(vars(item) | vars(copy))
        return copy

    arguments = call_arguments(signature, inputs, request.kwargs)
    return replace_leaves(arguments, prepare)  # type: ignore[no-any-return]


def _from_spec(spec: InputSpec, device: torch.device | None) -> torch.Tensor:
    """Make noise, or ones, which are valid as token ids, lengths and masks alike."""
    dtype = getattr(torch, spec.dtype, None)
    if not isinstance(dtype, torch.dtype):
        raise UsageError(f"PyTorch has no dtype {spec.dtype!r}. Use one such as float32 or int64.")
    if not dtype.is_floating_point or (device is not None and device.type == "meta"):
        return torch.ones(spec.shape, dtype=dtype, device=device)
    noise = torch.rand(spec.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return noise.to(device, dtype)
