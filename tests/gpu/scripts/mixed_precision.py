"""Trains a conv net in half precision, with loader workers, averaged weights and timing."""

import sys

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Dataset

from spotwake_trainer.resumable import Resumable


class Images(Dataset):
    def __init__(self):
        self.images, self.labels = torch.rand(640, 3, 32, 32), torch.randint(10, (640,))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        return image.flip(2) if torch.rand(()) < 0.5 else image, self.labels[index]


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())


torch.manual_seed(0)
torch.backends.cudnn.benchmark = "--fastest" in sys.argv
torch.backends.cudnn.deterministic = "--fastest" not in sys.argv
loader = DataLoader(Images(), 32, shuffle=True, num_workers=2, pin_memory=True)

model = nn.Sequential(block(3, 64), block(64, 256), nn.Flatten(), nn.Linear(256 * 64, 10))
model.to("cuda", memory_format=torch.channels_last)
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=60)
scaler = torch.amp.GradScaler(init_scale=2.0**20, growth_interval=7)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
totals = []

run = Resumable(model=model, optimizer=optimizer, scheduler=scheduler, save_every_seconds=0.1)
for epoch in run.epochs(3):
    total = torch.zeros((), device="cuda")
    start.record()
    for images, labels in run.batches(loader):
        images = images.to("cuda", non_blocking=True, memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.float16):
            loss = torch.nn.functional.cross_entropy(model(images), labels.cuda(non_blocking=True))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        average.update_parameters(model)
        total += loss.detach()
        run.report(loss)
    end.record()
    torch.cuda.synchronize()
    totals.append(total.item())
    print(f"Epoch {epoch}: {totals[-1]:.3f} in {start.elapsed_time(end):.0f} ms")
torch.save([model.state_dict(), average.state_dict(), totals, scaler.get_scale()], "result.pt")
