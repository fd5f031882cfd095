"""This module looks up the holders that a walk has found, by object and by address.

A holder wraps an object that training can change.
"""

import torch

from spotwake_trainer.resumable.state.holders.base import Address, Holder
from spotwake_trainer.resumable.state.holders.structure import Structure


class Addresses:
    """Addresses has each reachable object under an address that is the same in every attempt."""

    def __init__(self) -> None:
        self.top = Holder(None)
        self.watched: list[Holder] = []
        self.structure = Structure()
        self.weights: list[Holder] = []
        self.by_id: dict[int, Holder] = {}
        self.by_storage: dict[int, Holder] = {}

    def find(self, value: object) -> Holder | None:
        """Return the holder of an object that every attempt makes before it trains."""
        found = self.by_id.get(id(value))
        return found if found and not found.sample_of else None

    def base_of(self, view: torch.Tensor) -> Holder | None:
        """Return the holder of a tensor whose memory the given one shares."""
        found = self.by_storage.get(storage := view.untyped_storage().data_ptr())
        if not (found and storage and found.value.untyped_storage().data_ptr() == storage):
            return None
        base = found.value
        start = view.storage_offset() - base.storage_offset()
        last = start + sum(
            (n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True)
        )
        is_inside = base.is_contiguous() and start >= 0 and last < base.numel()
        is_equal = (start, view.shape, view.stride()) == (0, base.shape, base.stride())
        return found if view.dtype == base.dtype and (is_inside or is_equal) else None

    def find_at(self, address: Address) -> Holder | None:
        holder: Holder | None = self.top
        for label in address:
            holder = holder and holder.children.get(label)
        return holder

    def at(self, address: Address) -> Holder:
        if not (holder := self.find_at(address)):
            raise LookupError(f"this attempt has no {''.join(address)}")
        return holder
