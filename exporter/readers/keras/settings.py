"""From a layer's class and config to a node's category and attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from exporter.ir import Attr, Category
from exporter.ir.tensors import PREVIEW_ELEMENTS
from exporter.readers.toolkit.categories import categorise

_CLASSES = {
    Category.MATMUL: "TimeDistributedDense",
    Category.CONVOLUTION: """AtrousConvolution1D AtrousConvolution2D SeparableConvolution2D
        LocallyConnected1D LocallyConnected2D""",
    Category.ATTENTION: "AdditiveAttention GroupedQueryAttention DotProductAttention",
    Category.RECURRENT: "ConvLSTM1D ConvLSTM2D ConvLSTM3D CuDNNGRU CuDNNLSTM",
    Category.EINSUM: "EinsumDense",
    Category.EMBEDDING: "ReversibleEmbedding",
    Category.NORMALIZATION: "Normalization UnitNormalization SyncBatchNormalization",
    Category.ACTIVATION: "ThresholdedReLU HardSilu",
    Category.POOLING: """AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D
        AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D""",
    Category.ELEMENTWISE: """Absolute AlphaDropout Average GaussianDropout GaussianNoise Masking
        Negative Power Rescaling SpatialDropout1D SpatialDropout2D SpatialDropout3D TrueDivide""",
    Category.REDUCTION: "Max Min",
    Category.MOVEMENT: """Cropping1D Cropping2D Cropping3D GetItem RepeatVector SlicingOpLambda Take
        UpSampling1D UpSampling2D UpSampling3D ZeroPadding1D ZeroPadding2D ZeroPadding3D""",
    # Not what these names mean elsewhere: a product of two inputs, a join, and a user's layer.
    Category.OTHER: "Dot Merge Scale",
}
_CATEGORIES = {name: category for category, names in _CLASSES.items() for name in names.split()}

_NOT_SETTINGS = re.compile(
    r"name|dtype|trainable|autocast|seed|module|node_def|batch_(input_)?shape|(.*_)?init"
    r"|.*(initializer|regularizer|constraint)|(function|output_shape|output_mask)_(type|module)"
)
TF_OP_LAYERS = ("TFOpLambda", "TensorFlowOpLayer", "SlicingOpLambda")
_WRAPPED = ("layer", "cell")
_LONGEST_TEXT = 200


def category_of(op: str) -> Category:
    """Return the category of a layer's or operation's class."""
    return categorise(op, _CATEGORIES)


def layer_category(op: str, config: Mapping[str, Any]) -> Category:
    """Return the category of one of Keras's own layers, which may wrap a TensorFlow function."""
    return category_of(str(config.get("function")).rpartition(".")[2] if op in TF_OP_LAYERS else op)


def snake_case(class_name: str) -> str:
    """Return the name that Keras derives from a class: `LeakyReLU` gives `leaky_re_lu`."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


def settings(config: Mapping[str, Any]) -> dict[str, Attr]:
    """Return what says how a layer computes. A wrapped layer's settings are `layer.units`, ..."""
    attrs: dict[str, Attr] = {}
    for key, value in config.items():
        if not isinstance(key, str) or _NOT_SETTINGS.fullmatch(key):
            continue
        if (attr := to_attr(value)) is not None:
            attrs[key] = attr
        if key in _WRAPPED and isinstance(value, dict) and isinstance(value.get("config"), dict):
            attrs |= {f"{key}.{name}": each for name, each in settings(value["config"]).items()}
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
        case slice(start=start, stop=stop, step=step):
            parts = (start, stop) if step is None else (start, stop, step)
            return ":".join(_bound(part) for part in parts)
        case {"class_name": "function", "config": str(name)} | {"class_name": str(name)}:
            return name
    return "..." if value is Ellipsis else None


def _bound(part: Any) -> str:
    return "" if part is None else str(part) if isinstance(part, int) else "?"
