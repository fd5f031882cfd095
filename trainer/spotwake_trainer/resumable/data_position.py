"""Making a loader give the same batches again, so that an epoch can resume in its middle."""

import os
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

from torch.utils.data import DataLoader


def length_of(loader: object) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader over a dataset of unknown length
        return None


def make_replayable(loader: DataLoader[Any], epoch: int) -> None:
    if loader.persistent_workers:
        # Kept workers draw no new seed, so a resumed epoch would get other random numbers.
        # DataLoader refuses a plain assignment once it is built.
        vars(loader)["persistent_workers"] = False
    for sampler in (loader.sampler, loader.batch_sampler):
        if set_epoch := getattr(sampler, "set_epoch", None):
            set_epoch(epoch)
    if getattr(loader.worker_init_fn, "func", None) is not _start_loader_worker:
        loader.worker_init_fn = partial(_start_loader_worker, loader.worker_init_fn)


def _start_loader_worker(users_own: Callable[[int], None] | None, worker: int) -> None:
    # torchrun signals a rank's whole group, and PyTorch aborts if a loader's worker dies of it.
    os.setpgid(0, 0)
    if users_own:
        users_own(worker)
