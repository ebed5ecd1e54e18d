"""Structure in real models, and in the files that real converters make of them."""

import re
import sys

import pytest

import exporter
from tests.support.needs import require

torch = require("torch")
nn = torch.nn


class Stack(nn.Module):
    def __init__(self, **members):
        super().__init__()
        for name, member in members.items():
            self.add_module(name, member)

    def forward(self, x):
        for member in self.children():
            x = member(x)
        return x


def built(name):
    require("diffusers" if name == "unet" else "transformers")
    from benchmarks.architectures import ARCHITECTURES

    return ARCHITECTURES[name]()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "blocks"), [("bert", 6), ("mixtral", 4), ("swin", 8), ("resnet", 11), ("unet", 23)]
)
def test_a_model_without_its_names_has_the_blocks_that_it_had(name, blocks):
    from benchmarks.structure import missed_blocks

    model, inputs = built(name)
    assert missed_blocks(exporter.read(model, kwargs=inputs)) == ([], blocks)


@pytest.mark.filterwarnings("ignore")
def test_generate_is_a_first_step_and_then_one_that_repeats():
    model, inputs = built("llama")
    settings = {"max_new_tokens": 5, "min_new_tokens": 5, "use_cache": True}
    drawing = exporter.draw(model.generate, None, inputs["input_ids"], kwargs=settings)
    picture = drawing.source
    assert all(word in picture for word in ("lm_head", "LlamaModel", "step_2-5"))


def test_a_long_chain_in_one_scope_is_opened():
    layers = [nn.Sequential(nn.Conv2d(n, n + 1, 1), nn.SiLU()) for n in range(1, 25)]
    drawing = exporter.draw(Stack(model=nn.Sequential(*layers)), None, torch.ones(1, 1, 4, 4))
    assert drawing.source.count("->") >= 25


def convolution():
    norm = nn.BatchNorm2d(4)
    nn.init.constant_(norm.bias, 0.5)
    return Stack(conv=nn.Conv2d(4, 4, 1, bias=False), bn=norm, relu=nn.ReLU())


@pytest.mark.filterwarnings("ignore")
def test_a_convolution_that_openvino_renames_stays_in_its_module(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    openvino = require("openvino")
    model = Stack(one=convolution(), two=convolution()).eval()
    x = torch.randn(1, 4, 8, 8)
    converted = openvino.convert_model(model, example_input=x, input=list(x.shape))
    openvino.save_model(converted, tmp_path / "m.xml")
    rows = exporter.summary(tmp_path / "m.xml", depth=1).to_dict()["scopes"]
    assert [(row["name"], row["macs"]) for row in rows] == [("one", 1024), ("two", 1024)]


@pytest.mark.filterwarnings("ignore")
def test_a_convolution_is_not_named_after_the_norm_that_is_folded_into_it(tmp_path):
    require("onnxscript")
    model, path = Stack(one=convolution()).eval(), tmp_path / "m.onnx"
    torch.onnx.export(model, (torch.randn(1, 4, 8, 8),), path, dynamo=True, verbose=False)
    assert [n.scope for n in exporter.read(path).nodes if n.op == "Conv"] == [("one", "conv")]


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_file_reads_in_the_order_of_its_data(tmp_path):
    quantization = require("onnxruntime.quantization")
    model = Stack(
        stem=nn.Conv2d(3, 8, 3), pool=nn.MaxPool2d(2), flat=nn.Flatten(), head=nn.Linear(72, 4)
    )
    x, path = torch.randn(1, 3, 8, 8), tmp_path / "m.onnx"
    torch.onnx.export(model.eval(), (x,), path, dynamo=False, input_names=["x"])
    batches = [None, {"x": x.numpy()}]

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return batches.pop()

    quantization.quantize_static(path, path := tmp_path / "q.onnx", Reader())
    text = str(exporter.summary(path, depth=1))
    assert re.findall(r"^(?:stem|pool|head)", text, re.MULTILINE) == ["stem", "pool", "head"]
    assert re.search(r"^stem .* int8 ", text, re.MULTILINE)
    assert "int8" in exporter.draw(path).source
