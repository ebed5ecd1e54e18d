"""The dtypes that a stored layer computes in and keeps its weights in."""

from __future__ import annotations

import re
from collections.abc import Sequence

from exporter.ir import Category
from exporter.readers.keras.files.config import TF_OP_LAYERS, Layer
from exporter.readers.keras.files.weights import has_rule
from exporter.readers.keras.settings import category_of

_CHANGES_DTYPE = re.compile(r"equal|less|greater|logical|cast|lambda$", re.IGNORECASE)
_INDICES = re.compile(r"TextVectorization|IntegerLookup|StringLookup|Hashing|Discretization")


def policy(layer: Layer) -> str | None:
    """Return the name of a layer's dtype or policy, such as `mixed_float16`."""
    match layer.config.get("dtype") or layer.config.get("input_dtype"):
        case str(name) | {"config": {"name": str(name)}} | {"config": {"source_name": str(name)}}:
            return name
    return None


def weight_dtype(layer: Layer, variable: str) -> str | None:
    """Return the dtype of one of a layer's variables."""
    if variable == "count":  # An integer, whose width depends on the backend.
        return None
    name = policy(layer)
    return "float32" if name and name.startswith("mixed_") else name if _is_float(name) else None


def output_dtype(layer: Layer, inputs: Sequence[str | None], stored: str | None) -> str | None:
    """Return the dtype of a standard layer's outputs, given that of its weights if stored."""
    first = inputs[0] if inputs else None
    if layer.is_operation or layer.op in TF_OP_LAYERS:
        keeps = not _CHANGES_DTYPE.search(str(layer.config.get("function", layer.op)))
        return first if keeps and _is_float(first) and set(inputs) == {first} else None
    if layer.op == "Lambda" or _INDICES.fullmatch(layer.op):
        return None
    if first and not _is_float(first) and not has_rule(layer):
        return first if category_of(layer.op) is Category.MOVEMENT else None
    name = (policy(layer) or "").removeprefix("mixed_")
    return next(filter(_is_float, (name, first, stored)), None)


def _is_float(dtype: str | None) -> bool:
    return bool(re.fullmatch(r"b?float\d+", dtype or ""))
