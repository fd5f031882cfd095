"""This module records which GPU a saved tensor was on, in a form that any rank can restore."""

import os
from typing import Any

import torch

from spotwake_trainer.resumable.sharded.detection import Key, leaves, with_leaves_replaced
from spotwake_trainer.resumable.state.holders.arrays import is_dense

Gpu = bool | str
"""A Gpu is False for none, True for the current one, or else `_LOCAL` or an index as text."""

_LOCAL = "LOCAL_RANK"


def gpu_of(tensor: torch.Tensor) -> Gpu:
    """Return a tensor's GPU. Many scripts use `cuda:{rank}` without making it the current one."""
    if not tensor.is_cuda:
        return False
    index = tensor.device.index
    if str(index) == os.environ.get(_LOCAL):
        return _LOCAL
    return index == torch.cuda.current_device() or str(index)


def device_for(gpu: Gpu) -> str:
    if not (gpu and torch.cuda.is_available()):
        return "cpu"
    index = os.environ.get(_LOCAL, "") if gpu == _LOCAL else str(gpu)
    return f"cuda:{index}" if index.isdigit() and int(index) < torch.cuda.device_count() else "cuda"


def gpus_in(owner: object, state: Any) -> dict[Key, Gpu]:
    """Return the GPU of each tensor in an object's state that its `load_state_dict` may keep.

    A module copies what it loads, and an optimizer moves its moments to their weights.
    """
    if isinstance(owner, torch.nn.Module) or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return {}
    if isinstance(owner, torch.optim.Optimizer):
        state = {name: each for name, each in state.items() if name != "state"}
    return {key: gpu_of(each) for key, each in leaves(state, is_dense).items() if each.is_cuda}


def moved_back(state: Any, gpus: dict[Key, Gpu]) -> Any:
    """Return a loaded state with its tensors where they were, as a plain `torch.load` does."""

    def move(key: Key, value: Any) -> Any:
        return value.to(device_for(gpus[key])) if key in gpus else value

    return with_leaves_replaced(state, move) if gpus else state
