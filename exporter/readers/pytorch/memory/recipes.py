"""Changes that fine-tuning makes to a model. They are made to this thread's view of it alone."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn

from exporter.errors import ExportError, MissingDependencyError, UsageError
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.tracing.modules import class_name, unwrapped

_CHECKPOINTING = {
    "activation_checkpointing_enable": [{"use_reentrant": False}],
    "gradient_checkpointing_enable": [{"use_reentrant": False}],
    "enable_gradient_checkpointing": [],
    "set_grad_checkpointing": [],
}
"""The methods of transformers, diffusers and timm, with their arguments."""


def checkpoint(modules: list[nn.Module]) -> None:
    """Turn on the checkpointing that the outermost models bring."""
    covered: set[nn.Module] = set()
    for module in modules:
        name = next((each for each in _CHECKPOINTING if hasattr(type(module), each)), None)
        if name and module not in covered:
            try:
                getattr(module, name)(*copy.deepcopy(_CHECKPOINTING[name]))
            except (ValueError, AssertionError, NotImplementedError):  # It has the method only.
                continue
            covered.update(nn.Module.modules(module))
    if not covered:
        raise UsageError(
            "The model has no checkpointing of its own to turn on. Call its blocks through "
            "torch.utils.checkpoint instead, and leave the option out."
        )


def linear_layers(model: nn.Module) -> dict[str, Any]:
    """Return those in numbered blocks or, if there are none, all. A head is in no block."""
    found = {
        name: module
        for name, module in nn.Module.named_modules(model)
        if isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"
        if "lora_" not in name
    }
    return {k: v for k, v in found.items() if any(map(str.isdigit, k.split(".")))} or found


def add_adapters(model: nn.Module, lora: Any) -> str:
    """Freeze a model and give it adapters, by a rank or a peft config. Say what was done."""
    if not isinstance(lora, int):
        with_peft(unwrapped(model), lora)
        return "The adapters are those of the peft config."
    if not (layers := linear_layers(model)):
        raise UsageError(f"{class_name(model)} has no linear layer for LoRA. Pass a peft config.")
    nn.Module.requires_grad_(model, False)
    for layer in layers.values():
        if compat.is_a(layer, "NonDynamicallyQuantizableLinear"):  # Attention never calls it.
            continue
        outputs, inputs = layer.weight.shape[:: 1 if isinstance(layer, nn.Linear) else -1]
        layer.lora_A = nn.Parameter(layer.weight.new_empty((lora, inputs), dtype=torch.float32))
        layer.lora_B = nn.Parameter(layer.weight.new_empty((outputs, lora), dtype=torch.float32))
        layer.forward = _Adapted(layer)
    return f"LoRA of rank {lora} is on {len(layers):,} linear layers, in float32 as peft keeps it."


class _Adapted:
    """Makes the tensors that peft's layer does."""

    def __init__(self, layer: Any) -> None:
        self._base, self._down, self._up = layer.forward, layer.lora_A, layer.lora_B

    def __call__(self, x: torch.Tensor) -> Any:
        result, linear = self._base(x), nn.functional.linear
        dtype, x = result.dtype, x.to(self._down.dtype)
        result = result + linear(linear(x, self._down), self._up) * 2.0
        return result.to(dtype)


def with_peft(model: nn.Module, config: Any) -> None:
    """Have peft put adapters into a model, by a config or the settings that it saves for one."""
    try:
        import peft
    except ImportError as error:
        raise MissingDependencyError("Adapters need peft. Run: pip install peft") from error
    if not isinstance(config, dict | peft.PeftConfig):
        raise UsageError(f"lora must be a rank or a peft config, not {repr(config)[:40]}.")
    try:
        if isinstance(config, dict):
            kind = peft.PEFT_TYPE_TO_CONFIG_MAPPING[config.get("peft_type", "LORA")]
            config = kind(**{k: v for k, v in config.items() if k in kind.__dataclass_fields__})
        config = copy.deepcopy(config)
        if config.is_prompt_learning:
            raise UsageError("Prompt tuning wraps the model. Pass what get_peft_model returns.")
        if hasattr(config, "init_lora_weights"):  # The other ways read the weights.
            config.init_lora_weights = True
        peft.get_peft_model(model, config)
    except ExportError:
        raise
    except Exception as error:
        raise UsageError(
            f"peft cannot adapt {class_name(model)} ({type(error).__name__}: {error}). "
            "Check the adapter's config."
        ) from error
