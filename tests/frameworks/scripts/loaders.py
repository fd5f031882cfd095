"""A loop with the helper, over loaders that can seek and over Accelerate's."""

import os
import signal
import time

import torch
from torch.utils.data import DataLoader

from spotwake_trainer.resumable import Resumable

kind = os.environ["LOADER"]
torch.manual_seed(0)


def read(number):
    with open("../reads", "a") as reads:
        reads.write(".")
    return number


class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return {"x": read(index) + (torch.rand(1).item() if kind == "accelerate" else 0.0)}


model = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
if kind.startswith("hub"):
    import datasets

    data = datasets.Dataset.from_dict({"x": list(map(float, range(24)))}).to_iterable_dataset(3)
    data = data.shuffle(seed=0, buffer_size=5) if "shuffled" in kind else data
    data = data.map(lambda row: {"x": read(row["x"])})
else:
    data = Numbers()
if "stateful" in kind:
    from torchdata.stateful_dataloader import StatefulDataLoader

    workers = 2 * ("workers" in kind)
    loader = StatefulDataLoader(data, 3, shuffle="hub" not in kind, num_workers=workers)
else:
    loader = DataLoader(data, 3, shuffle="hub" not in kind)
if kind.startswith("accelerate"):
    from accelerate import Accelerator, DataLoaderConfiguration

    seedable = DataLoaderConfiguration(use_seedable_sampler="seedable" in kind)
    accelerator = Accelerator(cpu=True, dataloader_config=seedable)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)

named = {"data": data if kind.startswith("hub") and "stateful" not in kind else loader}
objects = named if os.environ.get("NAMED") else {}
run = Resumable(model=model, optimizer=optimizer, scheduler=scheduler, **objects)
seen = run.state.setdefault("seen", [])
for epoch in run.epochs(3):
    for batch in run.batches(loader):
        model(batch["x"].float()[:, None]).square().mean().backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        seen += batch["x"].tolist()
    if os.environ.get("NOTICE_AFTER_EPOCH") == str(epoch):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
torch.save({"weights": model.state_dict(), "seen": seen}, "result.pt")
