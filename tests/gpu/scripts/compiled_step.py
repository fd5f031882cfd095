"""Compiles the optimizer's step, with a tensor for the rate so that it is compiled only once."""

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters(), torch.tensor(1e-2))
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=50)


@torch.compile(fullgraph=False)
def step():
    optimizer.step()
    scheduler.step()


run = Resumable(model=model, optimizer=optimizer, scheduler=scheduler)
for _ in run.steps(60):
    inputs = torch.randn(64, 512, device="cuda")
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :1].sin())
    loss.backward()
    step()
    optimizer.zero_grad()
torch.save(model.state_dict(), "result.pt")
