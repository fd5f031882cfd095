"""This module takes one rank's part out of a sharded state."""

from collections import defaultdict
from typing import Any

import torch

from spotwake_trainer.resumable.sharded.detection import (
    SHARD,
    Key,
    is_dtensor,
    with_leaves_replaced,
)


def own_part(states: dict[str, Any], rank_count: int) -> Any:
    """Return the states with this rank's shard in place of each DTensor.

    Under HSDP several ranks have the same shard, and only one of them stores it. Each works out
    which by the same rule, so they need not communicate.
    """
    taken: dict[int, int] = defaultdict(int)

    def shard_of(key: Key, tensor: Any) -> Any:
        if not is_dtensor(tensor):
            return tensor
        require_saveable(".".join(map(str, key)), tensor, rank_count)
        replica, replicas = _place_among_replicas(tensor)
        writer = min(range(replicas), key=taken.__getitem__)
        taken[writer] += tensor.numel()
        (chunk,) = tensor.__create_chunk_list__()
        fields = {
            "shape": list(tensor.shape),
            "dtype": tensor.dtype,
            "split_along": [getattr(each, "dim", None) for each in tensor.placements],
            "offsets": list(chunk.offsets),
            "data": tensor.to_local() if writer == replica else None,
        }
        return SHARD, fields

    with torch.no_grad():
        return with_leaves_replaced(states, shard_of)


def require_saveable(name: str, tensor: Any, rank_count: int) -> None:
    with torch.no_grad():
        kind = type(tensor.to_local())
    if tensor.device_mesh.size() != rank_count:
        why = "is sharded over only some of the ranks, as in pipeline parallelism"
    elif any(each.is_partial() for each in tensor.placements):
        why = "is still to be summed over the ranks"
    elif kind not in (torch.Tensor, torch.nn.Parameter):
        why = f"has shards of the type {kind.__name__}"
    else:
        return
    raise TypeError(
        f"{name} {why}, which Resumable cannot save. Have the script save it with "
        "torch.distributed.checkpoint, in a folder that `outputs` names."
    )


def _place_among_replicas(tensor: Any) -> tuple[int, int]:
    own, count, mesh = 0, 1, tensor.device_mesh
    for placement, at, size in zip(
        tensor.placements, mesh.get_coordinate(), mesh.shape, strict=True
    ):
        if placement.is_replicate():
            own, count = own * size + at, count * size
    return own, count
