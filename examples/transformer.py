"""Look at a language model of 134 million parameters, without taking memory for its weights.

The command takes it too: `tbexport summary examples/transformer.py:build`.
"""

import torch
from torch import Tensor, nn

from exporter import draw, export_to_tensorboard, summary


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


def build() -> tuple[Transformer, Tensor]:
    """Return the model and an example input. On the meta device, tensors have only shapes."""
    with torch.device("meta"):
        return Transformer(), torch.zeros(1, 128, dtype=torch.long)


if __name__ == "__main__":
    model, tokens = build()
    print(summary(model, tokens, depth=1))
    export_to_tensorboard(model, "runs/transformer", tokens)
    draw(model, "transformer.html", tokens)
    print("Open transformer.html, or run: tensorboard --logdir runs")
