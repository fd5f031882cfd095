"""How long a 1 GB checkpoint holds up the training loop, and how much memory it takes."""

import itertools
import shutil
import time
import warnings
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import nn
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

from benchmarks.measuring import Figures, in_turn, peak_bytes, timed
from spotwake_trainer.protocol import checkpoint_name
from spotwake_trainer.resumable import Resumable


def stall(folder: Path) -> Figures:
    warnings.filterwarnings("ignore", module="torch.distributed")
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(80)))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(1, 1024)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    moments = (tensor for state in optimizer.state.values() for tensor in state.values())
    tensors = [*model.state_dict().values(), *moments]
    size = sum(tensor.nbytes for tensor in tensors)

    process = psutil.Process()
    held = process.memory_info().rss
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    run = Resumable(folder=folder / "ours", save_every_seconds=0, model=model, optimizer=optimizer)
    batches = run.batches(itertools.count())

    def helper() -> float:
        seconds = timed(lambda: next(batches))
        while list((folder / "ours").glob("*")) != [folder / "ours" / checkpoint_name(run.step)]:
            time.sleep(0.05)
        time.sleep(0.5)  # the writer is still freeing the older file
        return seconds

    in_turn({"helper": helper}, rounds=2)
    extra_copies = (peak_bytes(process.pid) - held) / size

    buffers = [tensor.clone() for tensor in tensors]
    stager = DefaultStager(StagingOptions(False, False, False, False))

    def copy() -> None:
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer.copy_(tensor)

    def async_save() -> float:
        started = time.perf_counter()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        saving: Any = dcp.async_save(  # type: ignore[attr-defined]
            state, checkpoint_id=folder / "dcp", async_stager=stager, no_dist=True
        )
        seconds = time.perf_counter() - started
        saving.result()
        shutil.rmtree(folder / "dcp")
        return seconds

    seconds = in_turn({"helper": helper, "copy": lambda: timed(copy), "dcp": async_save}, rounds=9)
    return {
        "stall_vs_copy": seconds["helper"] / seconds["copy"],
        "stall_vs_dcp": seconds["helper"] / seconds["dcp"],
        "stall_seconds": seconds["helper"],
        "helper_extra_copies": extra_copies,
    }
