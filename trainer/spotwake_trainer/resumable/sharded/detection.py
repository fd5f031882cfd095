"""These functions tell what is sharded without importing DTensor, which takes a second."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch

Key = tuple[object, ...]
"""A Key is the path to a value through nested dicts and lists."""


def is_dtensor(value: object) -> bool:
    return type(value).__name__ == "DTensor"


def weights_of(each: object) -> list[Any]:
    """Return a module's or an optimizer's weights, in the order that an optimizer gives them."""
    if isinstance(each, torch.optim.Optimizer):
        return [weight for group in each.param_groups for weight in group["params"]]
    return list(each.parameters()) if isinstance(each, torch.nn.Module) else []


def is_sharded(each: object) -> bool:
    return any(map(is_dtensor, weights_of(each)))


def wraps_a_sharded_one(each: object) -> bool:
    """Return whether the object has a sharded module or optimizer among its attributes.

    Its state is not asked for, since that can run a collective or take an optimizer step.
    """
    return any(map(is_sharded, getattr(each, "__dict__", {}).values()))


def flattened_by(each: object) -> str | None:
    """Name the library that has sharded this object into slices of flat buffers, if any has.

    Such slices do not say where in a tensor they belong.
    """
    # DeepSpeed's engine and Accelerate's wrapper both have the real optimizer in `optimizer`.
    kinds = (type(each).__name__, type(getattr(each, "optimizer", None)).__name__)
    if any(kind.startswith("DeepSpeedZeroOptimizer") for kind in kinds):
        return "DeepSpeed"
    for module in each.modules() if isinstance(each, torch.nn.Module) else []:
        is_wrapped = type(module).__name__ == "FullyShardedDataParallel"
        if is_wrapped and vars(module)["sharding_strategy"].name != "NO_SHARD":
            return "FullyShardedDataParallel"
    return None


def with_leaves_replaced(value: Any, replace: Callable[[Key, Any], Any], key: Key = ()) -> Any:
    if isinstance(value, dict):
        replaced = copy.copy(value)  # with the version numbers that a module attaches
        for name, inner in value.items():
            replaced[name] = with_leaves_replaced(inner, replace, (*key, name))
        return replaced
    if type(value) in (list, tuple) and not (has_only_numbers(value) or is_a_shard(value)):
        return type(value)(with_leaves_replaced(v, replace, (*key, i)) for i, v in enumerate(value))
    return replace(key, value)


def has_only_numbers(values: Iterable[object]) -> bool:
    """Return whether a list is handled as one value, since a sampler's order can have millions."""
    return {int, float}.issuperset(map(type, values))


def leaves(value: Any, wanted: Callable[[Any], bool]) -> dict[Key, Any]:
    found: dict[Key, Any] = {}
    with_leaves_replaced(value, found.__setitem__)
    return {key: leaf for key, leaf in found.items() if wanted(leaf)}


SHARD = "spotwake: a shard"
"""In a stored state, `(SHARD, fields)` stands where a DTensor was."""


def is_a_shard(value: object) -> bool:
    return type(value) is tuple and len(value) == 2 and type(value[0]) is str and value[0] == SHARD
