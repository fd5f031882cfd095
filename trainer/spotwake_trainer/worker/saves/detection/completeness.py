"""Judging, file by file, when the stored folders hold a whole save."""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from spotwake.model.timers import WorkerTimers
from spotwake.validation import some_of
from spotwake_trainer.protocol import WHOLE_MARK, is_a_checkpoint
from spotwake_trainer.worker.saves.detection import file_kinds
from spotwake_trainer.worker.saves.detection.logs import Logs
from spotwake_trainer.worker.saves.detection.pattern import Pattern
from spotwake_trainer.worker.saves.listing import Entry, Listing, Tree

# The pause after a look at the folders is this many times the CPU time that the look took.
_PAUSE_PER_LOOK = 50


@dataclass(frozen=True)
class Save:
    """The folders at one moment. Logs have the length that they had then."""

    entries: Listing
    moment_ns: int
    logs: Collection[str] = ()
    loose: Collection[str] = ()
    """These are no part of the training's state, and are stored as they are found."""
    logs_only: bool = False
    doubts: list[str] = field(default_factory=list)
    """What to tell the user if a later attempt starts from this."""


class SaveDetector:
    """Watches the folders. docs/resuming.md gives the rules that it goes by."""

    def __init__(
        self,
        tree: Tree,
        helper_is_training: Callable[[], bool] = lambda: False,
        node: int = 0,
        quiet_seconds: float = WorkerTimers().quiet_seconds,
    ) -> None:
        self.quiet_seconds = quiet_seconds
        self.tree = tree
        self._node = node
        self._helper_is_training = helper_is_training
        self.changes_seen = 0
        self.overwritten: set[str] = set()
        """The files that the command has been seen to write again in place."""
        self.obstacle: str | None = None
        """Why the newest changes are not a whole save yet."""
        self.blocked_since = time.monotonic()
        self._pattern = Pattern()
        self._logs = Logs(tree)
        self._seen: Listing = {}
        self._settled: Listing = {}
        self._published: Listing = {}
        self._from_the_code: Listing = {}
        self._whole: Save | None = None
        self.resumable: Listing = {}
        self.looked_at = time.time()
        """The files that training would resume from were still those in `resumable` then."""
        self._changed_at = self._offered_at = time.monotonic()
        self._look_at = self._pause_owed = 0.0
        self._is_at_rest = False
        self._asked_ns: int | None = None
        self._caught_writing: set[str] = set()
        self._lock = threading.Lock()

    def start(self, *, restored: bool) -> None:
        """Take what the command starts with as stored, and learn from a restored save."""
        entries = self.tree.listing()
        self._seen, self._published, self.resumable = entries, entries, self.state_of(entries)
        if restored:
            self._note_writes(self.resumable)
        else:
            self._settled, self._from_the_code = dict(self.resumable), self.resumable
        self._note_logs(entries)

    def mark_published(self, save: Save) -> None:
        with self._lock:
            self._published, self._is_at_rest = save.entries, False
            self._offered_at = time.monotonic()
            if self._whole is save:
                self._whole = None

    def give_up_on(self, save: Save, changed: str) -> None:
        """Forget a save whose file was overwritten before it was stored."""
        with self._lock:
            self.overwritten.add(changed)
            if self._whole is save:
                self._whole, self._is_at_rest = None, False

    def has_the_helper_saved_since(self, save: Save) -> bool:
        return any(
            is_a_checkpoint(name) and name not in save.entries for name in self.tree.listing()
        )

    def look(self) -> None:
        """Look at the folders, unless they are so large that the last look must do for a while."""
        if time.monotonic() < self._look_at:
            return
        started, at = time.thread_time(), time.time()
        entries = self.tree.listing()
        with self._lock:
            if has_changed := entries != self._seen:
                self.changes_seen += 1
            if has_changed or not self._is_at_rest:
                self._judge(entries)
        self.looked_at = at
        is_second = self._pause_owed > 0
        self._pause_owed += _PAUSE_PER_LOOK * (time.thread_time() - started)
        # A save counts once two looks agree. If saves come more often than pauses end, only a
        # second look that follows at once can agree with the first.
        if is_second or not has_changed:
            self._look_at, self._pause_owed = time.monotonic() + self._pause_owed, 0

    def whole_save(self) -> Save | None:
        """Return the newest whole save that is not published yet."""
        return self._whole

    def note_the_request_to_stop(self, at_ns: int) -> None:
        self._asked_ns = min(at_ns, self._asked_ns or at_ns)

    def note_an_interruption(self) -> None:
        self._caught_writing |= self.tree.being_written()

    def last_save(self, *, in_order: bool, perhaps_in_order: bool = False) -> Save | None:
        """Return the newest whole save that the ended command has left, if it is not published.

        `in_order` says that the command ended as it meant to when it was asked to stop. With
        `perhaps_in_order`, a wrapper has hidden whether it did.
        """
        entries = self.tree.listing()
        self._note_logs(entries)
        state, was_at_rest = self.state_of(entries), dict(self._settled)
        self._note_writes(state)
        changed = self._changed(state)
        checked = {name: file_kinds.is_whole(self.tree.path_of(name)) for name in changed}
        unchecked = [n for n in changed if not checked[n] and was_at_rest.get(n) != state[n]]
        expected = self._pattern.expectation()
        # The helper dates its file to the moment that it holds, which can be before the request.
        dating = list(filter(is_a_checkpoint, changed)) or changed
        newest = max((state[name].modified_ns for name in dating), default=0)
        # File times come from a clock that lags by up to a tick.
        asked = (self._asked_ns or time.time_ns()) - 10_000_000
        saved_on_request = expected.began * 1e9 >= asked or (
            newest >= asked and not expected.missing
        )
        marked = self._marked(entries, changed)
        if marked is not None:
            whole = marked
        elif False in checked.values() or self._caught_writing.intersection(unchecked):
            whole = False
        elif in_order:
            whole = saved_on_request or not expected.missing
        elif perhaps_in_order and saved_on_request:
            whole = not expected.missing
        else:
            whole = expected.is_familiar and not expected.missing and not unchecked
        if not changed and (in_order or perhaps_in_order):
            # What was written on request is the script's state, whatever it looks like.
            if any(entries[name].modified_ns >= asked for name in self._reports(entries)):
                return self.final_state()
            if not state:
                return self._logs_alone(entries)
            if self._reports_have_changed(entries):
                return self._cut(entries, list(state), set())
        if not (changed and whole):
            why = f"the command ended before {self._shown(changed)} was known to be whole"
            self.obstacle = why if changed else None
            return self._whole
        self.obstacle = None
        # No step follows a save on request, and rows that were buffered arrive only on exit.
        return self.final_state() if newest >= asked else self._cut(entries, changed, set())

    def final_state(self) -> Save | None:
        """Return the folders just as they are, if that is not what is published."""
        entries = self.tree.listing()
        if _without_folders(entries) == _without_folders(self._published):
            return None
        newest = max((entry.modified_ns for entry in entries.values()), default=0)
        return Save(entries, newest)

    def _judge(self, entries: Listing) -> None:
        at, previous, self._seen = time.monotonic(), self._seen, entries
        if not self._asked_ns:
            self._logs.forget_closed_files()
        self._note_logs(entries)
        state = self.state_of(entries)
        if state != self.resumable:
            self.resumable, self._changed_at = state, at
        if self._is_at_rest:
            self._is_at_rest, self.blocked_since = False, at
        if not (changed := self._changed(state)):
            self.obstacle, self.blocked_since = None, at
            self._offer_the_rest(entries, state)
            return
        written = self.tree.being_written()
        self._logs.note_open_files(written, self.quiet_seconds)
        self.overwritten.update(
            name for name in changed if name in self._settled
            if self._settled[name].inode == state[name].inode and self._settled[name] != state[name]
        )  # fmt: skip
        # A temporary file is left out until it has rested, since it may yet be renamed.
        rested = at - self._changed_at >= self.quiet_seconds
        passing = {
            n for n in changed if file_kinds.is_temporary(n) and (n in written or not rested)
        }
        changed = [name for name in changed if name not in passing]
        # The helper's file appears by a rename, so it needs no second look.
        moving = [
            name
            for name in changed
            if name in written or (previous.get(name) != state[name] and not is_a_checkpoint(name))
        ]
        self._note_writes({name: state[name] for name in changed if name not in moving})
        if moving or not changed:
            self.obstacle = (
                f"{self._shown(moving or passing)} is open for writing, or keeps changing"
            )
        else:
            self.obstacle = self._why_not_whole(entries, changed, at - self._changed_at)
        if not self.obstacle:
            self._is_at_rest, self.blocked_since = True, at
            stays = {name: entry for name, entry in entries.items() if name not in passing}
            if not self._whole or self.state_of(self._whole.entries) != self.state_of(stays):
                self._whole = self._cut(stays, changed, written)

    def _why_not_whole(self, entries: Listing, changed: list[str], quiet: float) -> str | None:
        if (marked := self._marked(entries, changed)) is not None:
            return None if marked else "the file that marks its save as whole has not been written"
        if self._helper_is_training():
            return "other files are stored with the helper's next save"
        expected = self._pattern.expectation()
        if expected.missing and quiet < self.quiet_seconds + 3 * expected.seconds:
            return f"its earlier saves also had {self._shown(expected.missing)}"
        only_the_best = all(map(file_kinds.is_best, changed))
        if (only_the_best or not expected.is_familiar) and quiet < self.quiet_seconds:
            return f"{self._shown(changed)} has not rested for {self.quiet_seconds:g} s"
        torn = [name for name in changed if file_kinds.is_whole(self.tree.path_of(name)) is False]
        return f"{self._shown(torn)} is cut short" if torn else None

    def _marked(self, entries: Listing, changed: list[str]) -> bool | None:
        """Whether the script or its framework says that the save is whole. None if neither does."""
        if mark := entries.get(WHOLE_MARK):
            return all(entries[name].modified_ns <= mark.modified_ns for name in changed)
        if any(map(is_a_checkpoint, changed)):
            return True
        # A framework writes its mark on node 0 alone.
        return None if self._node else file_kinds.marked_by_a_framework(entries, changed)

    def _offer_the_rest(self, entries: Listing, state: Listing) -> None:
        """Logs and reports wait for the next save, unless they may be the script's only state."""
        waited = time.monotonic() - self._offered_at
        if not state:
            if waited >= 2 * self.quiet_seconds and not self._helper_is_training():
                self._offered_at, self._whole = time.monotonic(), self._logs_alone(entries)
        elif not self._reports_have_changed(entries):
            self._is_at_rest = True
        elif waited >= 60 * self.quiet_seconds:
            self._offered_at = time.monotonic()
            self._whole = self._cut(entries, list(state), self.tree.being_written())

    def _reports(self, entries: Listing) -> list[str]:
        return [name for name in self._loose(entries) if not file_kinds.is_side_file(name)]

    def _reports_have_changed(self, entries: Listing) -> bool:
        return any(entries[name] != self._published.get(name) for name in self._reports(entries))

    def _logs_alone(self, entries: Listing) -> Save | None:
        if _without_folders(entries) == _without_folders(self._published):
            return None
        doubt = (
            "No save was restored, only logs. If the script starts anew, their first rows repeat"
        )
        logs = set(filter(self._logs.is_log, entries))
        return Save(entries, time.time_ns(), logs, self._loose(entries), True, [doubt])

    def _cut(self, entries: Listing, changed: list[str], written: set[str]) -> Save:
        """Return the save that ends with these files, with each log as it was then."""
        helpers = [name for name in entries if is_a_checkpoint(name)]
        regular = [name for name in self.state_of(entries) if not file_kinds.is_best(name)]
        # The helper dates its file to the moment that it holds.
        weights = list(filter(file_kinds.is_weights, regular))
        dating = helpers or (self._pattern.saves_weights and weights) or regular or changed
        moment = max(entries[name].modified_ns for name in dating)
        weights_at = max((entries[name].modified_ns for name in helpers or weights), default=moment)
        cut, doubts = self._logs.cut(entries, moment, weights_at, written, is_exact=bool(helpers))
        return Save(
            cut, moment, set(filter(self._logs.is_log, cut)), self._loose(cut), doubts=doubts
        )

    def state_of(self, entries: Listing) -> Listing:
        """Return the files and links that training would resume from."""
        return {
            name: entry
            for name, entry in entries.items()
            if entry.kind in ("file", "link") and not self._logs.is_log(name)
            if not self._is_loose(name) and self._from_the_code.get(name) != entry
        }

    def _changed(self, state: Listing) -> list[str]:
        return [name for name, entry in state.items() if self._published.get(name) != entry]

    def _is_loose(self, name: str) -> bool:
        return file_kinds.is_side_file(name) or self._pattern.is_chatty(name)

    def _loose(self, entries: Listing) -> set[str]:
        return {name for name in entries if self._is_loose(name) and not self._logs.is_log(name)}

    def _note_logs(self, entries: Listing) -> None:
        for name in self._logs.note(entries):
            self._pattern.ignore(name)

    def _note_writes(self, state: Listing) -> None:
        new = [name for name, entry in state.items() if self._settled.get(name) != entry]
        for name in sorted(new, key=lambda name: state[name].modified_ns):
            if not file_kinds.is_best(name):
                at = state[name].modified_ns / 1e9
                self._pattern.note(name, at, existed=name in self._settled)
            self._settled[name] = state[name]

    def _shown(self, names: Collection[str]) -> str:
        return some_of(sorted(map(self.tree.shown, names)))


def _without_folders(entries: Listing) -> dict[str, Entry]:
    """A folder's time changes with each temporary file, which is no reason to store it again."""
    return {name: entry for name, entry in entries.items() if entry.kind != "folder"}
