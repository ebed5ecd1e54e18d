"""The memory of the model that a config describes."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from exporter.errors import UsageError
from exporter.ir.memory_timeline import Measure, Resized, Timeline
from exporter.readers.huggingface.building import build_model
from exporter.readers.huggingface.inputs import Sizes, made_up_inputs, needs_inputs
from exporter.readers.toolkit import ModelFile, Request
from exporter.readers.toolkit.calls import InputSpec
from exporter.readers.toolkit.reader import MemoryOptions

_WITHOUT_BATCH = {"image_grid_thw", "img_ids"}
"""Beside these, the first axis of some input is not the batch."""
_PREDICT_TOKENS = ("LM", "LMHeadModel", "ForConditionalGeneration")
"""How the names of the classes end whose loss is over the whole vocabulary, and so is large."""


def measure_memory(file: ModelFile, request: Request, step: MemoryOptions) -> Measure:
    """Return what measures a step on made-up inputs, unless the user gave some."""
    model, stored, dtype_note = build_model(file, request, step.dtype)
    from exporter.readers.pytorch.memory import measure as live

    if step.quantization is None:
        step = replace(step, quantization=stored)
    step = replace(step, dtype=None)
    if not needs_inputs(model, request):
        return live.measure_memory(model, request, step)

    def measurer(sizes: Sizes) -> tuple[Measure, dict[str, Any], bool]:
        inputs, is_whole = made_up_inputs(model, sizes, request)
        tokens = inputs.get("decoder_input_ids", inputs.get("input_ids"))
        if step.training and not step.loss and tokens is not None and _predicts_tokens(model):
            inputs.setdefault("labels", tokens)
        given = replace(request, kwargs=inputs, dims={})
        return live.measure_memory(model, given, step), inputs, is_whole

    measure, inputs, is_whole = measurer(sizes := Sizes(request.dims))
    for name in request.dims.keys() - sizes.used.keys():
        raise UsageError(
            f"The model has no dimension {name!r}. Its dimensions are: {', '.join(sizes.used)}."
        )

    def with_sizes(resized: Resized) -> Timeline:
        if resized.batch and inputs.keys() & _WITHOUT_BATCH:
            return measurer(sizes.with_batch(resized.batch))[0](Resized())
        timeline = measure(resized)
        timeline.dims = sizes.used
        timeline.notes.insert(0, f"{dtype_note} No input has padding.")
        if "pixel_values" in inputs and not isinstance(inputs.get("input_ids"), InputSpec | None):
            timeline.notes.insert(1, "Each prompt has one image, whose tokens add to seq.")
        if not is_whole:
            timeline.left_out.append(
                "The model reads only text here. Give it inputs of its other kinds."
            )
        return timeline

    return with_sizes


def _predicts_tokens(model: Any) -> bool:
    takes = inspect.signature(model.forward).parameters
    return "labels" in takes and type(model).__name__.endswith(_PREDICT_TOKENS)
