"""This module reads a training's save, and says how this attempt differs from the saved one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spotwake_trainer import protocol
from spotwake_trainer.integrations.trainings import released, shards
from spotwake_trainer.integrations.trainings.start import Start
from spotwake_trainer.resumable.checking import beginning
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.saver import State, load
from spotwake_trainer.resumable.sharded.detection import Key
from spotwake_trainer.resumable.sharded.parts import read_parts

FORMAT = 2


class Saved:
    """Saved is a training's save as one rank sees it. `now` describes the training that gets it."""

    def __init__(self, file: Path, now: Start, ranks: Ranks) -> None:
        self.file, self._ranks = file, ranks
        self.head = head = load(file)
        if head["format"] > FORMAT:
            raise ValueError(f"{file} is from a later release. Upgrade spotwake.")
        self.rank_count = count = len(head["ranks"])
        self._is_split = "parts" in head
        self._parts = (
            read_parts(file.with_name(head["parts"]), count) if self._is_split else [head["shared"]]
        )
        self.own: State = dict(head["ranks"][ranks.own % count])
        """This is what this rank had saved."""
        self.is_rebuilt = bool(self.own.get("is_rebuilt"))
        """This is true if training had added, replaced or pruned layers."""
        self.start = was = Start(**head["start"]) if head.get("start") else None
        """This is None for a save of the second release, which stored no Start."""
        self.is_released: bool = head["format"] == released.FORMAT
        self.has_other_ranks = count != ranks.count
        self.is_on_purpose = bool(was and beginning.is_on_purpose(was.run))
        """This is true if another run made the save. This run then keeps its own settings."""
        has_another_length = bool(self.is_on_purpose and was and was.length != now.length)
        self.has_finished = file.name == protocol.FINISHED_NAME and not has_another_length
        began_otherwise = bool(was and was.beginning != now.beginning)
        self.is_changed = self.is_on_purpose or self.has_other_ranks or began_otherwise
        """This is true if the length, the schedule or the batches may differ from the save's."""

    @property
    def unassembled(self) -> State:
        """Return the shared state, in which sharded tensors cannot be loaded as they are."""
        return self._parts[0]

    def shared(self, owners: Mapping[Key, Any]) -> State:
        """Return the shared state, given the modules and optimizers that will load parts of it."""
        return dict(shards.assembled(self._parts, owners, self._ranks.own, is_split=self._is_split))

    def has_the_layout(self, layout: object) -> bool:
        """Return whether an epoch is divided into batches and steps as it was at the save."""
        return not self.has_other_ranks and self.own.get("layout") == layout

    def keeps_its_place(self, layout: object) -> bool:
        """Return whether training goes on from the saved batch, and not from an epoch's start."""
        return bool(self.own["place"]) and (self.has_the_layout(layout) or not self.is_changed)

    def why_unchecked(self) -> str | None:
        """Return why the next step cannot be compared with the save's probe, if it cannot."""
        if self.has_finished:
            return "the training had finished"
        if self.has_other_ranks:
            now = self._ranks.count
            return f"the save was made by {self.rank_count} ranks, and there are now {now}"
        if self.is_on_purpose:
            return "the save is another run's, and this run keeps its own settings"
        return None
