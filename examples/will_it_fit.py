"""Ask whether a training step fits in 24 GB, on a machine that need not have as much."""

import torch
from torch import nn

from exporter import memory

with torch.device("meta"):  # These tensors have shapes, but take no memory.
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, num_layers=6)
    batch = torch.empty(32, 2048, 1024)

for autocast in (None, "bfloat16"):
    result = memory(model, batch, training=True, optimizer="adamw", autocast=autocast, fits="24GB")
    peak = f"{result.peak_bytes / 1e9:.1f} GB"
    print(f"{autocast or 'float32'}: {peak}, and the largest batch is {result.largest_batch}")
