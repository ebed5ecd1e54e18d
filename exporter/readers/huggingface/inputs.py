"""Example inputs for a transformers model, from its signature and its config."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from typing import Any

from exporter.errors import ExportWarning, MissingInputsError
from exporter.readers.huggingface.denoising import denoising_inputs
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.objects import is_instance
from exporter.readers.toolkit.reader import Request

_TOKENS, _IMAGE_SIDE, _SAMPLES, _AUDIO_FRAMES = 128, 224, 16_000, 256
_PARTS = (
    "text_config",
    "vision_config",
    "audio_config",
    "encoder",
    "decoder",
    "prompt_encoder_config",
)
_PLACEHOLDER_TOKENS = ("image_token_id", "image_token_index", "audio_token_id", "audio_token_index")
_POSITIONS = ("max_position_embeddings", "max_target_positions")
_MEDIA = ("pixel_values", "pixel_values_videos", "input_values", "input_features")
_ALIASES = {"batch": "batch_size", "seq": "sequence_length"}


class Sizes:
    """The user's sizes by name, and a note of those that the inputs have."""

    def __init__(self, given: Mapping[str, int]) -> None:
        self._given = given
        self.used: dict[str, int] = {}

    def with_batch(self, batch: int) -> Sizes:
        """Return the same sizes, but for the batch."""
        return Sizes({**self._given, "batch": batch, _ALIASES["batch"]: batch})

    def get(self, name: str, default: int) -> int:
        """Return a size."""
        name = _ALIASES[name] if _ALIASES.get(name) in self._given else name
        return self.used.setdefault(name, self._given.get(name, default))


def needs_inputs(model: Any, request: Request) -> bool:
    """Tell whether the user has given no data, but at most settings such as `logits_to_keep`."""
    first = next(iter(inspect.signature(model.forward).parameters), "")
    data = {first, "input_ids", "inputs_embeds", *_MEDIA}
    return request.inputs is None and data.isdisjoint(request.kwargs or ())


def made_up_inputs(model: Any, sizes: Sizes, request: Request) -> tuple[dict[str, Any], bool]:
    """Return the keyword arguments of one ordinary call, and whether they have all its media."""
    if is_instance(model, "diffusers", "ModelMixin"):
        inputs, is_whole = denoising_inputs(model, sizes.get), True
    else:
        inputs, is_whole = _of_transformers(model, sizes, request)
    return inputs | dict(request.kwargs or {}), is_whole


def _of_transformers(model: Any, sizes: Sizes, request: Request) -> tuple[dict[str, Any], bool]:
    config, takes = _Config(model.config), inspect.signature(model.forward).parameters
    dtype, name = str(model.dtype).removeprefix("torch."), type(model).__name__
    is_seq2seq = model.config.is_encoder_decoder and "decoder_input_ids" in takes
    media = [each for each in _MEDIA if each in takes]
    has_text = "input_ids" in takes and not (
        is_seq2seq and media and model.main_input_name in media
    )
    is_optional = all(takes[each].default is not inspect.Parameter.empty for each in media)
    has_places = has_text and bool(media) and is_optional and config.has(*_PLACEHOLDER_TOKENS)
    batch = sizes.get("batch", 1)
    inputs: dict[str, Any] = {}
    tokens = min(_TOKENS, config.number(_TOKENS, *_POSITIONS))
    if has_text:
        choices = [sizes.get("choices", 2)] if name.endswith("MultipleChoice") else []
        inputs["input_ids"] = InputSpec((batch, *choices, sizes.get("seq", tokens)), "int64")
    if has_places:  # Its code finds the places for media by the values of tokens.
        from exporter.readers.huggingface.images import with_image

        image_sizes = Sizes(request.dims)
        if "pixel_values" in media and (
            both := with_image(model, inputs["input_ids"].shape, _image(config, image_sizes)[-3:])
        ):
            sizes.used |= image_sizes.used
            return both, True
        media = []
    for each in media[:1]:
        shape = _image(config, sizes) if each.startswith("pixel") else _sound(each, config, sizes)
        inputs[each] = InputSpec((batch, *shape), dtype)
    if not inputs:
        raise MissingInputsError(
            f"We cannot make up inputs for {name}. Give each with inputs=, or as in "
            f"--input {model.main_input_name}=1x512x7:float32."
        )
    if is_seq2seq:
        length = sizes.get("decoder_seq", tokens) if has_text else sizes.get("seq", tokens)
        inputs["decoder_input_ids"] = InputSpec((batch, length), "int64")
    longest = max(sizes.used.get(each, 0) for each in ("seq", "sequence_length", "decoder_seq"))
    if longest > (most := config.number(longest, *_POSITIONS)) and _looks_up_positions(model, most):
        message = f"{name} has embeddings for {most} positions, so a real run on {longest} fails."
        request.warn(ExportWarning(message))
    return inputs, not has_places


def _looks_up_positions(model: Any, count: int) -> bool:
    """Tell a table of positions, whose bounds nothing checks without weights. Some pad it by 2."""
    return any(
        re.search(r"position|wpe$", name) and getattr(each, "num_embeddings", 0) - count in (0, 2)
        for name, each in model.named_modules()
    )


class _Config:
    """Looks up a setting in a config and in those of its parts."""

    def __init__(self, config: Any) -> None:
        self._configs = [config, *(getattr(config, part, None) for part in _PARTS)]

    def has(self, *names: str) -> bool:
        return bool(self.numbers(*names))

    def number(self, default: int, *names: str) -> int:
        return next(iter(self.numbers(*names)), default)

    def numbers(self, *names: str) -> list[int]:
        for value in (getattr(config, name, None) for name in names for config in self._configs):
            listed: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
            if listed and all(isinstance(each, int) and each > 0 for each in listed):
                return listed
        return []


def _image(config: _Config, sizes: Sizes) -> tuple[int, ...]:
    sides = config.numbers("image_size", "crop_size") or [_IMAGE_SIDE]
    frames = [sizes.get("frames", n) for n in config.numbers("num_frames", "frames_per_clip")]
    space = sizes.get("height", sides[0]), sizes.get("width", sides[-1])
    return (*frames, config.number(3, "num_channels"), *space)


def _sound(name: str, config: _Config, sizes: Sizes) -> tuple[int, ...]:
    if config.has("frequency_stride"):  # A spectrogram, cut into patches as an image is.
        return sizes.get("frames", config.number(1024, "max_length")), config.number(
            128, "num_mel_bins"
        )
    if config.has("spec_size"):  # As in CLAP: ten seconds, laid out as an image.
        return 1, sizes.get("frames", 1001), config.number(64, "num_mel_bins")
    if name == "input_values":  # Only a codec's signal has an axis of channels.
        channels = config.numbers("audio_channels") or ([1] if config.has("n_codebooks") else [])
        return (*channels, sizes.get("samples", _SAMPLES))
    if config.has("num_mel_bins") and config.has("max_source_positions"):  # As in Whisper.
        frames = 2 * config.number(0, "max_source_positions")
        return config.number(0, "num_mel_bins"), sizes.get("frames", frames)
    bins = config.number(
        80, "feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins"
    )
    return sizes.get("frames", _AUDIO_FRAMES), bins
