from collections import Counter

import onnx

from examples.resnet import resnet
from exporter import diff
from tests.support.edits import counts
from tests.support.graphs import only
from tests.support.needs import require


def ops_in(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def test_onnxruntimes_optimiser(tmp_path):
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path = str(tmp_path / "fused.onnx")
    runtime.InferenceSession(resnet().SerializeToString(), options)
    result, fused = diff(resnet(), path), ops_in(path)["FusedConv"]
    details = [detail for edit in result.changed for detail in edit.details]
    assert fused > 0
    assert not result.added
    assert [edit.op for edit in result.removed] == ["Relu"] * fused
    assert [str(each) for each in details if each.aspect != "setting"] == [
        "op: Conv -> FusedConv"
    ] * fused


def test_onnxruntimes_quantiser(tmp_path):
    before, after = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    onnx.save(resnet(), before)
    require("onnxruntime.quantization").quantize_dynamic(before, after)
    result = diff(before, after)
    assert Counter(edit.op for edit in result.added) == ops_in(after) - ops_in(before)
    assert Counter(edit.op for edit in result.removed) == ops_in(before) - ops_in(after)
    assert not result.changed


def test_a_layer_inserted_into_a_pytorch_sequential():
    torch, nn = require("torch"), require("torch.nn")

    def model(*extra):
        first, *rest = (each for _ in range(3) for each in (nn.Linear(8, 8), nn.ReLU()))
        return nn.Sequential(first, *extra, *rest)

    assert not diff(model(), model(), torch.zeros(2, 8))
    result = diff(model(), model(nn.LayerNorm(8)), torch.zeros(2, 8))
    assert counts(result) == (1, 0, 0)
    assert [weight.path for weight in only(result.added).weights] == ["1/weight", "1/bias"]


def test_a_removed_block_is_reported_in_its_own_scope():
    torch, nn = require("torch"), require("torch.nn")

    class Block(nn.Sequential):
        def forward(self, x):
            return x - super().forward(x) * self.scale

    def model(*scales):
        blocks = [Block(nn.LayerNorm(4), nn.Linear(4, 4)) for _ in scales]
        for block, scale in zip(blocks, scales, strict=True):
            block.scale = scale
        return nn.Sequential(*blocks)

    long, short, x = model(1, 2, 3, 4), model(1, 3, 5), torch.zeros(2, 4)
    forward, backward = diff(long, short, x), diff(short, long, x)
    assert (counts(forward), counts(backward)) == ((0, 4, 1), (4, 0, 1))
    assert {edit.path.split("/")[0] for edit in (*forward.removed, *backward.added)} == {"1"}
