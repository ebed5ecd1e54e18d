"""Example inputs for a model of diffusers, from its signature and its config."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from exporter.errors import MissingInputsError
from exporter.readers.toolkit.calls import InputSpec, required_arguments

_TEXT_WIDTHS = ("caption_channels", "joint_attention_dim", "encoder_hid_dim", "cross_attention_dim")
_LATENT_SIDE, _CLIP_TOKENS, _CROP_NUMBERS = 64, 77, 6


def denoising_inputs(model: Any, size: Callable[[str, int], int]) -> dict[str, Any]:
    """Return the arguments of one step on images or latents. `size` looks up a named size."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    batch, dtype = size("batch", 1), str(model.dtype).partition(".")[2]

    def floats(*shape: int) -> InputSpec:
        return InputSpec((batch, *shape), dtype)

    sides = config.get("sample_size") or _LATENT_SIDE
    sides = sides if isinstance(sides, list | tuple) else [sides]
    height, width = size("height", sides[0]), size("width", sides[-1])
    first, channels = next(iter(takes)), config.get("in_channels") or 3
    text = next(filter(None, map(config.get, _TEXT_WIDTHS)), None)
    offered: dict[str, Any] = {"timestep": InputSpec((batch,), "int64")}
    if text and "encoder_hidden_states" in takes:
        tokens = size("seq", _CLIP_TOKENS)
        offered["encoder_hidden_states"] = floats(
            tokens, text if isinstance(text, int) else text[0]
        )
        offered["txt_ids"] = InputSpec((tokens, 3), dtype)
    if "img_ids" in takes:  # Its patches come in a row, each with its position.
        offered[first] = floats(height * width, channels)
        offered["img_ids"] = InputSpec((height * width, 3), dtype)
    else:
        offered[first] = floats(channels, height, width)
    if config.get("guidance_embeds"):
        offered["guidance"] = floats()
    if pooled := config.get("pooled_projection_dim"):
        offered["pooled_projections"] = floats(pooled)
    if config.get("num_class_embeds") or (config.get("num_embeds_ada_norm") and not text):
        offered["class_labels"] = InputSpec((batch,), "int64")
    if config.get("addition_embed_type") == "text_time":
        crop = _CROP_NUMBERS * config["addition_time_embed_dim"]
        pooled = floats(config["projection_class_embeddings_input_dim"] - crop)
        offered["added_cond_kwargs"] = {"text_embeds": pooled, "time_ids": floats(_CROP_NUMBERS)}
    elif getattr(model, "use_additional_conditions", False):
        offered["added_cond_kwargs"] = {"resolution": floats(2), "aspect_ratio": floats(1)}
    if missing := [each for each in required_arguments(model.forward) if each not in offered]:
        raise MissingInputsError(
            f"We cannot make up {missing[0]} for {type(model).__name__}. Give all its inputs with "
            f"inputs=, or as in --input {first}=1x4x64x64:float32."
        )
    return {name: each for name, each in offered.items() if name in takes}
