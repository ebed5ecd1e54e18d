"""Turns any framework's array into the tensor that a model takes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from exporter.running.feeds import as_array


def as_input(model: Any, item: Any) -> torch.Tensor:
    """Return a tensor on the device of the model's first weight and, if real, of its dtype."""
    owner = getattr(model, "__self__", model)
    weights = list(owner.parameters()) if isinstance(owner, torch.nn.Module) else []
    floats = [each for each in weights if each.is_floating_point()]
    dtype = floats[0].dtype if floats else torch.get_default_dtype()
    if isinstance(item, torch.Tensor):  # For a model of mixed dtypes, its user has chosen.
        is_cast = item.is_floating_point() and {each.dtype for each in floats} == {dtype}
        tensor = item
    else:
        array = as_array(item)
        is_cast = array.dtype.kind == "f" or array.dtype.name == "bfloat16"
        tensor = torch.tensor(np.array(array, float if is_cast else None, order="C"))
    tensor = tensor.to(dtype) if is_cast else tensor
    return tensor.to(floats[0].device) if floats and tensor.is_cpu else tensor
