"""These functions tell which data loaders can seek, which read ahead, and what they are made of."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.utils.data import DataLoader, IterableDataset


def length_of(loader: object) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader over a dataset of unknown length
        return None


def without_progress_bar(loader: object) -> Any:
    return getattr(loader, "iterable", loader)


def is_accelerates(loader: object) -> bool:
    """Return whether the loader is a wrapper of Accelerate's.

    Such a loader reads one batch ahead, and counts its epochs in `iteration`.
    """
    return "base_dataloader" in getattr(loader, "__dict__", ())


def base_of(loader: Any) -> Any:
    return loader.base_dataloader if is_accelerates(loader) else loader


def has_state(each: Any) -> bool:
    each = base_of(each)  # Accelerate's has the methods even where they cannot work
    return hasattr(each, "state_dict") and hasattr(each, "load_state_dict")


def stateful_parts(loader: Any) -> list[Any]:
    """Return the data set or sampler that keeps the position for a loader without a state."""
    if has_state(loader) or not isinstance(loader := base_of(loader), DataLoader):
        return []
    if isinstance(loader.dataset, IterableDataset):
        return [loader.dataset] if has_state(loader.dataset) else []
    return [each for each in (loader.batch_sampler, loader.sampler) if has_state(each)][:1]


def seeker_of(loader: Any) -> Any:
    """Return the object whose state is the loader's position, or None if it must be reread."""
    if has_state(loader):
        return loader
    # Worker processes have their own copies of the data set, and a sampler runs ahead of them.
    parts = [] if getattr(loader, "num_workers", 0) else stateful_parts(loader)
    return parts[0] if parts else None


def may_draw_for_later_batches(loaders: Sequence[Any]) -> bool:
    """Return whether a fetch may draw random numbers that decide which batches come later.

    A stream can shuffle as it goes, and the shorter of two loaders is begun again in mid-epoch.
    """
    first = base_of(loaders[0])
    if isinstance(first, DataLoader):
        is_a_stream = isinstance(first.dataset, IterableDataset) and not first.num_workers
    else:
        is_a_stream = not isinstance(first, Sequence)
    return is_a_stream or len(loaders) > 1


def is_a_hub_stream(each: object) -> bool:
    datasets = sys.modules.get("datasets")
    return isinstance(each, getattr(datasets, "IterableDataset", ()))


def loses_a_buffer(seeker: Any) -> bool:
    """Return whether this is a shuffled Hugging Face stream, whose state omits its buffer."""
    stream = getattr(seeker, "dataset", seeker)
    stage = stream._ex_iterable if is_a_hub_stream(stream) else None
    while stage is not None and "BufferShuffled" not in type(stage).__name__:
        stage = getattr(stage, "ex_iterable", None)
    return stage is not None


def forget_the_starting_point(seeker: Any) -> None:
    """Clear the state that was loaded into a Hugging Face stream.

    The stream would otherwise begin every later epoch there too, and skip the samples before it.
    """
    if is_a_hub_stream(stream := getattr(seeker, "dataset", seeker)):
        stream._starting_state_dict = None


@contextmanager
def drawing_no_seed(loaders: Iterable[Any]) -> Iterator[None]:
    """Keep a new iterator from drawing its workers' seed from the loader's usual generator.

    Each new iterator draws such a seed, by default from the global generator.
    """
    with ExitStack() as patches:
        for base in map(base_of, loaders):
            if isinstance(base, DataLoader):
                patches.enter_context(mock.patch.object(base, "generator", torch.Generator()))
        yield


def read_ahead_now(loader: Any) -> None:
    """Have Accelerate's loader read its first batch now, and not when it is first asked for one."""
    base = base_of(loader)
    batches = iter(base)
    ahead = list(itertools.islice(batches, 1))

    def go_on() -> Iterator[Any]:
        del base.__iter__
        return itertools.chain(ahead, batches)

    base.__iter__ = go_on


def make_replayable(loader: Any, epoch: int) -> None:
    if not isinstance(loader := base_of(loader), DataLoader):
        return
    renew_workers(loader, also_of_a_stream=True)
    for sampler in (loader.sampler, loader.batch_sampler):
        if set_epoch := getattr(sampler, "set_epoch", None):
            set_epoch(epoch)


def renew_workers(loader: Any, *, also_of_a_stream: bool = False) -> None:
    """Have each pass start new workers, since no save has the generators of persistent ones.

    A stream keeps its workers unless `also_of_a_stream` is set, since it may count epochs in them.
    """
    is_persistent = isinstance(loader := base_of(loader), DataLoader) and loader.persistent_workers
    if is_persistent and (also_of_a_stream or not isinstance(loader.dataset, IterableDataset)):
        vars(loader)["persistent_workers"] = False  # DataLoader refuses a plain assignment


def isolate_workers(loader: Any) -> None:
    """Have each of the loader's workers start a process group of its own.

    torchrun signals a rank's whole group, and PyTorch aborts if a loader's worker dies of that.
    """
    has_workers = isinstance(loader := base_of(loader), DataLoader) and loader.num_workers
    if has_workers and getattr(loader.worker_init_fn, "func", None) is not _start_worker:
        loader.worker_init_fn = partial(_start_worker, loader.worker_init_fn)


def _start_worker(users_own: Callable[[int], None] | None, worker: int) -> None:
    os.setpgid(0, 0)
    if users_own:
        users_own(worker)
