"""Trains a model whose weights and moments take 6 GB, and keeps a digest of the weights."""

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

torch.manual_seed(0)
model = nn.Sequential(*(nn.Linear(4096, 4096, device="cuda") for _ in range(30)))
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

run = Resumable(model=model, optimizer=optimizer)
for _ in run.steps(60):
    inputs = torch.randn(64, 4096, device="cuda")
    loss = (model(inputs) - inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save([each.detach().double().sum(0) for each in model.parameters()], "result.pt")
