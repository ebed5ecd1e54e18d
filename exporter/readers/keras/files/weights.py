"""The weights of a layer in a file: as they are stored, or else as its settings have them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from exporter.ir import Node
from exporter.ir.tensors import shape_of
from exporter.ops import Op
from exporter.readers.keras.assembly import Operand, Weight
from exporter.readers.keras.files.config import Layer
from exporter.readers.keras.files.dtypes import quantisation, weight_dtype
from exporter.readers.keras.files.weight_lookup import Stored
from exporter.readers.keras.ops import TABLE
from exporter.readers.keras.settings import settings
from exporter.readers.keras.variables import BUFFERS, LEARNED, RULES, variables_of


def weights_of(
    layer: Layer, operands: Sequence[Operand], stored: Stored | None
) -> list[Weight] | None:
    """Return a layer's weights, or `None` if neither the file nor its class says."""
    expected = _expected(layer, operands)
    found = stored.weights(layer, expected or ()) if stored else expected
    if found is None:
        return None
    if not stored:
        found = [*found, *_scales(layer, found)]
    adapters = _adapters(layer, expected or ())
    names = {each.name for each in found}
    found = [*found, *(each for each in adapters if each.name not in names)]
    trains = bool(layer.config.get("trainable", True))
    is_fixed = bool(adapters) or quantisation(layer) not in (None, "float8")
    return [replace(x, trainable=trains and not (is_fixed and x.name in LEARNED)) for x in found]


def _expected(layer: Layer, operands: Sequence[Operand]) -> list[Weight] | None:
    if layer.key not in RULES or layer.config.get("mean") is not None:
        return [] if layer.is_standard else None
    names, values = zip(*operands, strict=True)
    attrs = settings(layer.config, with_names=True)
    probe = Node(layer.op, "", inputs=list(values), attrs=attrs, input_names=names)
    try:
        shapes = variables_of(Op(probe, TABLE))
    except ValueError:
        return None
    if layer.key == "DepthwiseConv" and "groups" in layer.config:  # Only Keras 2 stores that.
        shapes = {name.replace("kernel", "depthwise_kernel"): x for name, x in shapes.items()}
    return [
        Weight(name, shape_of(shape), weight_dtype(layer, name), bool(BUFFERS.fullmatch(name)))
        for name, shape in shapes.items()
    ]


def _scales(layer: Layer, weights: Sequence[Weight]) -> list[Weight]:
    """Return the scale of a dense layer or an embedding in `int8`. Other modes vary by version."""
    axis = {"Dense": 1, "Embedding": 0}.get(layer.key)
    if axis is None or quantisation(layer) != "int8" or not weights or not weights[0].shape:
        return []
    name, shape = f"{weights[0].name}_scale", (weights[0].shape[axis],)
    return [Weight(name, shape, weight_dtype(layer, name), is_buffer=True)]


def _adapters(layer: Layer, expected: Sequence[Weight]) -> list[Weight]:
    """Return LoRA's two matrices. An archive merges them in, but Keras makes them on loading."""
    rank = layer.config.get("lora_rank")
    if not (isinstance(rank, int) and rank > 0 and expected and expected[0].shape):
        return []
    *rows, columns = expected[0].shape
    shapes = {"a": (*rows, rank), "b": (rank, columns)}
    dtype = weight_dtype(layer, "bias")
    return [Weight(f"lora_{expected[0].name}_{x}", shape, dtype) for x, shape in shapes.items()]
