"""This module restores saved values, and decides when a value of this process stays instead."""

import io
import pickle
from contextlib import suppress
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from spotwake_trainer.resumable.state import ownership, process_values
from spotwake_trainer.resumable.state.addresses import Addresses
from spotwake_trainer.resumable.state.changes import Change
from spotwake_trainer.resumable.state.holders.arrays import Numbers, bytes_of, is_dense
from spotwake_trainer.resumable.state.holders.base import WHOLE, Absent, Holder
from spotwake_trainer.resumable.state.holders.containers import Elements
from spotwake_trainer.resumable.state.holders.named import Named
from spotwake_trainer.resumable.state.holders.stores import QUEUES, Queued, is_between_threads
from spotwake_trainer.resumable.state.holders.streams import RandomGenerator
from spotwake_trainer.resumable.state.holders.structure import Hooks
from spotwake_trainer.resumable.state.unpickling import Reader


def load(changes: list[Change], reader: Reader, found: Addresses, on_purpose: bool) -> list[Change]:
    """Restore these changes, and return those that failed. `Watch` explains `on_purpose`."""
    unstored = (each for each in changes if each.obstacle and not each.is_new)
    lost = [each for each in unstored if not _is_made_anew(each, found)]
    # A flag may say that the missing object has been opened.
    incomplete = {each.address for each in lost if _present(each, found) is None}
    # A hook's handle comes after the hooks, which decide whether the present one still works.
    for change in sorted(changes, key=lambda each: type(_present(each, found)) is RemovableHandle):
        if change.number is None:
            continue
        try:
            holder, value = found.at(change.address), reader.value(change.number)
            if isinstance(value, ownership.READERS) and _is_made_anew(change, found):
                continue  # the loop is already reading from the new one
            if on_purpose and change.began not in (None, holder.beginning(change.key)):
                continue
            if not (type(value) is bool and change.address in incomplete):
                _put_back(holder, change, value, reader)
        except Exception as error:  # unpickling runs the script's own code
            change.obstacle = f"a value that could not be loaded ({error})"
            lost.append(change)
    return lost


def undo_all_but(changes: list[Change], changed: list[Holder]) -> None:
    """Reset the scalars, lists and queues that differ from their start but are not in `changes`."""
    saved = {(each.address, each.key) for each in changes}
    for holder in changed:
        if (holder.address, WHOLE) in saved:
            continue
        if isinstance(holder, Elements):
            if all(type(each) in ownership.SCALARS for each in holder.value):
                holder.put_back(WHOLE, holder.noted)
        elif isinstance(holder, Queued):
            holder.put_back(WHOLE, holder.first)
        elif isinstance(holder, Named):
            for key, value in holder.changes().items():
                is_plain = type(value) in ownership.SCALARS and not process_values.age_of(value)
                was_plain = type(holder.noted.get(key, Absent)) in ownership.SCALARS
                if is_plain and was_plain and (holder.address, key) not in saved:
                    holder.put_back(key, holder.noted[key])


def undo_the_building(changes: list[Change], structure: list[Holder]) -> None:
    """Take away the layers and hooks that code which ran a second time has added once more."""
    saved = {(each.address, each.key) for each in changes}
    for holder in structure:
        if (holder.address, WHOLE) in saved or not holder.has_changed():
            continue
        if isinstance(holder, Hooks):
            holder.put_back(WHOLE, {})
        elif isinstance(holder, Named):
            for key in holder.changes().keys() - holder.noted.keys() - {WHOLE}:
                if (holder.address, key) not in saved:
                    holder.put_back(key, Absent)


def undo_the_copies(changes: list[Change], changed: list[Holder]) -> None:
    """Restore each original object that this attempt has replaced with an equal copy.

    A hook that loads a checkpoint makes such a copy, which other objects no longer share.
    """
    saved = {(each.address, each.key) for each in changes}
    for holder in changed:
        if isinstance(holder, Named) and (holder.address, WHOLE) not in saved:
            for key, value in holder.changes().items():
                first = holder.noted.get(key, Absent)
                if type(first) is type(value) and (holder.address, key) not in saved:
                    with suppress(Exception):  # pickling runs the script's own code
                        if _contents_of(first) == _contents_of(value):
                            holder.put_back(key, first)


class _ByValue(pickle.Pickler):
    def persistent_id(self, value: Any) -> object:
        is_a_tensor = isinstance(value, torch.Tensor) and is_dense(value)
        return (value.shape, value.dtype, bytes_of(value.detach().cpu())) if is_a_tensor else None


def _contents_of(value: object) -> bytes:
    pickler = _ByValue(file := io.BytesIO())
    pickler.fast = True  # or the bytes would show which equal texts are one object
    pickler.dump(value)
    return file.getvalue()


def _present(change: Change, found: Addresses) -> object:
    """Return a changed name's current value, or Absent if the change is not to a single name."""
    holder = found.find_at(change.address)
    if not isinstance(holder, Named) or change.key is WHOLE:
        return Absent
    return holder.now().get(change.key)


def _is_made_anew(change: Change, found: Addresses) -> bool:
    """Return whether this process has changed a value too, as by opening its own file."""
    if not (holder := found.find_at(change.address)):
        return False
    if isinstance(holder, Named) and change.key is not WHOLE:
        return holder.now().get(change.key, Absent) is not holder.noted.get(change.key, Absent)
    return holder.has_changed() and not isinstance(holder, Numbers)


def _put_back(holder: Holder, change: Change, value: Any, reader: Reader) -> None:
    if isinstance(holder, Named) and change.key is not WHOLE:
        present = holder.now().get(change.key, Absent)
        if change.age:
            value = process_values.reading_of(*change.age, value, present)
        if present is not holder.noted.get(change.key, Absent):
            value = _saved_or_present(value, present, reader)
        if value is not present:
            holder.put_back(change.key, value)
        holder.known_keys.add(change.key)
    else:
        holder.put_back(change.key, value)
    # The next attempt may begin with another value, so this one is stored from now on.
    holder.is_known_to_change = True


def _saved_or_present(saved: Any, present: Any, reader: Reader) -> Any:
    """Choose between a saved value and one that this process has already made in its place."""
    is_a_hooks = type(present) is RemovableHandle and present.id in (present.hooks_dict_ref() or ())
    if process_values.has_been_replaced(saved, present) or is_a_hooks:
        return present
    if isinstance(present, QUEUES) and is_between_threads(present):
        return present
    # A statement such as `history["loss"].append(train_one_epoch())` already holds the present one.
    if reader.keep_if_equal(saved, present):
        return present
    # The epoch's batches are already being drawn from these, so they must stay the same objects.
    if type(saved) is type(present) and ownership.is_a_generator(type(saved)):
        RandomGenerator(present).put_back(WHOLE, RandomGenerator(saved).changes()[WHOLE])
        return present
    return saved
