"""The dtypes that a stored layer computes in and keeps its weights in."""

from __future__ import annotations

import re
from collections.abc import Sequence

from exporter.ir import Category
from exporter.readers.keras.files.config import Layer
from exporter.readers.keras.ops import TABLE
from exporter.readers.keras.settings import TF_OP_LAYERS
from exporter.readers.keras.variables import LEARNED, RULES

_CHANGES_DTYPE = re.compile(r"equal|less|greater|logical|cast|argm|lambda$", re.IGNORECASE)
_INDICES = re.compile(r"TextVectorization|IntegerLookup|StringLookup|Hashing|Discretization")
_CASTS = re.compile(r"Rescaling|CategoryEncoding")
"""The layers without weights that turn integers into their own dtype."""


def policy(layer: Layer) -> str | None:
    """Return the name of a layer's dtype or policy, such as `mixed_float16`."""
    match layer.config.get("dtype") or layer.config.get("input_dtype"):
        case str(name) | {"config": {"name": str(name)}} | {"config": {"source_name": str(name)}}:
            return name
    return None


def quantisation(layer: Layer) -> str | None:
    """Return the mode, such as `int8`, in which a layer's weights are quantised."""
    match layer.config.get("dtype"):
        case {"config": {"mode": str(mode)}}:
            return mode.partition("/")[0]
        case str(name) if "_from_" in name:
            return re.split("/|_from_", name)[0]
    return None


def weight_dtype(layer: Layer, variable: str) -> str | None:
    """Return the dtype of one of a layer's variables."""
    if variable == "count":  # An integer, whose width depends on the backend.
        return None
    if variable in LEARNED and (mode := quantisation(layer)) not in (None, "float8"):
        return mode if mode in ("int4", "int8") else None
    name = policy(layer)
    return "float32" if name and name.startswith("mixed_") else name if _is_float(name) else None


def output_dtype(layer: Layer, inputs: Sequence[str | None], stored: str | None) -> str | None:
    """Return the dtype of a standard layer's outputs, given that of its weights if stored."""
    first = inputs[0] if inputs else None
    if layer.is_operation and layer.op in ("Argmax", "Argmin", "Cast"):
        return policy(layer) if layer.op == "Cast" else "int32"
    if layer.is_operation or layer.op in TF_OP_LAYERS:
        keeps = not _CHANGES_DTYPE.search(str(layer.config.get("function", layer.op)))
        return first if keeps and _is_float(first) and set(inputs) == {first} else None
    if layer.op == "Lambda" or _INDICES.fullmatch(layer.op):
        return None
    if _are_integral(inputs) and not casts(layer):
        is_kept = TABLE.category(layer.key) is Category.MOVEMENT
        return first if is_kept and set(inputs) == {first} else None
    name = (policy(layer) or "").removeprefix("mixed_")
    return next(filter(_is_float, (name, first, stored)), None)


def casts(layer: Layer) -> bool:
    """Tell whether a layer gives its own dtype whatever it is given."""
    is_keras_2_resizing = layer.op == "Resizing" and "data_format" not in layer.config
    return is_keras_2_resizing or layer.key in RULES or bool(_CASTS.fullmatch(layer.op))


def is_misdeclared(layer: Layer, inputs: Sequence[str | None]) -> bool:
    """Tell whether Keras declares a float for this call, whatever the call really gives."""
    if _INDICES.fullmatch(layer.op):
        counts = layer.config.get("output_mode") in ("one_hot", "multi_hot", "count")
        return counts and layer.op not in ("Hashing", "Discretization")
    is_plain = layer.is_standard and not layer.is_operation and layer.op != "Lambda"
    return is_plain and _are_integral(inputs) and not casts(layer)


def _are_integral(dtypes: Sequence[str | None]) -> bool:
    return any(dtypes) and not any(map(_is_float, dtypes))


def _is_float(dtype: str | None) -> bool:
    return bool(re.fullmatch(r"b?float\d+", dtype or ""))
