"""Take the manual's screenshots: a Llama in real TensorBoard and on its page, and a diff."""

import tempfile
from pathlib import Path

import onnx
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from examples.resnet import resnet
from exporter import diff, draw, export_to_tensorboard
from tests.support.dashboard import Dashboard, chromium, tensorboard
from tests.support.needs import ROOT
from tests.support.page import Page

IMAGES = ROOT / "docs/images"
TOKENS = torch.zeros(1, 128, dtype=torch.long)


def _llama(layers: int) -> torch.nn.Module:
    with torch.device("meta"):
        config = LlamaConfig(num_hidden_layers=layers, use_cache=False)
        return LlamaForCausalLM(config).to(torch.bfloat16).eval()


def _edited(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give the second stage another activation, and take one out of the third."""
    relus = [node for node in model.graph.node if node.op_type == "Relu"]
    for node in relus:
        if "stage2" in node.name and "block0" in node.name:
            node.op_type = "HardSwish"
    gone = relus[-2]
    for node in model.graph.node:
        node.input[:] = [gone.input[0] if x == gone.output[0] else x for x in node.input]
    model.graph.node.remove(gone)
    return model


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder = Path(name)
        draw(_llama(32), folder / "page.html", TOKENS, open="model/layers/0/mlp")
        onnx.save(resnet(), folder / "resnet.onnx")
        onnx.save(_edited(resnet()), folder / "resnet-v2.onnx")
        changes = diff(folder / "resnet.onnx", folder / "resnet-v2.onnx")
        draw(changes.graph, folder / "diff-page.html")
        for path in folder.glob("*.html"):
            page = Page(browser)
            page.load(path)
            page.page.screenshot(path=IMAGES / f"{path.stem}.png")
            page.close()
        export_to_tensorboard(_llama(2), folder / "llama", TOKENS)
        with tensorboard(folder) as address:
            dashboard = Dashboard(browser, address, width=1400, height=1150)
            dashboard.open("llama")
            dashboard.expand("model/layers/0/mlp")
            dashboard.page.locator(
                f"{dashboard.node('model/layers/0/mlp/mul')} > .nodeshape"
            ).click()
            dashboard.screenshot(IMAGES / "tensorboard.png")
            dashboard.close()
