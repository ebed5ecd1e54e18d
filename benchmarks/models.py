"""Generated ONNX models of any size."""

from pathlib import Path

import onnx
from onnx import helper

DENSE_REACH = 8
"""In a dense block, each op reads this many of the values before it."""


def save_onnx(path: Path, topology: str, size: int, scoped: bool = False) -> Path:
    """Save a `chain`, a `fan` or a `dense` block of so many nodes."""
    values = [
        helper.make_tensor_value_info(f"v{n}", onnx.TensorProto.FLOAT, [2, 3]) for n in (0, size)
    ]
    model = helper.make_model(helper.make_graph([], topology, values[:1], values[1:]))
    for index in range(1, size + 1):
        reads = {
            "chain": range(index - 1, index),
            "fan": range(1, size) if index == size else range(1),
            "dense": range(max(0, index - DENSE_REACH), index),
        }[topology]
        op = "Sum" if len(reads) > 1 else ("Relu", "Tanh", "Exp")[index % 3]
        scope = f"/stage{index // 2500}/block{index // 50 % 50}/" if scoped else ""
        inputs = [f"v{read}" for read in reads]
        model.graph.node.add(
            op_type=op, name=f"{scope}{op}_{index}", input=inputs, output=[f"v{index}"]
        )
    onnx.save(model, path)
    return path
