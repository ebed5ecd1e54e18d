"""Finds where a model, a file or a state dict keeps the values of its weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack

from exporter.errors import UnsupportedModelError
from exporter.ir.weights import Weights
from exporter.locations import refuse_link_out
from exporter.readers.registry import available_readers, reader_for
from exporter.readers.toolkit import ModelFile, ObjectReader, Request
from exporter.readers.weights import live, safetensors


def weights_of(model: object, format: str | None, files: ExitStack) -> tuple[Weights, bool]:
    """Return a model's weights, and whether it has a graph too. `files` closes what is opened."""
    request = Request(warn=lambda _: None)
    if isinstance(model, str | os.PathLike):
        file = files.enter_context(ModelFile(model))
        if shards := safetensors.shards(file):
            if file.is_dir:
                settings = (x for name, x in file.children().items() if name.endswith(".json"))
                anchor = next(settings, shards[0])
                for shard in shards:
                    refuse_link_out(shard.local_path, anchor.local_path)
            return safetensors.read_shards(shards), False
        with reader_for(model, request, format) as (reader, _):
            if reader.weights:
                return reader.weights(file), True
    else:
        for each in available_readers(format):
            if isinstance(each, ObjectReader) and each.weights and each.recognises(model, request):
                return each.weights(model), True
        if weights := live.live_weights(model):
            return weights, not isinstance(model, Mapping)
    name = model if isinstance(model, str | os.PathLike) else f"this {type(model).__name__}"
    raise UnsupportedModelError(
        f"We cannot read the values of weights from {name}. Pass live models, state dicts, "
        "ONNX, TFLite, TensorFlow or Keras files, or safetensors files or folders."
    )
