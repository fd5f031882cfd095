"""This module loads a state from all ranks' parts. PyTorch's planner picks this rank's pieces."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import prod
from typing import Any

import torch
from torch.distributed import tensor as dtensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)

from spotwake_trainer.resumable.sharded.detection import (
    SHARD,
    Key,
    is_a_shard,
    is_dtensor,
    leaves,
    weights_of,
    with_leaves_replaced,
)

Fields = dict[str, Any]


def assembled(name: str, owner: Any, parts: Sequence[Any], rank: int, a_weight: Any) -> Any:
    """Return a state for `owner` to load, sharded as it is now, from each rank's stored state.

    A tensor that `owner` does not have yet gets the device or the mesh of `a_weight`.
    """
    own, shards = parts[rank % len(parts)], [leaves(part, is_a_shard) for part in parts]
    if not any(shards):
        return deepcopy(own)
    allocate = _allocator_for(owner, a_weight)

    def load(key: Key, value: Any) -> Any:
        if not is_a_shard(value):
            return deepcopy(value)
        target = allocate(key, value[1])
        stored = [each[key][1] for each in shards if key in each]
        _fill(".".join(map(str, (name, *key))), target, stored)
        return target

    with torch.no_grad():
        return with_leaves_replaced(own, load)


def as_one_part(owner: Any, state: Any) -> Any:
    """Return an unsharded state with a single shard for each tensor that `owner` now shards."""
    is_optimizer = isinstance(owner, torch.optim.Optimizer)
    now = _weights_by_key(owner) if is_optimizer else leaves(owner.state_dict(), is_dtensor)

    def whole(key: Key, value: Any) -> Any:
        like = now.get(key[:2] if is_optimizer else key)
        if not (is_dtensor(like) and torch.is_tensor(value) and value.ndim):
            return value
        data = value.to_local() if isinstance(value, dtensor.DTensor) else value
        fields = {"shape": list(data.shape), "dtype": data.dtype, "split_along": []}
        return SHARD, {**fields, "offsets": [0] * data.ndim, "data": data}

    return with_leaves_replaced(state, whole)


def _weights_by_key(optimizer: torch.optim.Optimizer) -> dict[Key, Any]:
    """Return the optimizer's weights by the keys of their state.

    An optimizer has no state before its first step, so the weights show how it is to be sharded.
    """
    return {("state", number): each for number, each in enumerate(weights_of(optimizer))}


def _allocator_for(owner: Any, a_weight: Any) -> Callable[[Key, Fields], torch.Tensor]:
    if isinstance(owner, torch.optim.Optimizer):
        weights = _weights_by_key(owner)
        return lambda key, fields: _empty(fields, weights.get(key[:2], a_weight))
    present = leaves(owner.state_dict(), torch.is_tensor)
    # A module is filled in place, since a GPU may have no room for a second copy. Other objects,
    # such as an average of the weights, may still be sharing the model's tensors.
    in_place = present if isinstance(owner, torch.nn.Module) else {}
    return lambda key, fields: (
        in_place[key] if key in in_place else _empty(fields, present.get(key, a_weight))
    )


def _empty(fields: Fields, weight: Any) -> torch.Tensor:
    shape, dtype = fields["shape"], fields["dtype"]
    if not is_dtensor(weight):
        return torch.empty(shape, dtype=dtype, device=getattr(weight, "device", None))
    if list(weight.shape) == shape:
        return torch.empty_like(weight, dtype=dtype)
    mesh = weight.device_mesh
    along = ([None] * mesh.ndim + fields["split_along"])[-mesh.ndim :]
    placements = [dtensor.Replicate() if dim is None else dtensor.Shard(dim) for dim in along]
    return dtensor.empty(shape, dtype=dtype, device_mesh=mesh, placements=placements)


def _fill(name: str, target: torch.Tensor, stored: Sequence[Fields]) -> None:
    # An empty shard can have the offsets of its neighbour.
    chunks = {
        torch.Size(each["offsets"]): each["data"]
        for each in stored
        if each["data"] is not None and each["data"].numel()
    }
    if sum(chunk.numel() for chunk in chunks.values()) != prod(shape := stored[0]["shape"]):
        raise ValueError(f"The stored shards of {name} are not all of it. Move them to start anew.")
    described = TensorStorageMetadata(
        TensorProperties(stored[0]["dtype"]),
        torch.Size(shape),
        [ChunkStorageMetadata(offsets, chunk.shape) for offsets, chunk in chunks.items()],
    )
    planner = DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
    planner.set_up_planner({name: target}, Metadata({name: described}), False)
    for item in planner.create_local_plan().items:
        assert item.storage_index.offset is not None
        window = tuple(
            slice(start, start + length)
            for start, length in zip(item.storage_offsets, item.lengths, strict=True)
        )
        planner.resolve_tensor(item).copy_(chunks[item.storage_index.offset][window])
