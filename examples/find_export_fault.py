"""Finds a real fault of PyTorch's older ONNX exporter: it drops a write through a view, silently.

Run it with `python -m examples.find_export_fault`. It needs torch and onnxruntime.
"""

import tempfile
from pathlib import Path

import torch
from torch import nn

import exporter


class Model(nn.Module):
    """A small network that limits its features in place."""

    def __init__(self) -> None:
        super().__init__()
        self.encode, self.decode = nn.Linear(8, 16), nn.Linear(16, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Encode, clamp and decode."""
        features = self.encode(x)
        features.view(-1).clamp_(min=0)
        return self.decode(features)


if __name__ == "__main__":
    model, x = Model().eval(), torch.randn(4, 8)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        torch.onnx.export(model, (x,), file, dynamo=False)
        print(exporter.compare(model, file, x))
