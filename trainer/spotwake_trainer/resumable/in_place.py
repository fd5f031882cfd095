"""This module restores values into the tensors that a script already has.

A captured CUDA graph reads and writes the memory that it was captured with, and a script may hold
on to a tensor such as its learning rate. Neither would see a new tensor in its place. A tensor that
training had replaced is left as it is, since the script may still need its first value.
"""

import weakref
from collections.abc import Collection, Iterator
from typing import Any

import torch

from spotwake_trainer.resumable.sharded.detection import Key, weights_of
from spotwake_trainer.resumable.state.holders.arrays import is_dense


class FirstTensors:
    """FirstTensors knows the tensors that an optimizer had before anything was loaded into it."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        self._first = {key: weakref.ref(each) for key, _, each in _tensors_of(optimizer)}

    def replaced(self) -> list[Key]:
        """Return the places that no longer have their first tensor."""
        if not self._first:
            return []
        now = {key: each for key, _, each in _tensors_of(self._optimizer)}
        return [key for key, first in self._first.items() if now.get(key, key) is not first()]


def load_optimizer(optimizer: torch.optim.Optimizer, state: Any, replaced: Collection[Key]) -> None:
    """Load an optimizer's state into the tensors that it has, except at the `replaced` places."""
    before = {key: each for key, _, each in _tensors_of(optimizer)}
    for key in replaced:
        before.pop(key, None)
    optimizer.load_state_dict(state)
    for key, owner, loaded in _tensors_of(optimizer):
        if key in before and fill(before[key], loaded):
            owner[key[-1]] = before[key]


def set_gradient(weight: torch.Tensor, saved: torch.Tensor | None) -> None:
    if not fill(weight.grad, saved):
        weight.grad = saved if saved is None else saved.to(weight.device, copy=True)


def fill(present: Any, saved: Any) -> bool:
    """Copy a saved tensor's numbers into the present one, and return whether that was possible."""
    if not (is_dense(present) and is_dense(saved)) or 0 in present.stride():  # as after `expand`
        return False
    if fits := (present.shape, present.dtype) == (saved.shape, saved.dtype):
        present.detach().copy_(saved.detach())
    return fits


def _tensors_of(optimizer: torch.optim.Optimizer) -> Iterator[tuple[Key, Any, torch.Tensor]]:
    """Yield each tensor of an optimizer's settings and state, after its place and its dict."""
    states = [optimizer.state.get(weight) for weight in weights_of(optimizer)]
    parts: dict[str, list[Any]] = {"param_groups": optimizer.param_groups, "state": states}
    for part, owners in parts.items():
        for number, owner in enumerate(owners):
            for name, value in list(owner.items()) if isinstance(owner, dict) else []:
                if torch.is_tensor(value):
                    yield (part, number, name), owner, value
