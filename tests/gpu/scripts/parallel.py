"""Trains under torchrun, with the backend and the kind of parallelism that the arguments name."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from spotwake_trainer.resumable import Resumable

backend, kind = sys.argv[1:]
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group(backend)
torch.manual_seed(0)
data = TensorDataset(torch.randn(1280, 512), torch.randint(10, (1280,)))
loader = DataLoader(data, 32, sampler=DistributedSampler(data))
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 10)).cuda()
if kind == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
else:
    options = {"offload_policy": CPUOffloadPolicy()} if kind == "offload" else {}
    for module in (model[0], model[3], model):
        fully_shard(module, mp_policy=MixedPrecisionPolicy(torch.bfloat16), **options)
optimizer = torch.optim.AdamW(model.parameters())
torch.manual_seed(dist.get_rank())

run = Resumable(model=model, optimizer=optimizer)
for _ in run.epochs(3):
    for inputs, labels in run.batches(loader):
        loss = nn.functional.cross_entropy(model(inputs.cuda()), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.report(loss)

whole = StateDictOptions(full_state_dict=True, cpu_offload=True)
weights = get_model_state_dict(model, options=whole)
if dist.get_rank() == 0:
    torch.save(weights, "result.pt")
dist.barrier()
dist.destroy_process_group()
