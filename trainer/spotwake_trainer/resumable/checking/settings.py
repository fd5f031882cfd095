"""A run that starts from another's save keeps its own settings, such as its learning rate.

An optimizer's or a scheduler's state mixes settings with progress. A number that the two runs began
with differently is a setting. If training has since scaled it, as a schedule does, the new run's is
scaled alike.
"""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from spotwake_trainer.resumable.sharded.detection import leaves
from spotwake_trainer.resumable.state.holders.arrays import is_dense
from spotwake_trainer.resumable.state.ownership import READERS, attributes_of, has_a_state_dict

Settings = dict[str, Any]

_DEEPEST, _LONGEST = 3, 1000


def of(objects: Mapping[str, object], *, with_tensors: bool = True) -> Settings:
    """Return the objects' numeric settings by name. Call this before loading any state."""
    found = {name: owner[key] for name, owner, key in _places(objects)}
    return {k: _plain(v) for k, v in found.items() if with_tensors or not leaves(v, is_dense)}


def take_the_new(objects: Mapping[str, object], old: Settings, new: Settings) -> None:
    """Give objects that have just loaded another run's state the settings of this run."""
    present = of(objects)  # read ahead, since several groups can share one tensor
    for name, owner, key in _places(objects):
        if name not in old or name not in new:
            continue
        loaded, rate = present[name], name.removesuffix("lr") + "initial_lr"
        # A warm-up begins at 0 in both runs, and only `initial_lr` shows their rates.
        if key == "lr" and old.get(rate) and rate in new:
            value = loaded if old[rate] == new[rate] else loaded * new[rate] / old[rate]
        else:
            value = _merged(old[name], loaded, new[name])
        if value == loaded:
            continue
        if isinstance(owner[key], torch.Tensor):
            owner[key].detach().fill_(value)
        else:
            owner[key] = type(owner[key])(value) if isinstance(value, dict | list) else value


def _merged(old: Any, loaded: Any, new: Any) -> Any:
    if new in (old, loaded):
        return loaded
    if loaded == old:
        return new
    if all(type(each) is list and len(each) == len(loaded) for each in (loaded, old, new)):
        return list(map(_merged, old, loaded, new))
    is_scaled = old and type(loaded) is float and all(type(n) in (int, float) for n in (old, new))
    return loaded * new / old if is_scaled else loaded


def _places(objects: Mapping[str, object], depth: int = 0) -> Iterator[tuple[str, Any, str]]:
    """Yield each number's name, the dict that has it, and its key there."""
    for name, value in objects.items():
        if isinstance(value, (torch.nn.Module, *READERS)):
            continue
        is_an_optimizer = isinstance(value, torch.optim.Optimizer)
        owners = value.param_groups if is_an_optimizer else [attributes_of(value)]  # type: ignore[attr-defined]
        for number, owner in enumerate(owners):
            for key, inner in list(owner.items()):
                if _is_numbers(inner) or (key == "lr" and is_an_optimizer):
                    yield f"{name} {number} {key}", owner, key
                elif depth < _DEEPEST and not is_an_optimizer:
                    members = inner[:_LONGEST] if type(inner) is list else [inner]
                    wrapped = {
                        f"{name} {key} {place}": each
                        for place, each in enumerate(members)
                        if has_a_state_dict(type(each)) and not hasattr(each, "param_groups")
                    }
                    yield from _places(wrapped, depth + 1)


def _is_numbers(value: object) -> bool:
    if isinstance(value, dict) and type(value).__name__ == "Counter":  # a schedule's milestones
        return all(type(key) is int for key in value)
    if type(value) in (list, tuple):
        parts: Any = value
        return 0 < len(parts) <= _LONGEST and all(map(_is_a_number, parts))
    return _is_a_number(value)


def _is_a_number(value: Any) -> bool:
    is_a_rate = is_dense(value) and value.numel() == 1 and value.is_floating_point()
    return is_a_rate or isinstance(value, numbers.Real)


def _plain(value: Any) -> Any:
    """Return a copy that a plain `torch.load` accepts."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if hasattr(value, "item") else value
