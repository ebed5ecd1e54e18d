"""The values of a file's weights, read from where they lie."""

from __future__ import annotations

import math

from exporter.ir.weights import Weights
from exporter.readers.tflite.options import dtype_name
from exporter.readers.tflite.parse import content_of
from exporter.readers.toolkit.files import ModelFile
from exporter.readers.toolkit.flatbuffer import pick, root_table
from exporter.readers.toolkit.weight_values import is_learnable, stored_weight, unique_name


def of_file(file: ModelFile) -> Weights:
    """Return the stored tensors of every subgraph, and the scales of those that are quantised."""
    model, weights = root_table(file.data), Weights()
    buffers, seen = model.tables(4), {0}
    for tensor in (each for subgraph in model.tables(2) for each in subgraph.tables(0)):
        if (index := tensor.number(2, "I")) in seen:
            continue
        seen.add(index)
        start, size = content_of(pick(buffers, index, "buffer"), file)
        dtype, shape = dtype_name(tensor.number(1, "b")) or "unknown", tensor.numbers(0, "i")
        quantization = tensor.table(4)
        scales, count = quantization.span(2, 4) if quantization else (0, 0)
        if size and (count or is_learnable(dtype, math.prod(shape))):
            name = unique_name(tensor.text(3), weights)
            weights[name] = stored_weight(file, start, size, dtype, shape)
            if count:
                weights[f"{name}_scale"] = stored_weight(
                    file, scales, 4 * count, "float32", (count,)
                )
    return weights
