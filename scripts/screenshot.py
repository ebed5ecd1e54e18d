"""Take the README's screenshot: a small Llama in real TensorBoard, opened to one layer."""

import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from exporter import export_to_tensorboard
from tests.support.dashboard import Dashboard, chromium, tensorboard
from tests.support.needs import ROOT

if __name__ == "__main__":
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, use_cache=False)).eval()
    with tempfile.TemporaryDirectory() as logdir:
        export_to_tensorboard(model, f"{logdir}/llama", torch.zeros(1, 128, dtype=torch.long))
        with tensorboard(logdir) as address, chromium() as browser:
            dashboard = Dashboard(browser, address, width=1400, height=1150)
            dashboard.open("llama")
            dashboard.expand("model/layers/0/mlp")
            dashboard.page.locator(
                f"{dashboard.node('model/layers/0/mlp/mul')} > .nodeshape"
            ).click()
            dashboard.screenshot(ROOT / "docs/images/tensorboard.png")
            dashboard.close()
