"""What leaving our top three layers in float gains, against the best three that trying each finds.

It downloads pretrained MiniLM and ResNet-18 from Hugging Face, and quantises each once a layer.
"""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import nn

from benchmarks.measure import Result
from exporter import compare

_MINILM = "Xenova/all-MiniLM-L6-v2"
_SENTENCES = [
    "The ferry leaves the harbour at seven, unless the fog has not lifted by then.",
    "Quantising a network makes it smaller, and now and then it makes it wrong.",
    "She planted beans along the fence and forgot about them until August.",
    "Interest rates rose for the third time this year, and house prices fell.",
]
_UINT8 = quantization.QuantType.QUInt8
"""For the weights too: with signed ones, a CPU without VNNI saturates, and adds its own error."""

Quantise = Callable[[Path, Path, list[str]], object]


class _Block(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        stride = width // before
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """Return timm's pretrained ResNet-18, without needing timm."""
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.act1, model.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate((64, 128, 256, 512), 1):
        blocks = _Block(max(width // 2, 64), width), _Block(width, width)
        model.add_module(f"layer{number}", nn.Sequential(*blocks))
    model.pool, model.flatten, model.fc = (
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, 1000),
    )
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def pictures(count: int, side: int) -> torch.Tensor:
    """Return noise whose spectrum falls as that of photographs does."""
    noise = torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(0))
    frequencies = torch.fft.fftfreq(side)[:, None].hypot(torch.fft.fftfreq(side)).clamp(1 / side)
    images = torch.fft.ifft2(torch.fft.fft2(noise + noise[:, :1]) / frequencies).real
    return images / images.std()


def _measured(
    name: str, file: Path, feeds: dict[str, Any], quantise: Quantise, folder: Path
) -> Result:
    def output(path: Path) -> Any:
        # That optimiser would quantise the weights that were left in float.
        session = onnxruntime.InferenceSession(path, disabled_optimizers=["WeightBiasQuantization"])
        return session.run(None, feeds)[0]

    def error(excluded: list[str]) -> float:
        quantise(file, copy, excluded)
        return float(np.linalg.norm(output(copy) - right) / np.linalg.norm(right))

    right, copy = output(file), folder / "quantised.onnx"
    whole = error([])
    ours = error(compare(file, copy, feeds).keep_in_float[:3])
    graph = onnx.load(file).graph
    stored = {each.name for each in graph.initializer}
    weighted = (x for x in graph.node if x.op_type in ("MatMul", "Gemm", "Conv", "Gather"))
    layers = [node.name for node in weighted if stored.intersection(node.input)]
    best = error(sorted(layers, key=lambda layer: error([layer]))[:3])
    detail = f"{ours:.3g} against {best:.3g}, from {whole:.3g} with none in float"
    return Result(f"{name}: error with our three in float", ours / best, detail, most=1.15)


def results(folder: Path) -> Iterator[Result]:
    """Quantise MiniLM dynamically and ResNet-18 statically, with onnxruntime's own tools."""
    logging.disable(logging.WARNING)
    tokenizer = Tokenizer.from_file(hf_hub_download(_MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(_SENTENCES)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    tokens = {name: np.array([getattr(x, key) for x in encoded]) for name, key in fields.items()}

    def dynamic(file: Path, copy: Path, excluded: list[str]) -> None:
        quantization.quantize_dynamic(file, copy, weight_type=_UINT8, nodes_to_exclude=excluded)

    file = folder / "float.onnx"
    onnx.save(onnx.load(hf_hub_download(_MINILM, "onnx/model.onnx")), file)
    yield _measured("MiniLM, dynamic", file, tokens, dynamic, folder)

    images = pictures(4, 128)
    feeds = {"x": images.numpy()}

    def static(file: Path, copy: Path, excluded: list[str]) -> None:
        reader = SimpleNamespace(get_next=[None, feeds].pop)
        types = {"activation_type": _UINT8, "weight_type": _UINT8}
        quantization.quantize_static(file, copy, reader, nodes_to_exclude=excluded, **types)

    torch.onnx.export(resnet18(), (images,), file, input_names=["x"], dynamo=False)
    yield _measured("ResNet-18, static", file, feeds, static, folder)
