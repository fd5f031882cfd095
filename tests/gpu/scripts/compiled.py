"""Trains a model that the compiler turns into CUDA graphs, with gradients in bfloat16."""

import torch
from torch import nn

from spotwake_trainer.resumable import Resumable

torch.manual_seed(0)
x = torch.randn(1280, 256, device="cuda")
y = x[:, :1].cos()
model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Dropout(0.1), nn.Linear(512, 1)).cuda()
model = torch.compile(model, mode="reduce-overhead")
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 64, shuffle=True)

run = Resumable(model=model, optimizer=optimizer, save_every_seconds=0)
for epoch in run.epochs(3):
    for inputs, targets in run.batches(loader):
        with torch.autocast("cuda", torch.bfloat16):
            prediction = model(inputs)
            loss = nn.functional.mse_loss(prediction, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        run.report(loss)
    with torch.no_grad():
        print(epoch, nn.functional.mse_loss(model(x[:64]), y[:64]).item())
torch.save(model.state_dict(), "result.pt")
