"""Faults in an op that ONNX's C++ inference, in some releases, answers by killing the process."""

from __future__ import annotations

from exporter.ir.tensors import element_count
from exporter.readers.onnx import dims
from exporter.readers.onnx.inference.op import Op

_POSITIVE_SETTINGS = frozenset(
    {"blocksize", "dilations", "group", "kernel_shape", "num_outputs", "strides"}
)
_LARGEST_SETTING = 1 << 31

# The operand that has the first one's rank.
_SAME_RANK = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "MaxUnpool": 1, "QLinearConv": 3}
# The operands that list one number for each axis.
_AXIS_LISTS = {"AffineGrid": (1,), "CenterCropPad": (1,), "Col2Im": (1, 2), "MaxUnpool": (2,)}


def is_hazardous(op: Op) -> bool:
    """Tell whether an op has such a fault. No valid op does."""
    return _has_bad_setting(op) or _has_bad_shape(op) or _has_bad_value(op)


def _has_bad_setting(op: Op) -> bool:
    for name in _POSITIVE_SETTINGS.intersection(op.attributes):
        proto = op.attributes[name]
        numbers = proto.ints if proto.type == proto.INTS else [proto.i]
        if not all(0 < number < _LARGEST_SETTING for number in numbers):
            return True
    if op.type == "LayerNormalization" and (shape := op.operand(0).shape) is not None:
        return not -len(shape) <= op.setting("axis", -1) < len(shape)
    return bool(op.setting("batch_dims", 0) < 0)


def _has_bad_shape(op: Op) -> bool:
    if op.type in _SAME_RANK:
        shapes = op.operand(0).shape, op.operand(_SAME_RANK[op.type]).shape
        ranks = {len(shape) for shape in shapes if shape is not None}
        if len(ranks) > 1 or min(ranks, default=3) < 3:
            return True
    lengths = (element_count(op.operand(index).shape) for index in _AXIS_LISTS.get(op.type, ()))
    return any(length and length > dims.LARGEST_RANK for length in lengths)


def _has_bad_value(op: Op) -> bool:
    second = op.operand(1)
    if op.type == "SplitToSequence":
        return second.shape == () and second.values == (0,)
    return op.type == "OneHot" and second.values == ()
