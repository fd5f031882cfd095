"""Saves and loads by itself, in two files, and keeps the GPU busy in between."""

import json
import os

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters())
first = 0
if os.path.exists("out/state.json"):
    saved = torch.load("out/last.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    with open("out/state.json") as file:
        first = json.load(file)["step"]

os.makedirs("out", exist_ok=True)
for step in range(first, 60):
    torch.manual_seed(step)
    inputs = torch.randn(2**19, 1024, device="cuda")
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :1].sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step + 1} loss {loss.item():.4f}", flush=True)
    if (step + 1) % 10 == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, "out/last.pt")
        with open("out/state.json", "w") as file:
            json.dump({"step": step + 1}, file)
torch.save(model.state_dict(), "result.pt")
