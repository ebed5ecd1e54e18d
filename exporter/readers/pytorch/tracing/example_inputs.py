"""The arguments to call a model with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from exporter.errors import UsageError
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tensors import dtype_name
from exporter.readers.pytorch.tracing.structures import find, is_tensor, replace_leaves
from exporter.readers.toolkit.calls import InputSpec, call_arguments
from exporter.readers.toolkit.reader import Request


def with_declared_inputs(model: nn.Module, request: Request) -> Request | None:
    """Fill in the example inputs that a model brings, or that it was traced with, if any."""
    if isinstance(model, torch.fx.GraphModule):
        return _with_traced_inputs(model, request)
    example = getattr(model, "example_input_array", None)
    if example is None:
        example = getattr(model, "dummy_inputs", None)
        # Every transformers model inherits token ids, whether it takes text or not.
        main = getattr(model, "main_input_name", None)
        if example is None or (isinstance(example, Mapping) and main and main not in example):
            return None
    if not _is_meta(device := _device(model)):
        example = replace_leaves(example, lambda x: x.to(device) if is_tensor(x) else x)
    return replace(request, inputs=example)


def example_arguments(
    signature: Callable[..., Any], model: nn.Module | None, request: Request
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return arguments whose tensors are our own copies.

    A copy keeps the user's tensor safe, and tells two inputs apart when one tensor stands for both.
    """
    device = _device(model)

    def prepare(item: Any) -> Any:
        if isinstance(item, InputSpec):
            return _from_spec(item, device)
        if type(item) is np.ndarray:
            return item.copy()
        if not is_tensor(item) or isinstance(item, nn.Parameter):
            return item
        copy = item.detach().clone()
        vars(copy).update(vars(item) | vars(copy))
        return copy.requires_grad_() if item.requires_grad else copy

    arguments = call_arguments(signature, request.inputs, request.kwargs)
    return replace_leaves(arguments, prepare)  # type: ignore[no-any-return]


def is_on_meta(model: nn.Module | None, arguments: object) -> bool:
    """Tell whether a call could work out shapes, but no values."""
    return _is_meta(_device(model)) or any(each.is_meta for _, each in find(arguments, is_tensor))


def _device(model: nn.Module | None) -> torch.device | None:
    """Return where a model's first real weights are. Those that are offloaded look like meta."""
    device = None
    if model is not None:
        for tensor in list(nn.Module.parameters(model)) or nn.Module.buffers(model):
            if not _is_meta(device := tensor.device):
                break
    return device


def _is_meta(device: torch.device | None) -> bool:
    return device is not None and device.type == "meta"


def _with_traced_inputs(model: torch.fx.GraphModule, request: Request) -> Request | None:
    placeholders = model.graph.find_nodes(op="placeholder")
    if not placeholders or any("val" not in each.meta for each in placeholders):
        return None
    leaves = [
        InputSpec(tuple(map(_example_size, each.shape)), dtype_name(each.dtype))
        if is_tensor(each)
        else each
        for each in (node.meta["val"] for node in placeholders)
    ]
    structure = compat.INPUT_STRUCTURE.of(model, None)
    args, kwargs = (leaves, None) if structure is None else structure.unflatten(leaves)
    return replace(request, inputs=tuple(args), kwargs=kwargs)


def _example_size(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else int(size.node.hint)


def _from_spec(spec: InputSpec, device: torch.device | None) -> torch.Tensor:
    """Make noise, or ones, which are valid as token ids, lengths and masks alike."""
    dtype = getattr(torch, spec.dtype, None)
    if not isinstance(dtype, torch.dtype):
        raise UsageError(f"PyTorch has no dtype {spec.dtype!r}. Use one such as float32 or int64.")
    try:
        if not dtype.is_floating_point:
            return torch.ones(spec.shape, dtype=dtype, device=device)
        noise = torch.rand(spec.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        return noise.to(device, dtype)
    except RuntimeError as error:
        raise UsageError(
            f"PyTorch cannot make a {spec.dtype} input of shape {spec.shape}: "
            f"{str(error).splitlines()[0][:200]}. Check --input."
        ) from error
