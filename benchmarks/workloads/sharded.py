"""This script makes one step of FSDP2 with the helper, on a model with a 100 MB checkpoint."""

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from spotwake_trainer.resumable import Resumable

distributed.init_process_group("gloo")
model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(8)))
fully_shard(model, mesh=init_device_mesh("cpu", (distributed.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters())
for _ in Resumable(model=model, optimizer=optimizer).steps(1):
    model(torch.randn(2, 1024)).sum().backward()
    optimizer.step()
distributed.destroy_process_group()
