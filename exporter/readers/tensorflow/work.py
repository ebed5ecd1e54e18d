"""How TensorFlow's ops are counted."""

from __future__ import annotations

from collections import defaultdict

from exporter.ir import Graph, Node
from exporter.readers.tensorflow.ops import known_ops
from exporter.readers.toolkit.work.constants import mark_constant_weights
from exporter.readers.toolkit.work.einsum import einsum
from exporter.readers.toolkit.work.kinds import convolution, matmul, recurrent
from exporter.readers.toolkit.work.rules import Rules, table, uncounted

_OPAQUE = ("PyFunc", "PyFuncStateless", "EagerPyFunc", "XlaCallModule", "TRTEngineOp")
_FRAME_STEPS = {"Enter": 1, "RefEnter": 1, "Exit": -1, "RefExit": -1}
_DEEPEST = 8
"""Frames nest no deeper than this, unless a damaged graph enters one again and again."""

_RULES = table(
    {
        """MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 _FusedMatMul SparseMatMul
        QuantizedMatMul""": matmul,
        "Einsum XlaEinsum": lambda node: einsum(node, node.attrs["equation"]),
        "Conv Conv2D Conv3D _FusedConv2D QuantizedConv2D": convolution("in1", -1),
        "DepthwiseConv2dNative _FusedDepthwiseConv2dNative": "out0 * in1[:2]",
        "Conv2DBackpropInput Conv3DBackpropInputV2": convolution("in1", -1, "in2"),
        "Conv2DBackpropFilter Conv3DBackpropFilterV2": convolution("out0", -1, "in2"),
        "DepthwiseConv2dNativeBackpropInput": "in2 * in1[:2]",
        "DepthwiseConv2dNativeBackpropFilter": "in2 * out0[:2]",
        "BlockLSTM BlockLSTMV2 LSTMBlockCell": recurrent("{x}[:-1]", ["{w}"]),
        "GRUBlockCell": recurrent("{x}[:-1]", ["{w_ru}", "{w_c}"]),
    }
)


def add_work(graph: Graph) -> None:
    """Say how each node is counted."""
    Rules(_RULES, _is_foreign).apply(graph)
    mark_constant_weights(graph)
    for each in graph.graphs():
        _leave_out_frames(each)


def _is_foreign(node: Node) -> bool:
    return node.op in _OPAQUE or not (node.op.startswith("_") or node.op in known_ops())


def _leave_out_frames(graph: Graph) -> None:
    """Leave out what runs in a loop of version 1, which is a cycle and has no body."""
    pending = [(node, 1) for node in graph.nodes if _FRAME_STEPS.get(node.op) == 1]
    if not pending:
        return
    readers: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for producer in node.producers():
            readers[producer].append(node)
    depths: dict[Node, int] = {}
    while pending:
        node, depth = pending.pop()
        if depth <= depths.get(node, 0) or depths.get(node, 0) >= _DEEPEST:
            continue
        depths[node] = depth
        if node.work and node.work.macs:
            node.work = uncounted("a loop's trip count is unknown")
        for reader in readers[node]:
            pending.append((reader, depth + _FRAME_STEPS.get(reader.op, 0)))
