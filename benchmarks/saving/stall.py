"""This benchmark measures how long a 1 GB save stalls training, and the memory that it takes.

The model is on a GPU if there is one.
"""

import itertools
import multiprocessing
import shutil
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from torch import nn
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

from benchmarks.measuring import Figures, in_turn, peak_bytes, timed
from spotwake_trainer.protocol import checkpoint_name
from spotwake_trainer.resumable import Resumable
from spotwake_trainer.resumable.state.watch import Watch
from support.waiting import until


def stall(folder: Path) -> Figures:
    """Measure in a new process, since the helper would watch all the benchmarks as its script."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, folder).result()


def _measure(folder: Path) -> Figures:
    torch.set_num_threads(1)  # as in a pod on this machine, which leaves a core for the write
    warnings.filterwarnings("ignore", module="torch.distributed")
    device = "cuda" if (on_a_gpu := torch.cuda.is_available()) else "cpu"
    synchronize = torch.get_device_module(device).synchronize
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(80))).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(1, 1024, device=device)).sum().backward()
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

    # A loop saves what changes in the functions around it, which here would be the other copies.
    apart = ThreadPoolExecutor(1)
    first_stall = timed(lambda: apart.submit(next, batches).result())
    saver = run._saves._saver
    saver.wait()

    def train() -> None:
        with torch.no_grad():
            model[:8](torch.ones(64, 1024, device=device))
        synchronize()

    alone, lost = median(timed(train) for _ in range(200)), defaultdict[str, list[float]](list)

    def lost_beside(is_busy: Callable[[], bool]) -> float:
        """Train until the write has ended, and return the seconds by which it slowed the steps."""
        started, steps = time.perf_counter(), 0
        while is_busy():
            assert time.perf_counter() - started < 120, "the write has hung"
            train()
            steps += 1
        return time.perf_counter() - started - steps * alone

    def helper() -> float:
        # While the writer is busy, a batch would save nothing.
        until(lambda: not saver.is_busy)
        seconds = timed(lambda: next(batches))
        torch.autograd.backward(torch.ones((), requires_grad=True))  # the save's probe
        lost["helper"].append(lost_beside(lambda: saver.is_busy))
        assert (folder / "ours" / checkpoint_name(run.step)).exists()
        return seconds

    in_turn({"helper": helper}, rounds=2)
    extra_copies = (peak_bytes(process.pid) - held) / size

    buffers = [torch.zeros_like(each, device="cpu", pin_memory=on_a_gpu) for each in tensors]
    # Staging in a thread would only put off the stall until the optimizer's next step.
    stager = DefaultStager(StagingOptions(on_a_gpu, on_a_gpu, False, on_a_gpu))

    def copy() -> None:
        for buffer, tensor in zip(buffers, tensors, strict=True):
            buffer.copy_(tensor, non_blocking=on_a_gpu)
        synchronize()

    def async_save() -> float:
        started = time.perf_counter()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        saving: Any = dcp.async_save(  # type: ignore[attr-defined]
            state, checkpoint_id=folder / "dcp", async_stager=stager, no_dist=True
        )
        seconds = time.perf_counter() - started
        lost["dcp"].append(lost_beside(lambda: not saving.done()))
        saving.result()
        shutil.rmtree(folder / "dcp")
        return seconds

    def look(rows: int) -> Callable[[], float]:
        """Return a measure of the look for changes, beside a data set of this many rows."""
        data = [{"tokens": [row, row], "label": row} for row in range(rows)], torch.ones(rows, 16)
        script = SimpleNamespace(model=model, data=data, total=0.0, loss=None, losses=[])
        saved = [model, optimizer]
        watch = apart.submit(Watch, {"script": script}, saved, with_structure=True).result()
        script.total, script.loss, script.losses = 1.5, torch.ones(()), [1.5] * 100
        return lambda: timed(watch.changes)

    # Each look follows a large copy, so that it finds the caches as cold as a save does.
    measures = {"helper": helper, "look": look(10_000), "copy": lambda: timed(copy)}
    seconds = in_turn({**measures, "look_100x": look(1_000_000), "dcp": async_save}, rounds=9)
    return {
        "stall_vs_copy": seconds["helper"] / seconds["copy"],
        "stall_vs_dcp": seconds["helper"] / seconds["dcp"],
        "look_vs_stall": seconds["look_100x"] / seconds["helper"],
        "look_100x": seconds["look_100x"] / seconds["look"],
        "stall_seconds": seconds["helper"],
        "first_stall_seconds": first_stall,
        "slowdown_during_the_write_seconds": median(lost["helper"]),
        "slowdown_during_dcps_write_seconds": median(lost["dcp"]),
        "helper_extra_copies": extra_copies,
    }
