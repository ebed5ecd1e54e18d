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
_AXIS_LISTS = {
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "MaxUnpool": (2,),
    "Resize": (2, 3),
}
# The fewest axes of the first operand.
_LEAST_RANK = {"GRU": 3, "LSTM": 3, "RNN": 3, "STFT": 2}


def is_hazardous(op: Op) -> bool:
    """Tell whether an op has such a fault. No valid op does."""
    if op.type == "Einsum":
        return _has_bad_equation(op)
    return _has_bad_setting(op) or _has_bad_shape(op) or _has_bad_value(op)


def _has_bad_equation(op: Op) -> bool:
    left, _, right = op.setting("equation", b"").replace(b" ", b"").partition(b"->")
    terms = left.split(b",")
    if len(terms) != len(op.operands) or not set(right) <= {*left, *b"."}:
        return True
    for index, term in enumerate(terms):
        named, shape = len(term.replace(b"...", b"")), op.operand(index).shape
        if shape is not None and (named > len(shape) if b"..." in term else named != len(shape)):
            return True
    return False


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
    if (first := op.operand(0).shape) is not None:
        if len(first) < _LEAST_RANK.get(op.type, 0):
            return True
        largest = max((size for size in first if isinstance(size, int)), default=0)
        if "auto_pad" in op.attributes and largest >= _LARGEST_SETTING:  # It divides by counting.
            return True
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
