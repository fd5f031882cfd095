"""This module captures the files when the script's mark or the helper declares a save."""

from contextlib import suppress
from dataclasses import replace

from spotwake.storage.snapshots.files import FileChangedError
from spotwake_trainer.protocol import WHOLE_MARK, is_a_checkpoint, is_the_helpers
from spotwake_trainer.worker.saves.capture import Capture
from spotwake_trainer.worker.saves.instants.history import History
from spotwake_trainer.worker.saves.instants.instant import Burst

# The helper can take its next state while it is still writing the one before.
_WAITING_SAVES = 2


class Marks:
    """A script declares a save by touching its mark, `.spotwake-whole`, and does not wait."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._path = history.tree.path_of(WHOLE_MARK)
        self._seen_ns = self._time_of_the_mark()
        self._was_missed = False

    @property
    def is_new(self) -> bool:
        return self._time_of_the_mark() not in (0, self._seen_ns)

    @property
    def are_in_use(self) -> bool:
        """Return whether only the mark says when a save is whole.

        After a mark was seen too late, a pause in the writing does too.
        """
        return WHOLE_MARK in self._history.changes.entries and not self._was_missed

    def choose(self) -> None:
        """Choose the folders' current state if the mark is new, and the next save has not begun."""
        history, changes = self._history, self._history.changes
        if not (self.is_new and (capture := history.staging.instant())):
            return
        history.update()
        if not (mark := capture.entries.get(WHOLE_MARK)):
            return
        self._seen_ns = mark.modified_ns
        is_emptying = any(entry.is_being_emptied for entry in capture.entries.values())
        self._was_missed = is_emptying or any(
            name in capture.half_written or history.chatter.is_large(entry.size)
            for name, entry in capture.entries.items()
            if entry.kind == "file" and entry.modified_ns > mark.modified_ns
            if name not in changes.growing and name not in changes.held_open
        )
        # A script that deletes first may have done so since it touched the mark.
        sizes = (entry.size for entry in capture.entries.values() if entry.kind == "file")
        has_a_save = not history.lacks_its_save() or any(map(history.chatter.is_large, sizes))
        if has_a_save and not self._was_missed:
            _choose(history, capture, mark.modified_ns / 1e9)

    def _time_of_the_mark(self) -> int:
        with suppress(OSError):
            return self._path.lstat().st_mtime_ns
        return 0


class HelperSaves:
    """A helper's save joins its own files with the script's as they were when it took its state."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._waiting: dict[float, Capture] = {}

    def note_one_taken(self, taken: float) -> None:
        if others := self._history.staging.instant(lambda name: not is_the_helpers(name)):
            earlier = list(self._waiting.items())[1 - _WAITING_SAVES :]
            self._waiting = dict([*earlier, (taken, others)])

    def choose(self) -> None:
        """Choose the newest fully written save. Its last file's date says when it was taken."""
        history = self._history
        own = {name: each for name, each in history.tree.listing().items() if is_the_helpers(name)}
        dates = [each.modified_ns / 1e9 for name, each in own.items() if is_a_checkpoint(name)]
        written = [at for at in self._waiting if any(abs(date - at) < 0.001 for date in dates)]
        if written and not history.is_chosen(own):
            # A file can be gone if another rank is deleting the older save. That rank calls again.
            with suppress(FileChangedError):
                capture = self._waiting[written[-1]] | history.staging.stage(own)
                history.update()
                _choose(history, capture, written[-1], is_the_helpers=True)
                self._waiting = {
                    at: each for at, each in self._waiting.items() if at >= written[-1]
                }


def _choose(history: History, capture: Capture, at: float, is_the_helpers: bool = False) -> None:
    history.burst = history.burst or Burst(at, at, 0)
    history.begin_a_rest(history.changes.looked_at)
    instant = history.instant_of(capture)
    history.choose(replace(instant, moment=at, logs_only=False, is_the_helpers=is_the_helpers))
