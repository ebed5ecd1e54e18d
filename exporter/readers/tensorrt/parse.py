"""From the inspector's JSON to plain records."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from exporter.errors import MalformedError, UnsupportedModelError
from exporter.ir import Attr, Shape, Tensor, dims
from exporter.readers.toolkit import ModelFile, checked, member, members

_LATER_PROFILE = re.compile(r"\[profile +\d+\]")
_DTYPES = {
    **{name: name for name in ("bool", "int4", "int8", "uint8", "int16", "int32", "int64")},
    **dict.fromkeys(("fp32", "float"), "float32"),
    **dict.fromkeys(("fp16", "half"), "float16"),
    **dict.fromkeys(("bf16", "bfloat16"), "bfloat16"),
    "double": "float64",
    "fp8": "float8_e4m3fn",
    "fp4": "float4_e2m1fn",
}
_STRUCTURE = ("Name", "LayerType", "Inputs", "Outputs", "Constants")


class Region(NamedTuple):
    """A layer's view of a tensor, which may be only a part of it."""

    name: str
    dtype: str | None
    shape: Shape
    format: str


class Layer(NamedTuple):
    """What the engine runs as one step. Of most weights, the file has only the length."""

    name: str
    type: str
    inputs: list[Region]
    outputs: list[Region]
    weights: dict[str, Tensor]
    settings: dict[str, Attr]


def parse(file: ModelFile) -> tuple[list[Layer], list[str]]:
    """Return the layers of the first optimization profile, and the names of the engine's ends."""
    try:
        # TensorRT joins the names of fused layers with control characters.
        document = checked(json.loads(file.text(), strict=False), dict, "the file")
    except ValueError as error:
        raise MalformedError(str(error)) from error
    listed = member(document, "Layers", list)
    if listed and all(isinstance(each, str) for each in listed):
        raise UnsupportedModelError(
            f"{file} has only the names of an engine's layers. Build the engine again with "
            "trtexec --profilingVerbosity=detailed --exportLayerInfo=FILE."
        )
    layers = [_layer(each) for each in members(document, "Layers", dict)]
    if not layers:
        raise MalformedError("it has no layers")
    ends = members(document, "Bindings", str)
    ends += [member(each, "Name", str) for each in members(document, "I/O Tensors", dict)]
    return [each for each in layers if not _LATER_PROFILE.search(each.name)], ends


def _layer(record: dict[str, Any]) -> Layer:
    name = member(record, "Name", str)
    if not member(record, "LayerType", str):
        raise MalformedError(f"layer {name!r} has no type")
    inputs, outputs, constants = (
        [_region(each) for each in members(record, key, dict)] for key in _STRUCTURE[2:]
    )
    weights, settings = {}, {}
    for key, value in sorted(record.items()):
        if isinstance(value, dict) and "Count" in value:
            if count := dims.as_size(member(value, "Count", int)):
                weights[key] = Tensor(_dtype(member(value, "Type", str, "")), (int(count),))
        elif key not in _STRUCTURE and value != "":
            settings[key] = _setting(value)
    weights |= {each.name: Tensor(each.dtype, each.shape) for each in constants}
    return Layer(name, record["LayerType"], inputs, outputs, weights, settings)


def _region(record: dict[str, Any]) -> Region:
    keys = ("Format/Datatype", "Datatype", "DataType", "Format")
    described = " ".join(filter(None, (member(record, key, str, "") for key in keys)))
    sizes = tuple(dims.as_size(int(size)) for size in members(record, "Dimensions", int))
    shape = sizes if "Dimensions" in record else None
    return Region(member(record, "Name", str), _dtype(described), shape, described)


def _dtype(prose: str) -> str | None:
    """Find the type in a description such as `Channel major FP16 format`."""
    return next(filter(None, map(_DTYPES.get, re.findall(r"[a-z\d]+", prose.lower()))), None)


def _setting(value: Any) -> Attr:
    if isinstance(value, list):
        return tuple(map(_setting, value))
    if isinstance(value, str):
        return re.sub("[\x1e\x1f]", " ", value)
    return json.dumps(value, sort_keys=True) if isinstance(value, dict) else value
