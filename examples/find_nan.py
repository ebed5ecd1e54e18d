"""Find the op at which a model's output turns into NaN."""

import torch
from torch import Tensor, nn

from exporter import draw


class Normalize(nn.Module):
    """Scales each row to length 1. It has a bug: a row of zeros gives 0 / 0."""

    def forward(self, x: Tensor) -> Tensor:
        """Divide by the norm."""
        return x / x.norm(dim=-1, keepdim=True)


model = nn.Sequential(nn.Embedding(100, 16, padding_idx=0), Normalize(), nn.Linear(16, 2))
tokens = torch.tensor([[5, 17, 0]])  # The embedding of the padding, token 0, is all zeros.
print(model(tokens))

draw(model, "nan.html", tokens, find_nan=True)  # Its warning names the op.
print("Open nan.html to see the op in its place.")
