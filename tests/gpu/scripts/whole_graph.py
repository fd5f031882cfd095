"""Captures the forward pass, the backward pass and the optimizer's step in one CUDA graph."""

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters(), torch.tensor(1e-3).cuda(), capturable=True)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.7)
inputs, targets = torch.randn(64, 512, device="cuda"), torch.randn(64, 1, device="cuda")


def step():
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss


side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        optimizer.zero_grad()
        step()
torch.cuda.current_stream().wait_stream(side)
optimizer.zero_grad()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    loss = step()

run = Resumable(model=model, optimizer=optimizer, scheduler=scheduler)
for _ in run.steps(60):
    inputs.normal_()
    targets.copy_(inputs[:, :1].sin())
    graph.replay()
    scheduler.step()
    run.report(loss)
torch.save(model.state_dict(), "result.pt")
