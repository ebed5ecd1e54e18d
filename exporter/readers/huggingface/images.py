"""A prompt with one image, for a language model that keeps a token for each of its features."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from exporter.errors import ExportError
from exporter.readers.pytorch.calling import calling, target_of
from exporter.readers.pytorch.simulation.guesses import Guesses, Question
from exporter.readers.pytorch.simulation.paths import follow
from exporter.readers.pytorch.simulation.simulator import Simulator
from exporter.readers.pytorch.tensors import dtype_name
from exporter.readers.pytorch.tracing.structures import find, is_tensor
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import Request

_MOST_TILES = 10


def with_image(model: Any, text: tuple[int, ...], image: tuple[int, ...]) -> dict[str, Any] | None:
    """Return the inputs for a batch of texts, each after an image, if the model takes ours."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    token = getattr(config, "image_token_id", None) or getattr(config, "image_token_index", None)
    owner = next((x for x in model.modules() if hasattr(x, "get_image_features")), None)
    if token is None or owner is None:
        return None
    batch, length = text[0], text[-1]
    for media in _layouts(model, batch, image):
        if count := _features(owner, media) // (batch * model.get_input_embeddings().embedding_dim):
            start, end = (
                getattr(config, f"vision_{x}_token_id", None) or 1 for x in ("start", "end")
            )
            ids = torch.tensor([[start, *[token] * count, end, *[1] * (length - 2)]], device="cpu")
            ids = ids.repeat(batch, 1)
            marks = [name for name in ("mm_token_type_ids", "token_type_ids") if name in takes]
            return {"input_ids": ids, **media, **{name: (ids == token).long() for name in marks}}
    return None


def _layouts(model: Any, batch: int, image: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    """Yield the ways in which processors hand over pixels: as patches, whole, or in tiles."""
    takes, dtype = inspect.signature(model.forward).parameters, dtype_name(model.dtype)
    channels, height, width = image
    if "image_grid_thw" in takes:
        vision = model.config.vision_config
        patch, merged = vision.patch_size, getattr(vision, "spatial_merge_size", 1)
        rows, columns = (max(each // (patch * merged), 1) * merged for each in (height, width))
        features = channels * getattr(vision, "temporal_patch_size", 1) * patch**2
        yield {
            "pixel_values": InputSpec((batch * rows * columns, features), dtype),
            "image_grid_thw": torch.tensor([[1, rows, columns]] * batch, device="cpu"),
        }
        return
    sizes = torch.tensor([[height, width]] * batch, device="cpu")
    for tiles in [(), *((count,) for count in range(1, _MOST_TILES + 1))]:
        yield (pixels := {"pixel_values": InputSpec((batch, *tiles, *image), dtype)})
        if "image_sizes" in takes:
            yield {**pixels, "image_sizes": sizes}


def _features(owner: Any, media: dict[str, Any]) -> int:
    """Return how many numbers the model makes of some images, or 0 if it does not take them."""
    request = Request(warn=lambda _: None, kwargs=media)

    def run(simulator: Simulator) -> int:
        with calling(target_of(owner.get_image_features), request, simulator) as call:
            with suppress(Exception), torch.no_grad():
                result = call.run()
                features = getattr(result, "pooler_output", result)
                return sum(each.numel() for _, each in find(features, is_tensor))
            return 0

    with suppress(ExportError):
        return follow(run, Guesses(set(Question))).result
    return 0
