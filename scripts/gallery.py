"""Redraw the gallery in docs/images: `.venv/bin/python -m scripts.gallery`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from examples.resnet import resnet
from exporter import draw

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


class Attention(nn.Module):
    """Causal self-attention."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        """Mix the positions."""
        q, k, v = (
            project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    """One layer of a transformer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads=12)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Add both branches to the stream."""
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    """A language model."""

    def __init__(self, words: int = 32000, width: int = 768) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(12)))
        self.head = nn.Linear(width, words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits of each next word."""
        return self.head(self.blocks(self.embed(tokens)))


def draw_transformer() -> None:
    """Draw a PyTorch model that has no weights in memory."""
    with torch.device("meta"):
        model, tokens = Transformer(), torch.zeros(1, 128, dtype=torch.long)
    draw(model, IMAGES / "gallery-transformer.svg", tokens)


def draw_branches() -> None:
    """Draw a TensorFlow function with a condition."""
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((), tf.int32)])
    def function(x: Any) -> Any:
        if tf.random.uniform(()) < 0.5:
            x = tf.square(x)
        return 2 * tf.cast(x, tf.float32) + 5

    draw(function, IMAGES / "gallery-ports.svg", style="ports")


def draw_program() -> None:
    """Draw a Paddle program for a linear regression, with its startup program."""
    import paddle

    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard():
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup):
            x, y = paddle.static.data("x", (None, 13)), paddle.static.data("y", (None, 1))
            paddle.nn.functional.mse_loss(paddle.static.nn.fc(x, 1), y)
        draw(main, IMAGES / "gallery-variables.svg", style="variables", startup=startup)


if __name__ == "__main__":
    draw(resnet(), IMAGES / "gallery-resnet.svg")
    draw_transformer()
    draw_branches()
    draw_program()
