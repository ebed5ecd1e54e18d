"""The real numbers that a run's quantised tensors stand for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

_RESULT_SCALES = {
    op: place
    for place, ops in {
        0: "QLinearConcat",
        1: "QuantizeLinear",
        3: "QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearReduceMean "
        "QLinearSigmoid QLinearSoftmax",
        6: "QLinearAdd QLinearConv QLinearMatMul QLinearMul",
        7: "QGemm QLinearWhere",
    }.items()
    for op in ops.split()
}
"""Which operand is the scale of an op's result. Its zero point is the next."""
_KEEP_SCALE = frozenset(
    "Flatten Gather Identity MaxPool Pad Reshape Resize Slice Split Squeeze Transpose "  # noqa: SIM905
    "Unsqueeze".split()
)


class _Op(NamedTuple):
    op_type: str
    input: list[str]


class Dequantiser:
    """Is given a run's tensors in order. It knows those that have one scale for all elements."""

    def __init__(self, nodes: Sequence[NodeProto]) -> None:
        # Not the nodes themselves, which would keep all of their model's weights in memory.
        self._producers = {x: _Op(n.op_type, list(n.input)) for n in nodes for x in n.output}
        self._scalars: dict[str, float] = {}
        self._settings: dict[str, tuple[float, float]] = {}

    def real(self, name: str, array: Any) -> Any:
        """Return what a tensor means, which for most is the tensor itself."""
        if array.size == 1 and array.dtype.kind in "iuf":
            self._scalars[name] = float(array.item())
        node = self._producers.get(name)
        is_narrow = array.dtype.kind in "iu" and array.itemsize <= 2
        if not (node and is_narrow and (settings := self._settings_of(node))):
            return array
        scale, zero = self._settings[name] = settings
        return (array.astype(np.float32) - zero) * scale

    def _settings_of(self, node: _Op) -> tuple[float, float] | None:
        if node.op_type in _KEEP_SCALE:
            return self._settings.get(node.input[0])
        if (place := _RESULT_SCALES.get(node.op_type)) is None:
            return None
        scale, zero, *_ = *node.input[place:], "", ""
        if scale not in self._scalars or (zero and zero not in self._scalars):
            return None
        return self._scalars[scale], self._scalars[zero] if zero else 0.0
