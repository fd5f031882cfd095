"""This module records which GPU a saved tensor was on, in a form that any rank can restore."""

import os

import torch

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
