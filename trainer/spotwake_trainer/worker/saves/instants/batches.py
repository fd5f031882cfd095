"""This module groups writes by when they happened, whichever look at the folders found them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spotwake_trainer.worker.saves.changes import EMPTY_SIZE, TIMES_SMALLER, Write

BATCH_SECONDS = 0.1
"""Writes closer than this form one batch, and two saves are at least twice as far apart."""
# A look can find a file that `open` has just made, and the next one sees it filled within this.
_FILLING_SECONDS = 1


@dataclass
class Batch:
    """A batch has the sizes of files that were written without a pause, by name."""

    sizes: dict[str, int]
    began: float
    ended: float
    pause_before: float = 0

    @classmethod
    def of(cls, writes: Sequence[Write]) -> "Batch":
        sizes = {write.name: write.size for write in writes}
        return cls(sizes, min(write.began for write in writes), writes[-1].ended)

    @property
    def main_files(self) -> set[str]:
        """Return the names of the files that are not small beside the batch's largest."""
        largest = max(self.sizes.values())
        return {name for name, size in self.sizes.items() if size * TIMES_SMALLER >= largest}

    def goes_on_with(self, write: Write) -> bool:
        """Return whether a write only finishes a file that an earlier look put into this batch."""
        if write.name not in self.sizes:
            return False
        was_empty = self.sizes[write.name] == EMPTY_SIZE < write.size
        return write.began - self.ended < (_FILLING_SECONDS if was_empty else BATCH_SECONDS)


def split_at_pauses(writes: Iterable[Write]) -> list[list[Write]]:
    """Return the writes of each batch. They must be in the order in which they ended."""
    groups: list[list[Write]] = []
    for write in writes:
        if not groups or write.began - groups[-1][-1].ended >= BATCH_SECONDS:
            groups.append([])
        groups[-1].append(write)
    return groups
