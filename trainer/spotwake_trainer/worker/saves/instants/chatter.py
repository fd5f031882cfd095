"""This module tells the writes of a save from chatter: small, repeated writes between saves."""

from collections.abc import Sequence

from spotwake.model.run import SaveHabits
from spotwake_trainer.worker.saves.changes import MINUTE, TIMES_SMALLER, Write
from spotwake_trainer.worker.saves.instants.batches import split_at_pauses

# A write is small if it has under a tenth of the bytes of the largest, and under this many.
_SMALL_BYTES = 4 * 1024**2
# This many small writes between two large ones make chatter of a file, or of a folder's new files.
_WRITES_TO_A_FILE, _FILES_IN_A_FOLDER = 2, 3


class ChatterFilter:
    """The filter drops the small writes that come again and again between two large ones.

    A row of metrics or a picture for each step is such chatter. It neither makes a save nor ends
    the pause after one. A small file that is written once with each save, such as its step number,
    is kept.
    """

    def __init__(self, quiet_seconds: float, started: float, habits: SaveHabits) -> None:
        self._quiet, self._started = quiet_seconds, started
        self.save_bytes = habits.save_bytes
        """This is the size of the largest file that the script has written."""
        self.interval = habits.interval_seconds
        """This is the longest time that the script has gone without a large write."""
        self.last_large: Write | None = None
        self._chatty_places: set[str] = set()
        self._recent: dict[str, list[Write]] = {}
        self._small_batches = self._most_small_batches = 0

    @property
    def patience(self) -> float:
        """Return how many seconds may pass without a large write before a save is overdue."""
        return max(3 * self.interval, MINUTE * self._quiet)

    def is_large(self, size: int) -> bool:
        return size > 0 and size >= min(self.save_bytes / TIMES_SMALLER, _SMALL_BYTES)

    def dwarfs_all_before(self, size: int) -> bool:
        """Return whether a write of this size shows that the earlier ones were no saves."""
        return size > TIMES_SMALLER * self.save_bytes

    def filter(self, writes: Sequence[Write]) -> list[Write]:
        """Learn from newly found writes, and return them without the small, repeated ones."""
        return [write for batch in split_at_pauses(writes) for write in self._filter_one(batch)]

    def give_up_on_an_overdue_save(self, at: float) -> None:
        """Let small writes count again if the large ones have ended, as when inference follows."""
        last = self.last_large.ended if self.last_large else self._started
        # A long validation makes a save late too, but brings no more rows than usual.
        if at - last > self.patience and self._small_batches > 3 * self._most_small_batches:
            self.save_bytes, self._chatty_places, self._started = 0, set(), last

    def _filter_one(self, batch: Sequence[Write]) -> list[Write]:
        """Return a batch without its chatter. A folder's new files count as one write to it."""
        largest = max(batch, key=lambda write: write.size)
        if self.is_large(largest.size):
            began = min(each.began for each in batch if each.size * TIMES_SMALLER >= largest.size)
            self._end_an_interval(largest._replace(began=began))
        else:
            self._small_batches += 1
        kept = [write for write in batch if not self._is_chatter(write)]
        places = {place: each for each in batch for place in (each.name, _place_of(each))}
        for place, write in places.items():
            self._recent[place] = [*self._recent.get(place, []), write][-_FILES_IN_A_FOLDER:]
        return kept

    def _end_an_interval(self, large: Write) -> None:
        """Mark the files and folders that got repeated small writes since the last large one."""
        previous = self.last_large
        is_the_first = self.dwarfs_all_before(large.size)
        since = self._started if is_the_first or not previous else previous.ended
        self.save_bytes, self.last_large = max(self.save_bytes, large.size), large
        # The pause between two files of one save is too short to show that chatter has ended.
        is_telling = large.began - since >= self.interval / 2
        for place, writes in self._recent.items():
            count = sum(each.ended > since and not self.is_large(each.size) for each in writes)
            if count >= (_FILES_IN_A_FOLDER if place.endswith("/") else _WRITES_TO_A_FILE):
                self._chatty_places.add(place)
            elif count and is_telling:
                self._chatty_places.discard(place)
        self.interval = max(self.interval, large.began - since)
        self._most_small_batches = max(self._most_small_batches, self._small_batches)
        self._small_batches = 0
        self._recent = {
            place: writes for place, writes in self._recent.items() if writes[-1].ended >= since
        }

    def _is_chatter(self, write: Write) -> bool:
        if self.is_large(write.size):
            return False
        if not self.last_large:  # the command is only starting, or it does nothing but append
            return True
        earlier = self._recent.get(write.name)
        is_a_later_row = not write.size and earlier and earlier[-1].ended >= self.last_large.began
        return bool(is_a_later_row) or _place_of(write) in self._chatty_places


def _place_of(write: Write) -> str:
    """Return where the script writes: to this file, or for a new file, to its folder."""
    return write.name.rpartition("/")[0] + "/" if write.is_new else write.name
