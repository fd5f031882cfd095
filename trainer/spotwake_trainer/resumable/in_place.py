"""This module restores values into the tensors that a script already has.

A captured CUDA graph reads and writes the memory that it was captured with, and a script may hold
on to a tensor such as its learning rate. Neither would see a new tensor in its place.
"""

from collections.abc import Iterator
from typing import Any

import torch

from spotwake_trainer.resumable.state.holders.arrays import is_dense


def load_optimizer(optimizer: torch.optim.Optimizer, state: Any) -> None:
    """Load an optimizer's state, and keep the tensors that `load_state_dict` would replace."""
    before = {place: dict(values) for place, values in _dicts_of(optimizer)}
    optimizer.load_state_dict(state)
    filled = set[int]()
    for place, values in _dicts_of(optimizer):
        for key, present in before.get(place, {}).items():
            loaded: Any = values.get(key)
            if _fits(present, loaded):
                # Two values may have begun as one tensor, and differ by now.
                if present.data_ptr() not in filled or present.equal(loaded.to(present.device)):
                    values[key] = present
                    present.detach().copy_(loaded)
                filled.add(present.data_ptr())


def set_gradient(weight: torch.Tensor, saved: torch.Tensor | None) -> None:
    if _fits(weight.grad, saved):
        weight.grad.detach().copy_(saved)  # type: ignore[union-attr, arg-type]
    else:
        weight.grad = saved if saved is None else saved.to(weight.device, copy=True)


def _dicts_of(optimizer: torch.optim.Optimizer) -> Iterator[tuple[object, dict[str, Any]]]:
    yield from enumerate(optimizer.param_groups)
    for weight, values in optimizer.state.items():
        if isinstance(values, dict):
            yield ("weight", id(weight)), values


def _fits(present: Any, saved: Any) -> bool:
    if not (is_dense(present) and is_dense(saved)) or 0 in present.stride():  # as after `expand`
        return False
    return (present.shape, present.dtype) == (saved.shape, saved.dtype)
