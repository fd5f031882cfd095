"""The state of every random generator that a training loop draws from."""

import random
import sys
from importlib import import_module
from typing import Any

import torch


def random_state(loader: object = None) -> dict[str, Any]:
    numpy = sys.modules.get("numpy")
    return {
        "python": random.getstate(),
        "numpy": numpy.random.get_state() if numpy else None,
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
        "loader": [generator.get_state() for generator in _generators(loader)],
    }


def set_random_state(state: dict[str, Any], loader: object = None) -> None:
    random.setstate(state["python"])
    if state["numpy"] is not None:
        import_module("numpy").random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
    for generator, saved in zip(_generators(loader), state["loader"], strict=False):
        generator.set_state(saved)


def _generators(loader: object) -> list[torch.Generator]:
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    owners = (loader, getattr(loader, "sampler", None), sampler)
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]
