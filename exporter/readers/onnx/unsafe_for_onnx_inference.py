"""Faults that rule an op out. Some releases of ONNX's C++ inference answer them by crashing."""

from __future__ import annotations

from exporter.ir.tensors import HIGHEST_RANK, element_count
from exporter.ops import Op, attr

_POSITIVE_SETTINGS = frozenset(
    {"blocksize", "dilations", "group", "kernel_shape", "num_outputs", "strides"}
)
_LARGEST_SETTING = 1 << 31

# The operand that has the first one's rank.
_SAME_RANK = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
# The operands that list one number for each axis.
_AXIS_LISTS = {"AffineGrid": (1,), "CenterCropPad": (1,), "Col2Im": (1, 2)}


def is_hazardous(op: Op) -> bool:
    """Tell whether an op has such a fault. No valid op does."""
    try:
        return _has_bad_setting(op) or _has_bad_operand(op)
    except ValueError:
        return True


def _has_bad_setting(op: Op) -> bool:
    for name in _POSITIVE_SETTINGS.intersection(op.node.attrs):
        if not all(0 < number < _LARGEST_SETTING for number in op.wholes(attr(name))):
            return True
    if op.node.op == "LayerNormalization" and (rank := op.rank(0)) is not None:
        return not -rank <= op.whole(attr("axis", -1)) < rank
    return op.whole(attr("batch_dims", 0)) < 0


def _has_bad_operand(op: Op) -> bool:
    name = op.node.op
    if name in _SAME_RANK:
        ranks = {rank for rank in (op.rank(0), op.rank(_SAME_RANK[name])) if rank is not None}
        return len(ranks) > 1 or min(ranks, default=3) < 3
    if name == "STFT":
        return op.rank(0) in (0, 1)
    if name == "SplitToSequence":
        return op.rank(1) == 0 and op.values(1) == (0,)
    lengths = (element_count(op.tensor(index).shape) for index in _AXIS_LISTS.get(name, ()))
    return any(length and length > HIGHEST_RANK for length in lengths)
