"""Log a model's graph from a training loop, beside its loss curve."""

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from exporter.callbacks import log_next_call

model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

with SummaryWriter("runs/training") as writer:
    log_next_call(model, writer)  # The graph is that of the first batch.
    for step, batch in enumerate(torch.randn(50, 32, 8)):
        loss = nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        writer.add_scalar("loss", loss.item(), step)

print("See the graph and the loss with: tensorboard --logdir runs")
