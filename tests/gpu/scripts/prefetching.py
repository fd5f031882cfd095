"""Copies batches on a second stream, accumulates in half precision, and keeps an average."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from spotwake_trainer.resumable import Resumable


class Prefetcher:
    def __init__(self, loader):
        self.loader, self.stream = loader, torch.cuda.Stream()

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        ready = None
        for batch in self.loader:
            with torch.cuda.stream(self.stream):
                coming = [each.cuda(non_blocking=True) for each in batch]
            if ready:
                yield ready
            torch.cuda.current_stream().wait_stream(self.stream)
            ready = coming
            for each in ready:
                each.record_stream(torch.cuda.current_stream())
        yield ready


class Average:
    def __init__(self, model):
        self.shadow = {name: each.clone() for name, each in model.state_dict().items()}

    def update(self, model):
        for name, each in model.state_dict().items():
            self.shadow[name].lerp_(each, 0.1)

    def state_dict(self):
        return self.shadow

    def load_state_dict(self, state):
        self.shadow = state


torch.manual_seed(0)
data = TensorDataset(torch.randn(640, 512), torch.randint(10, (640,)))
loader = Prefetcher(DataLoader(data, 32, shuffle=True, pin_memory=True))
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
scaler = torch.amp.GradScaler(growth_interval=1)
average = Average(model)

run = Resumable(model=model, optimizer=optimizer, scaler=scaler, average=average)
for _ in run.epochs(4):
    for index, (inputs, labels) in enumerate(run.batches(loader)):
        with torch.autocast("cuda", torch.float16):
            loss = nn.functional.cross_entropy(model(inputs), labels) / 2
        scaler.scale(loss).backward()
        if index % 2:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            average.update(model)
torch.save([model.state_dict(), scaler.state_dict(), average.shadow], "result.pt")
