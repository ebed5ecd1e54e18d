"""A small residual network in ONNX, to try the exporter on. It needs no framework.

Run this file to write the `model.onnx` that the manual uses. The command also takes the function
itself: `tbexport export examples/resnet.py:resnet --serve`.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class _Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def op(self, scope: str, op: str, *inputs: str, **attrs: object) -> str:
        name = f"/{scope}/{op}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_output"], name, **attrs))
        return f"{name}_output"

    def weight(self, scope: str, name: str, *shape: int) -> str:
        name = f"{scope.replace('/', '.')}.{name}"
        self.weights.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
        return name

    def conv(self, scope: str, x: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        kernel = self.weight(scope, "weight", outputs, inputs, size, size)
        bias = self.weight(scope, "bias", outputs)
        return self.op(scope, "Conv", x, kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def block(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        stride = outputs // inputs
        y = self.conv(f"{scope}/conv1", x, inputs, outputs, 3, stride)
        y = self.conv(
            f"{scope}/conv2", self.op(f"{scope}/relu1", "Relu", y), outputs, outputs, 3, 1
        )
        if stride > 1:
            x = self.conv(f"{scope}/shortcut", x, inputs, outputs, 1, stride)
        return self.op(f"{scope}/relu2", "Relu", self.op(scope, "Add", y, x))


def resnet() -> onnx.ModelProto:
    """Return a classifier of 32x32 images, with three stages of two blocks."""
    net = _Network()
    x, channels = net.op("stem", "Relu", net.conv("stem", "image", 3, 16, 3, 1)), 16
    for stage, width in enumerate((16, 32, 64), 1):
        for block in range(2):
            x, channels = net.block(f"stage{stage}/block{block}", x, channels, width), width
    x = net.op("head", "Flatten", net.op("head", "GlobalAveragePool", x))
    net.op("head", "Gemm", x, net.weight("head", "weight", 64, 10), net.weight("head", "bias", 10))
    net.nodes[-1].output[0] = "logits"
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 32, 32])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(net.nodes, "resnet", [image], [logits], net.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


if __name__ == "__main__":
    onnx.save(resnet(), "model.onnx")
    print("Wrote model.onnx. See it with: tbexport model.onnx")
