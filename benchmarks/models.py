"""Generated ONNX models of any size."""

from pathlib import Path
from random import Random

import onnx
from onnx import helper

DENSE_REACH = 8
"""In a dense block, each op reads this many of the values before it."""


def _empty_model(name: str, size: int) -> onnx.ModelProto:
    values = [
        helper.make_tensor_value_info(f"v{n}", onnx.TensorProto.FLOAT, [2, 3]) for n in (0, size)
    ]
    return helper.make_model(helper.make_graph([], name, values[:1], values[1:]))


def save_random_onnx(path: Path, seed: int, size: int) -> Path:
    """Save random arithmetic. Two seeds share their op types, and neither names nor structure."""
    random, model = Random(seed), _empty_model("random", size)
    for index in range(1, size + 1):
        op = random.choice(("Relu", "Tanh", "Exp", "Add", "Mul", "Sub"))
        inputs = [f"v{index - 1}"]
        if op in ("Add", "Mul", "Sub"):
            inputs.append(f"v{random.randrange(max(0, index - DENSE_REACH), index)}")
        model.graph.node.add(
            op_type=op, name=f"s{seed}_{index}", input=inputs, output=[f"v{index}"]
        )
    onnx.save(model, path)
    return path


def save_onnx(path: Path, topology: str, size: int, scoped: bool = False) -> Path:
    """Save a `chain`, a `fan` or a `dense` block of so many nodes."""
    model = _empty_model(topology, size)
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
