"""From a layer's class and config to a node's attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from exporter.ir import Attr
from exporter.ir.tensors import PREVIEW_ELEMENTS

_NOT_SETTINGS = re.compile(
    r"name|dtype|trainable|autocast|seed|module|node_def|batch_(input_)?shape|(.*_)?init"
    r"|.*(initializer|regularizer|constraint)|(function|output_shape|output_mask)_(type|module)"
)
TF_OP_LAYERS = ("TFOpLambda", "TensorFlowOpLayer", "SlicingOpLambda")
_WRAPPED = ("layer", "backward_layer", "cell")
_LONGEST_TEXT = 200


def snake_case(class_name: str) -> str:
    """Return the name that Keras derives from a class: `LeakyReLU` gives `leaky_re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


def settings(config: Mapping[str, Any], with_names: bool = False) -> dict[str, Attr]:
    """Return what says how a layer computes. A wrapped layer's settings are `layer.units`, ..."""
    attrs: dict[str, Attr] = {}
    wrapped = {key: config.get(key) for key in _WRAPPED}
    if isinstance(cells := config.get("cells"), list | tuple):
        wrapped |= {f"cells.{index}": cell for index, cell in enumerate(cells)}
    for key, value in {**config, **wrapped}.items():
        if not isinstance(key, str) or (
            _NOT_SETTINGS.fullmatch(key) and not (with_names and key == "name")
        ):
            continue
        if (attr := to_attr(value)) is not None:
            attrs[key] = attr
        if key in wrapped and isinstance(value, dict) and isinstance(value.get("config"), dict):
            inner = settings(value["config"], with_names)
            attrs |= {f"{key}.{name}": each for name, each in inner.items()}
    return attrs


def to_attr(value: Any) -> Attr:
    """Return a setting as an attribute, or `None` if it is too big or not plain data."""
    match value:
        case bool():
            return value
        case int():
            return int(value) if abs(value) < 1 << 63 else None
        case float():
            return float(value)
        case str():
            return str(value) if len(value) <= _LONGEST_TEXT else None
        case list() | tuple() if len(value) <= PREVIEW_ELEMENTS:
            return tuple(map(to_attr, value))
        case slice(start=start, stop=stop, step=step) | {
            "start": start,
            "stop": stop,
            "step": step,
        }:
            parts = (start, stop) if step is None else (start, stop, step)
            return ":".join(_bound(part) for part in parts)
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items},
        }:
            return to_attr(items)
        case {"class_name": "function", "config": str(name)} | {"class_name": str(name)}:
            return name
    return "..." if value is Ellipsis else None


def _bound(part: Any) -> str:
    return "" if part is None else str(part) if isinstance(part, int) else "?"
