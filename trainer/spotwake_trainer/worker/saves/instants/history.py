"""This module tracks the command's unsaved writes, and captures states of its files to upload."""

import math
import time
from collections.abc import Collection
from pathlib import Path

from spotwake.model.formats.manifest import decoded, encoded
from spotwake.model.run import SaveHabits
from spotwake.validation import some_of
from spotwake_trainer.worker.saves.capture import Capture
from spotwake_trainer.worker.saves.changes import (
    EMPTY_SIZE,
    MINUTE,
    TIMES_SMALLER,
    ChangeTracker,
    Write,
)
from spotwake_trainer.worker.saves.contents import is_whole
from spotwake_trainer.worker.saves.instants.chatter import ChatterFilter
from spotwake_trainer.worker.saves.instants.instant import Burst, Instant, Rest
from spotwake_trainer.worker.saves.instants.pauses import Pauses
from spotwake_trainer.worker.saves.listing import Listing, Tree
from spotwake_trainer.worker.saves.staging import Staging

_REMEMBERED_LOGS = 20


class History:
    """The history has the writes of the save under way, and the files last chosen for upload.

    Those writes are the burst, and a captured state of the files is an instant. `rests`, `declared`
    and `at_exit` each choose instants from the history in their own way.
    """

    def __init__(self, tree: Tree, staging: Path, quiet_seconds: float) -> None:
        self.tree, self.quiet_seconds = tree, quiet_seconds
        self.changes = ChangeTracker(tree, quiet_seconds)
        self.staging = Staging(tree, staging, self.changes)
        self.chatter = ChatterFilter(quiet_seconds, time.time(), SaveHabits())
        self.pauses = Pauses(quiet_seconds, 0)
        self.rest = Rest(time.time())
        self.burst: Burst | None = None
        self.unsaved: dict[str, Write] = {}
        """This has the last write to each file of the save under way, in order."""
        self.candidate: Instant | None = None
        """These files were captured after the newest write, and are chosen if a pause follows."""
        self.unpublished: Instant | None = None
        self.chosen: Listing = {}
        self.asked_to_stop = self.exited = math.inf
        self.chatter_is_due = 0.0
        self._from_the_code: Listing = {}
        self._habits = SaveHabits()
        self._had_its_save_at = 0.0

    def start(self, restored: Collection[str], habits: SaveHabits | None) -> None:
        self.changes.start()
        self.chosen = entries = self.changes.entries
        self._from_the_code = {name: each for name, each in entries.items() if name not in restored}
        self._habits = habits or SaveHabits()
        self.changes.growing.update(map(decoded, self._habits.logs))
        self.chatter = ChatterFilter(self.quiet_seconds, time.time(), self._habits)
        self.pauses = Pauses(self.quiet_seconds, self._habits.pause_seconds)
        self.chatter_is_due = time.time() + 2 * self.quiet_seconds

    def update(self) -> None:
        """Look at the folders, and add the new writes to those of the save under way."""
        before, writes = self.changes.entries, self.changes.update()
        began = min((write.began for write in writes), default=self.changes.looked_at)
        # Looks at a large folder can be so far apart that they miss the pause after a save. They
        # can also miss a save's later files, which the next save has overwritten.
        if writes and not (self.changes.half_written or self.pauses.expects_more):
            self.choose_if_rested(began)
        self.chatter.give_up_on_an_overdue_save(began)
        if any(self.chatter.dwarfs_all_before(write.size) for write in writes):
            self.pauses.forget_the_writes()
        if writes and (saving := self.chatter.filter(writes)):
            self._add_to_the_burst(saving)
        elif self.candidate and (gone := before.keys() - self.changes.entries.keys()):
            # A save can end by deleting older ones, or a lock.
            lost = (self.unsaved[name].size for name in gone & self.unsaved.keys())
            if not any(map(self.chatter.is_large, lost)):
                self.candidate = None
        if has_its_save := self._has_its_save():
            self._had_its_save_at = self.changes.looked_at
        # A command that has deleted its save has begun the next one, so it does not rest.
        if not self.changes.half_written and (has_its_save or not self.lacks_its_save()):
            self.rest.until = max(self.rest.until, self.changes.looked_at)

    def begin_a_rest(self, at: float) -> None:
        self.rest.has_ended, self.rest = True, Rest(at, self.burst)

    def rested_seconds(self, until: float) -> float:
        """Return the seconds from the save's last write to `until`.

        The count ends sooner at the command's exit, or at a request to stop that came after the
        save began.
        """
        assert self.burst
        if self.burst.began < self.asked_to_stop:
            until = min(until, self.asked_to_stop)
        return min(until, self.exited) - self.burst.ended

    def choose_if_rested(self, until: float) -> None:
        has_rested = self.candidate and self.rested_seconds(until) >= self.pauses.seconds_to_rest
        if has_rested and not self.cut_short():
            self.choose(self.candidate)

    def take(self) -> Instant | None:
        """Capture the folders' current state and return it, or None if they keep changing."""
        capture = self.staging.instant()
        return self.instant_of(capture) if capture else None

    def instant_of(self, capture: Capture) -> Instant:
        chatter, large, before = self.chatter, self.chatter.last_large, self._habits
        is_a_save = self.burst and chatter.is_large(self.burst.size)
        logs = sorted(map(encoded, self.changes.growing & capture.entries.keys()))
        habits = SaveHabits(
            save_bytes=chatter.save_bytes,
            interval_seconds=chatter.interval,
            pause_seconds=self.pauses.longest_pause,
            save_began=self.burst.began if self.burst and is_a_save else before.save_began,
            largest_file=encoded(large.name) if large else before.largest_file,
            logs=logs[:_REMEMBERED_LOGS],
        )
        logs_only = self._is_logs_only(capture.entries) and not self.changes.databases
        return Instant(capture, time.time(), self.rest, habits, logs_only)

    def choose(self, instant: Instant | None) -> None:
        """Make this captured state the next to be uploaded. Later writes belong to a new save."""
        if not instant:
            return
        self.chatter_is_due = time.time() + (2 if self.burst else MINUTE) * self.quiet_seconds
        self.unpublished, self.chosen = instant, instant.capture.entries
        self._habits, self.burst, self.candidate, self.unsaved = instant.habits, None, None, {}

    def cut_short(self) -> list[str]:
        """Return the newly written files whose content shows that they are not whole."""
        if self.candidate:
            paths = {name: file.path for name, file in self.candidate.capture.files.items()}
        else:
            files = (name for name, entry in self.changes.entries.items() if entry.kind == "file")
            paths = {name: self.tree.path_of(name) for name in files}
        return [name for name in self.unsaved if name in paths and is_whole(paths[name]) is False]

    def lacks_its_save(self) -> bool:
        """Return whether a save has lately been deleted or moved aside, and none has followed."""
        is_recent = time.time() - self._had_its_save_at < self.chatter.patience
        return is_recent and not self._has_its_save()

    def has_only_chatter_to_save(self) -> bool:
        """Return whether only small writes are new, and the script has no save besides its logs."""
        entries = self.changes.entries
        if self.lacks_its_save() or (self.chatter.save_bytes and not self._is_logs_only(entries)):
            return False
        return not self.is_chosen(entries)

    def is_chosen(self, entries: Listing) -> bool:
        """Return whether these entries, but for folders, are as when last chosen for upload."""
        return all(e.kind == "folder" or self.chosen.get(name) == e for name, e in entries.items())

    def shown(self, names: Collection[str]) -> str:
        return some_of(sorted(map(self.tree.shown, names)))

    def _add_to_the_burst(self, writes: list[Write]) -> None:
        last = next(reversed(self.unsaved), "")
        was_known = self.pauses.ends_a_save(last)
        goes_on = self.pauses.expects_more and any(each.name not in self.unsaved for each in writes)
        self.pauses.add(writes, self.chatter.interval)
        # Only the second save can show that the first had ended at the pause.
        if self.pauses.ends_a_save(last) and not (was_known or goes_on or self.cut_short()):
            self.choose(self.candidate)
        for write in writes:
            self.unsaved.pop(write.name, None)
            self.unsaved[write.name] = write
        began = self.burst.began if self.burst else min(write.began for write in writes)
        size = max(*(write.size for write in writes), self.burst.size if self.burst else 0)
        self.burst, self.candidate = Burst(began, writes[-1].ended, size), None
        self.begin_a_rest(writes[-1].ended)

    def _has_its_save(self) -> bool:
        return self._has_the_newest_large_file() and not self._has_only_made_room()

    def _has_only_made_room(self) -> bool:
        """Return whether a large file of the last chosen save is gone, and no new one has come.

        A large file that was only renamed is not new.
        """
        entries, is_large = self.changes.entries, self.chatter.is_large
        gone = [self.chosen[name] for name in self.chosen.keys() - entries.keys()]
        if not (self.burst and any(each.kind == "file" and is_large(each.size) for each in gone)):
            return False
        stored = set(self.chosen.values())
        large = (name for name, write in self.unsaved.items() if is_large(write.size))
        return all(entries[name] in stored for name in large if name in entries)

    def _has_the_newest_large_file(self) -> bool:
        large, habits = self.chatter.last_large, self._habits
        name = large.name if large else decoded(habits.largest_file or "")
        size, entry = large.size if large else habits.save_bytes, self.changes.entries.get(name)
        return not name or bool(entry and max(entry.size, EMPTY_SIZE) * TIMES_SMALLER >= size)

    def _is_logs_only(self, entries: Listing) -> bool:
        return all(
            name in self.changes.growing or name in self.changes.held_open
            for name, entry in entries.items()
            if entry.kind == "file" and self._from_the_code.get(name) != entry
        )
