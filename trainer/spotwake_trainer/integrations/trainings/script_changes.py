"""This module tracks what a training changes in the script's own objects, and puts that back."""

from collections.abc import Callable

import torch

from spotwake_trainer.integrations.trainings.saved import Saved
from spotwake_trainer.resumable import random_state
from spotwake_trainer.resumable.saving.saver import State
from spotwake_trainer.resumable.state.watch import Changes, Watch


class ScriptChanges:
    """ScriptChanges keeps the script's state of two moments: the save, and its epoch's start.

    A sampler draws an epoch's order from the state at its start, so a resume goes through both.
    """

    def __init__(self, watch: Watch, rank: int, load_the_model: Callable[[Saved], None]) -> None:
        self._watch, self._rank, self._load_the_model = watch, rank, load_the_model
        self.look_closely = watch.look_closely
        self._epoch_start: Changes = {}

    def to_save(self) -> State:
        return {
            "random": random_state.random_state(),
            "changes": self._watch.changes(),
            "epoch_start": self._epoch_start,
        }

    def note_the_epochs_start(self) -> None:
        self._epoch_start = self._watch.changes(small=True)

    def is_changed_by(self, action: Callable[[], object]) -> bool:
        """Call `action`, and return whether it changed any of the script's small values."""
        before = self._watch.changes(small=True)
        action()
        after = self._watch.changes(small=True)
        was, now = ([each["index"], *each["tensors"]] for each in (before, after))
        return len(was) != len(now) or not all(map(torch.equal, was, now))

    def put_back_the_epochs_start(self, saved: Saved) -> None:
        """Give the script the state with which it began the saved epoch."""
        if start := saved.own.get("epoch_start"):
            self._epoch_start, larger = start, saved.own["changes"]
            self._watch.put_back(start, on_purpose=saved.is_on_purpose, last=False, larger=larger)

    def put_back(self, saved: Saved, *, last: bool = True) -> None:
        """Restore the script's values and this rank's generators. For `last`, see `Watch`."""
        changes = saved.own.get("changes", {})
        self._watch.put_back(changes, on_purpose=saved.is_on_purpose, last=last)
        if saved.is_rebuilt:  # only now does it have the saved layers
            self._load_the_model(saved)
        if self._rank < saved.rank_count:  # a new rank keeps its own
            random_state.set_random_state(saved.own["random"])
