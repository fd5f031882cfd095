"""Makes the GPU the default device, and keeps its data, replay buffer and generators there."""

import numpy
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from spotwake_trainer.resumable import Resumable

torch.set_default_device("cuda")
torch.manual_seed(0)
noise = torch.Generator("cuda").manual_seed(1)
data = TensorDataset(torch.randn(640, 512), torch.randn(640, 1))
loader = DataLoader(data, 32, shuffle=True, generator=torch.Generator("cuda").manual_seed(2))
model = nn.Sequential(nn.Linear(512, 512), nn.Dropout(0.1), nn.Linear(512, 1))
optimizer = torch.optim.Adam(model.parameters())
replay, filled, losses = torch.zeros(4096, 512), 0, []

run = Resumable(model=model, optimizer=optimizer)
for _ in run.epochs(3):
    for inputs, targets in run.batches(loader):
        replay[filled : filled + 32] = inputs + torch.randn(32, 512, generator=noise)
        filled += 32
        old = replay[torch.randint(filled, (32,))]
        loss = (model(inputs + numpy.random.rand() * old) - targets).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
torch.save([model.state_dict(), torch.stack(losses)], "result.pt")
