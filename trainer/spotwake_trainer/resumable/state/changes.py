"""This module defines how a save holds the values that training has changed."""

import pickle
from dataclasses import dataclass
from typing import Any

import torch

from spotwake_trainer.resumable.state.holders.arrays import bytes_of
from spotwake_trainer.resumable.state.holders.base import Address

Changes = dict[str, Any]
"""Changes are made of tensors alone, so that a plain `torch.load` opens a file that has them."""

_LEAST_OUTDATED_BYTES = 1024**2
_MOST_NAMED = 5


@dataclass
class Change:
    """A Change describes one value that differs from the beginning."""

    address: Address
    key: Any
    name: str
    began: object
    number: int | None = None
    """This is the number of the value's pickle, if the value is stored."""
    tensors: range = range(0)
    """These are the places of the value's tensors in the save's list."""
    age: tuple[str, Any] | None = None
    """For a clock's reading, this has the clock and how long before the save it was read."""
    obstacle: str | None = None
    """This says why the value could not be stored, if the result may depend on it."""
    is_new: bool = False
    """This is true for a variable that the loop has created. No warning names it if unstored."""


def unstored_in(changes: Changes) -> str:
    """List the changed values that could not be stored, as text for an error message."""
    return listed([each for each in (opened(changes)[0] if changes else []) if each.obstacle])


def outdated_by(earlier: Changes, later: Changes) -> Changes:
    """Return `earlier` without the large values that `later` stores too."""
    found, switched, pickles = opened(earlier)
    newer = {(each.address, each.key) for each in opened(later)[0] if each.number is not None}
    tensors = list(earlier["tensors"])
    for change in found:
        size = sum(
            tensors[place].numel() * tensors[place].element_size() for place in change.tensors
        )
        if size >= _LEAST_OUTDATED_BYTES and (change.address, change.key) in newer:
            tensors[change.tensors.start : change.tensors.stop] = [None] * len(change.tensors)
            change.number, change.tensors = None, range(0)
    return closed(found, switched, pickles, tensors)


def copied(changes: Changes) -> Changes:
    """Return the changes with their tensors copied to the CPU, so training cannot alter them."""
    return {**changes, "tensors": [each.to("cpu", copy=True) for each in changes["tensors"]]}


def closed(
    found: list[Change],
    switched: list[tuple[Address, bool]],
    pickles: list[bytes],
    tensors: list[Any],
) -> Changes:
    index = pickle.dumps(([vars(each) for each in found], switched, pickles))
    return {"index": torch.frombuffer(bytearray(index), dtype=torch.uint8), "tensors": tensors}


def opened(changes: Changes) -> tuple[list[Change], list[tuple[Address, bool]], list[bytes]]:
    found, switched, pickles = pickle.loads(bytes_of(changes["index"]))
    return [Change(**each) for each in found], switched, pickles


def listed(changes: list[Change]) -> str:
    names = [f"`{each.name}`, which holds {each.obstacle}" for each in changes[:_MOST_NAMED]]
    more = len(changes) - len(names)
    return "; ".join(names) + (f"; and {more} more" if more else "")
