"""This module saves and restores every random generator that a training loop draws from."""

import os
import random
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch

from spotwake_trainer import seeds
from spotwake_trainer.resumable.nodes import place_among_nodes
from spotwake_trainer.resumable.progress import warn

RandomState = dict[str, Any]

_at_the_start: RandomState = {}


def random_state(loaders: Sequence[object] = ()) -> RandomState:
    numpy = None
    if "numpy" in sys.modules:
        kind, keys, *rest = sys.modules["numpy"].random.get_state()
        # The default `torch.load` accepts a tensor, and refuses an array.
        numpy = (kind, torch.from_numpy(keys.astype("int64")), *rest)
    return {
        "python": random.getstate(),
        "numpy": numpy,
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
        "seeds": seeds.counts(),
        "loader": [generator.get_state() for generator in _generators(loaders)],
    }


def set_random_state(state: RandomState, loaders: Sequence[object] = ()) -> None:
    random.setstate(state["python"])
    seeds.set_counts(state.get("seeds", {}))
    if state["numpy"] is not None:
        kind, keys, *rest = state["numpy"]
        import_module("numpy").random.set_state((kind, keys.tolist(), *rest))
    torch.set_rng_state(state["torch"].clone())
    if state["cuda"] and torch.cuda.is_available():
        # Until CUDA has started, it queues both states and seeds, and would apply the seed of an
        # earlier `manual_seed` last.
        torch.cuda.init()  # type: ignore[no-untyped-call]
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    for generator, saved in zip(_generators(loaders), state["loader"], strict=False):
        generator.set_state(saved.clone())


def has_moved_since(state: RandomState) -> bool:
    """Return whether anything has drawn from the CPU's global generators since this state."""
    now = random_state()
    if state["numpy"] and (
        now["numpy"][2] != state["numpy"][2] or not now["numpy"][1].equal(state["numpy"][1])
    ):
        return True
    return bool(now["python"] != state["python"] or not now["torch"].equal(state["torch"]))


def for_a_new_rank(own: RandomState, first_ranks: RandomState, saved: RandomState) -> RandomState:
    """Return the generators' state for a rank that did not exist when the checkpoint was saved.

    A generator that the script seeds alike on all ranks gets the saved state, since it must stay in
    step with the other ranks'. Any other keeps its own state.
    """
    is_shared = {
        "python": own["python"] == first_ranks["python"],
        "numpy": own["numpy"] and own["numpy"][1].equal(first_ranks["numpy"][1]),
        "torch": own["torch"].equal(first_ranks["torch"]),
    }
    return {name: (saved if is_shared.get(name) else own)[name] for name in own}


def at_the_start() -> RandomState:
    return _at_the_start


def start_with(earlier: Sequence[RandomState]) -> None:
    """Restore this rank's generators from `earlier`, each rank's state at the first startup.

    For a script that sets its seeds, this changes nothing.
    """
    # Lightning's own launcher sets no RANK, and for a node's first process no LOCAL_RANK.
    node, nodes = place_among_nodes()
    counted = node * (len(earlier) // nodes) + int(os.environ.get("LOCAL_RANK", 0))
    rank = int(os.environ.get("RANK", counted))
    if rank < len(earlier) and earlier[rank]:
        if _drew_other_numbers(earlier[rank]):
            warn(
                "The script draws random numbers without a seed before its imports have ended, so "
                "they differ from the first attempt's. Set a seed, or move the imports to the top"
            )
        set_random_state({**earlier[rank], "cuda": []})
    _at_the_start.update(random_state())


def _drew_other_numbers(earlier: RandomState) -> bool:
    now, untouched = random_state(), torch.Generator().manual_seed(torch.initial_seed()).get_state()
    if not (now["torch"].equal(earlier["torch"]) or now["torch"].equal(untouched)):
        return True
    # NumPy's position is at its end, or one short of it, until the first draw.
    both = now["numpy"] and earlier["numpy"]
    return bool(both and now["numpy"][2] < 623 and not now["numpy"][1].equal(earlier["numpy"][1]))


def _generators(loaders: Sequence[object]) -> list[torch.Generator]:
    owners: list[object] = []
    for loader in loaders:
        owners += [loader, getattr(loader, "sampler", None)]
        batcher = getattr(loader, "batch_sampler", None)
        while batcher is not None:  # Accelerate wraps one in another
            owners.append(getattr(batcher, "sampler", None))
            batcher = getattr(batcher, "batch_sampler", None)
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]
