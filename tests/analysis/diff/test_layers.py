import copy

import pytest

import exporter
from exporter.ir import Mark
from tests.support.needs import hub_file, require


def test_a_quantised_copy_reads_as_its_products():
    files = (f"onnx/{name}.onnx" for name in ("model", "model_quantized"))
    before, after = (hub_file("Xenova/all-MiniLM-L6-v2", each) for each in files)
    result = exporter.diff(before, after, layers=True)
    found = result.to_dict()["layers"]
    counts = {each["kind"]: len(each["paths"]) for each in found["precision"]}
    assert counts["product"] == 6 * 6  # Four projections and two dense layers in each block.
    assert (found["added"], found["removed"], found["changed"]) == ([], [], [])
    assert "36 products went from float32 to int8" in str(result)


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_lora_model_reads_as_its_adapters(is_merged):
    torch = require("torch")
    nn = torch.nn

    class Adapted(nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base_layer, self.drop = base, nn.Dropout(0.1)
            self.a, self.b = nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False)

        def forward(self, x):
            if is_merged:
                weight = self.base_layer.weight + self.b.weight @ self.a.weight * 0.5
                return nn.functional.linear(x, weight, self.base_layer.bias)
            return self.base_layer(x) + self.b(self.a(self.drop(x))) * 0.5

    before = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16), nn.Linear(16, 4))
    after = copy.deepcopy(before)
    after[0], after[1], after[2] = Adapted(after[0]), nn.Tanh(), Adapted(after[2])
    result = exporter.diff(before, after, torch.ones(3, 16), layers=True)
    found = result.to_dict()["layers"]
    assert "2 adapters of rank 2 added, with 128 parameters" in str(result)
    assert [each["changes"][0] for each in found["changed"]] == ["relu -> tanh"]
    assert (found["added"], found["removed"], found["precision"]) == ([], [], [])
    assert sum(node.mark is Mark.ADDED for node in result.graph.nodes) == (2 if is_merged else 4)
