"""Generated ONNX models of any size."""

from pathlib import Path
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper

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


def save_transformer(path: Path, layers: int) -> Path:
    """Save a transformer without names, with 40 nodes in each layer."""
    graph = helper.make_graph([], "transformer", [], [])

    def op(type: str, *inputs: str) -> str:
        name = f"v{len(graph.node)}"
        graph.node.add(op_type=type, input=inputs, output=[name])
        return name

    def weight(*shape: int) -> str:
        name = f"w{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.ones(shape, "float32"), name))
        return name

    def linear(x: str) -> str:
        return op("Add", op("MatMul", x, weight(4, 4)), weight(4))

    def add_and_norm(x: str, branch: str) -> str:
        return op("LayerNormalization", op("Add", branch, x), weight(4), weight(4))

    x = "x"
    for _ in range(layers):
        query, key, value = (op("Transpose", linear(x)) for _ in range(3))
        x = add_and_norm(x, linear(op("MatMul", op("Softmax", op("MatMul", query, key)), value)))
        hidden = linear(x)
        x = add_and_norm(x, linear(op("Mul", hidden, op("Sigmoid", hidden))))
    graph.input.append(helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, 4, 4]))
    graph.output.append(helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, None))
    onnx.save(helper.make_model(graph), path)
    return path
