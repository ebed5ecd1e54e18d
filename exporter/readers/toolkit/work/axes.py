"""Tells the ops that may change the length of an axis, where shapes are too vague to show it."""

from __future__ import annotations

import math
import re

from exporter.ir import Node
from exporter.readers.toolkit.work.trips import constant_values

# These are searched for in op names in lower case, without underscores.
_BY_VALUE = re.compile(
    r"""segment|unique|compress|nonzero|nms|nonmax|^p?s?roi|cropandresize|maskedselect|booleanmask
    |dynamic(partition|stitch)|bincount|(list|set)diff|ragged|^sparse(?!softmax)|^scatternd$
    |^(fill|broadcastto)$""",
    re.VERBOSE,
)
_ALONG_ONE_AXIS = re.compile(r"topk|^glu$|fft|dft|^diff$|repeatinterleave|indexselect")
_IN_SPACE = re.compile(
    r"resiz|interp|upsampl|crop|patches|unfold|frame|stft|spectrogram|space|shuffle|dilation|pool"
)
_PADS = re.compile(r"(mirror)?pad(v\d)?")


def may_resize(node: Node, op: str) -> bool:
    """Tell whether an unknown axis of the first output may not be as long as the operand's.

    `op` is in lower case, without underscores.
    """
    if _BY_VALUE.search(op) or (op == "where" and len(node.inputs) == 1):
        return True
    before = node.inputs[0].shape if node.inputs and node.inputs[0] else None
    after = node.outputs[0].shape or ()
    if not before or before.count(None) != 1:
        return False
    axis = before.index(None)
    if _ALONG_ONE_AXIS.search(op):
        return before == after
    if _IN_SPACE.search(op):
        return axis != 0
    old, new = ([dim for dim in shape if isinstance(dim, int)] for shape in (before, after))
    if _PADS.fullmatch(op) and (pads := _numbers(node, 1, "pads", "paddings")):
        return sum(pads) != sum(new) - sum(old)
    if op == "tile" and (multiples := _numbers(node, 1, "repeat_times")):
        return math.prod(multiples) * math.prod(old) != math.prod(new)
    if op == "stridedslice" and "axes" not in node.attrs:
        return not _masks_take_all(node, axis, len(before))
    return op in ("slice", "stridedslice") and not _takes_all(node, axis, len(before))


def _takes_all(node: Node, axis: int, rank: int) -> bool:
    """Tell whether a slice leaves one of its operand's axes whole."""
    if axes := _numbers(node, 3, "axes"):
        return axis not in axes and axis - rank not in axes
    starts, sizes = _numbers(node, 1), _numbers(node, 2)
    if "ends" in node.input_names:
        return len(node.inputs) == 3 and 0 < len(starts) <= axis
    return starts[axis : axis + 1] == [0] and sizes[axis : axis + 1] == [-1]


def _masks_take_all(node: Node, axis: int, rank: int) -> bool:
    """Read a slice that is written as in NumPy, with one bit of each mask for each index."""

    def is_set(mask: str, index: int) -> bool:
        bits = node.attrs.get(f"{mask}_mask")  # A SavedModel leaves out those that are 0.
        return isinstance(bits, int) and bool(bits >> index & 1)

    starts, steps = _numbers(node, 1), _numbers(node, 3)
    indices = [index for index in range(len(steps)) if not is_set("new_axis", index)]
    dots = next((at for at, each in enumerate(indices) if is_set("ellipsis", each)), len(indices))
    whole = [None] * (rank - len(indices) + (dots < len(indices)))
    by_axis = [*indices[:dots], *whole, *indices[dots + 1 :]]
    if (index := by_axis[axis]) is None:
        return bool(steps)
    from_start = is_set("begin", index) or (starts[index : index + 1] == [0] and steps[index] == 1)
    return from_start and is_set("end", index) and abs(steps[index]) == 1


def _numbers(node: Node, operand: int, *attrs: str) -> list[int]:
    """Return whole numbers that a format gives either as a setting or as a constant operand."""
    given = next((node.attrs[name] for name in attrs if name in node.attrs), None)
    if not isinstance(given, tuple):
        given = constant_values(node.inputs[operand]) if operand < len(node.inputs) else ()
    return [each for each in given if isinstance(each, int)]
