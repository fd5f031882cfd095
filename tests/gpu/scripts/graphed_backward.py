"""Captures the forward and backward pass in a CUDA graph, and steps a fused optimizer outside."""

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 1)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
run = Resumable(model=model, optimizer=optimizer)
inputs, targets = torch.randn(64, 512, device="cuda"), torch.randn(64, 1, device="cuda")

side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
torch.cuda.current_stream().wait_stream(side)
optimizer.zero_grad()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    loss = nn.functional.mse_loss(model(inputs), targets)
    loss.backward()

data = torch.utils.data.TensorDataset(x := torch.randn(1280, 512), x[:, :1].sin())
for _ in run.epochs(3):
    for x, y in run.batches(torch.utils.data.DataLoader(data, 64, shuffle=True)):
        inputs.copy_(x)
        targets.copy_(y)
        graph.replay()
        optimizer.step()
        run.report(loss)
torch.save(model.state_dict(), "result.pt")
