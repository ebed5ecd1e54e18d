"""Which weights a method of quantising stores in fewer bits, and in how many."""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import nn

from exporter.errors import UsageError
from exporter.readers.pytorch import compat
from exporter.readers.pytorch.memory.recipes import linear_layers

UNKNOWN_BITS = 16
"""What a weight counts as under a method that we do not know: an upper bound."""

_BY_NAME: dict[str, dict[str, Any]] = {
    "int8": {"quant_method": "bitsandbytes", "load_in_8bit": True},
    "nf4": {"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "nf4"},
    "fp4": {"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "fp4"},
    "int4": {"quant_method": "gptq"},
    **{name: {"quant_method": name} for name in ("awq", "gptq", "fp8", "mxfp4")},
}
_SKIPPING = ("modules_to_not_convert", "llm_int8_skip_modules", "ignore", "ignored_layers")


class Quantization(NamedTuple):
    """One method with its settings."""

    name: str
    bits: float
    group: int = 0
    """How many weights share a scale. 0 is a whole row."""
    scale_bits: float = 0
    """With any zero point."""
    unpacks: bool = False
    """Whether its kernels make a whole weight in floating point for each product."""
    skipped: tuple[str, ...] = ()
    is_stored: bool = False
    """Whether a checkpoint was saved so, and is not quantised as it loads."""

    def stored_bytes(self, weight: torch.Tensor) -> int:
        """Return the size of a weight with its scales."""
        scales = weight.numel() / (self.group or weight.shape[-1] or 1)
        return int(weight.numel() * self.bits + scales * self.scale_bits + 7) // 8

    def weights(self, model: nn.Module) -> dict[str, torch.Tensor]:
        """Return those that it quantises, by name."""
        found = {f"{name}.weight": each.weight for name, each in linear_layers(model).items()}
        experts = experts_of(model)
        if self.name == "mxfp4" and experts:
            found = {}
        if self.is_stored or not self.unpacks:  # bitsandbytes replaces only linear layers.
            found |= experts
        return {k: v for k, v in found.items() if not any(_names(x, k) for x in self.skipped)}


def experts_of(model: nn.Module) -> dict[str, torch.Tensor]:
    """Return the weights in which a mixture of experts stacks its matrices, by name."""
    return {
        f"{path}.{name}": each
        for path, module in nn.Module.named_modules(model)
        for name, each in compat.own_parameters(module)
        if "expert" in path and each.dim() == 3
    }


def _names(pattern: str, weight: str) -> bool:
    """Tell whether an entry of a list of skipped layers covers a weight."""
    if pattern.startswith("re:"):  # Read as a glob, because a file's own pattern could take years.
        pattern = re.sub(r"[\\^$]", "", pattern[3:].replace(".*", "*"))
    return fnmatchcase(f".{weight}", f"*.{pattern[:200].lstrip('*.')}.*")


def quantization_of(given: Any) -> Quantization | None:
    """Read a name, a config of transformers or its settings. An unknown method has 16 bits."""
    if given is None or isinstance(given, Quantization):
        return given
    if isinstance(given, str) and given.lower() == "none":
        return None
    settings = _BY_NAME.get(given.lower()) if isinstance(given, str) else given
    settings = settings.to_dict() if hasattr(settings, "to_dict") else settings  # type: ignore[union-attr]
    if not isinstance(settings, Mapping):
        raise UsageError(
            f"quantization must be one of {', '.join(_BY_NAME)} and none, or a config of "
            f"transformers, not {repr(given)[:40]}."
        )
    try:
        skipped = tuple(str(each) for key in _SKIPPING for each in settings.get(key) or ())
        return _method(settings)._replace(skipped=skipped)
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"Cannot read the quantisation config ({error}). Check it.") from error


def _method(settings: Mapping[str, Any]) -> Quantization:
    method = settings.get("quant_method", "bitsandbytes")
    method = str(getattr(method, "value", method)).lower()
    if method == "bitsandbytes":
        if settings.get("load_in_8bit"):
            return Quantization("int8", 8, 0, 32, unpacks=True)
        scale = 8 + 32 / 256 if settings.get("bnb_4bit_use_double_quant") else 32
        return Quantization(str(settings.get("bnb_4bit_quant_type", "fp4")), 4, 64, scale, True)
    if method in ("awq", "gptq", "auto-round"):
        bits = float(settings.get("bits", 4))
        return Quantization(method, bits, max(int(settings.get("group_size", 128)), 0), 16 + bits)
    if method in ("fp8", "fbgemm_fp8", "eetq"):
        rows, columns = settings.get("weight_block_size") or (0, 0)
        return Quantization(method, 8, int(rows) * int(columns), 32)
    if method == "mxfp4":
        return Quantization(method, 4, 32, 8)
    groups = [each.get("weights") or {} for each in (settings.get("config_groups") or {}).values()]
    if len(groups) == 1 and "num_bits" in groups[0]:  # As compressed-tensors and ModelOpt write.
        size = max(int(groups[0].get("group_size") or 0), 0)
        return Quantization(method, float(groups[0]["num_bits"]), size, 8 if size == 16 else 16)
    return Quantization(method, UNKNOWN_BITS)
