"""The memory of the model that a config describes."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from exporter.errors import UsageError
from exporter.ir.memory_timeline import Measure, Timeline
from exporter.readers.huggingface.inputs import Sizes, made_up_inputs
from exporter.readers.huggingface.reader import build_model
from exporter.readers.toolkit import ModelFile, Request
from exporter.readers.toolkit.reader import Step

_PREDICT_TOKENS = ("LM", "LMHeadModel", "ForConditionalGeneration")
"""How the names of the classes end whose loss is over the whole vocabulary, and so is large."""


def measure_memory(file: ModelFile, request: Request, step: Step) -> Measure:
    """Return what measures a step on made-up inputs, unless the user gave some."""
    model = build_model(file, request)
    from exporter.readers.pytorch.memory import measure as live

    if request.inputs is not None or request.kwargs:
        return live.measure_memory(model, request, step)
    sizes = Sizes(request.dims)
    inputs = made_up_inputs(model, sizes, request.warn)
    for name in request.dims.keys() - sizes.used.keys():
        raise UsageError(
            f"The model has no dimension {name!r}. Its dimensions are: {', '.join(sizes.used)}."
        )
    tokens = inputs.get("decoder_input_ids") or inputs.get("input_ids")
    if step.training and not step.loss and tokens and _predicts_tokens(model):
        inputs["labels"] = tokens
    measure = live.measure_memory(model, replace(request, kwargs=inputs, dims={}), step)

    def with_sizes(batch: int | None) -> Timeline:
        timeline = measure(batch)
        timeline.dims = sizes.used
        dtype = str(model.dtype).removeprefix("torch.")
        timeline.notes.insert(0, f"The weights are {dtype}, by the config. No input has padding.")
        return timeline

    return with_sizes


def _predicts_tokens(model: Any) -> bool:
    takes = inspect.signature(model.forward).parameters
    return "labels" in takes and type(model).__name__.endswith(_PREDICT_TOKENS)
