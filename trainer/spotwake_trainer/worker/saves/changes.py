"""This module turns successive listings of a tree into the writes that the command has finished."""

import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from spotwake.model.formats.manifest import WORK
from spotwake_trainer.worker.saves.contents import Sample, sample_of
from spotwake_trainer.worker.saves.listing import Entry, Listing, Tree
from spotwake_trainer.worker.saves.open_files import OpenFile, open_files

MINUTE = 12
"""This many times `quiet_seconds` is a minute by default. Longer waits are multiples of it."""
TIMES_SMALLER = 10
"""A file or a write is small beside one that has this many times its bytes."""
EMPTY_SIZE = 1
"""A write that makes an empty file or a link has this size, which tells it from a small append."""

# A file that gains more than this between two looks is being filled, and is no log.
_MOST_ROWS_BYTES = 1024**2
_SAMPLED_FILES, _REMEMBERED_ROWS = 1000, 20_000
# File times lag by a tick, so a write is dated at least this long after the look that missed it.
_LEAST_SECONDS = 1e-4
# A shorter beginning can stay the same by chance, as when 10 becomes 100.
_TELLING_BYTES = 16


class Write(NamedTuple):
    """A write is one file's change, from when it was first seen until its last byte."""

    name: str
    size: int
    """This is the number of bytes written, or 0 for a small append."""
    began: float
    ended: float
    is_new: bool = False


class ChangeTracker:
    """The tracker knows which files are half-written, which only grow, and which are held open.

    An open file counts as half-written, unless it was opened for appending, or has stayed open for
    much longer than any file took to write.
    """

    def __init__(self, tree: Tree, quiet_seconds: float) -> None:
        self._tree, self._quiet_seconds = tree, quiet_seconds
        self.entries: Listing = {}
        self.looked_at = time.time()
        self.count = 0
        """This many calls of `update` have found a change."""
        self.written_at = 0.0
        """This is the Unix time at which the command last modified a file."""
        self.half_written: set[str] = set()
        self.held_open: set[str] = set()
        self.growing: set[str] = set()
        """The latest change of each of these files was an addition at its end."""
        self.overwritten: set[str] = set()
        """The command has been seen to write these files again in place."""
        self.peers_bytes = 0
        """This is the size of the largest file that another node has saved."""
        self.databases: set[str] = set()
        self.deleted_outputs: set[str] = set()
        """The command has deleted these paths in `outputs`, as some tools do with their backups."""
        self._finished: Listing = {}
        self._before_growing: deque[tuple[float, str, Entry]] = deque(maxlen=_REMEMBERED_ROWS)
        self._samples: dict[str, Sample | None] = {}
        self._opened_at: dict[str, float] = {}
        self._filled_at: dict[str, float] = {}
        self._held_for_long: set[str] = set()
        self._open: dict[str, OpenFile] = {}
        # Files that are also opened for reading are timed apart, since most are databases.
        self._longest_write = {False: 0.0, True: 0.0}
        self._most_bytes = 0

    def start(self) -> None:
        """List the tree, and treat its existing files as completely written."""
        self.looked_at, self.entries = time.time(), self._tree.listing()
        self._finished = dict(self.entries)
        files = [name for name, entry in self.entries.items() if entry.kind == "file"]
        files.sort(key=lambda name: self.entries[name].modified_ns)
        for name in files[-_SAMPLED_FILES:]:
            self._samples[name] = sample_of(self._tree.path_of(name), self.entries[name].size)

    def is_harmless(self, name: str, file: OpenFile) -> bool:
        """Return whether an open file is whole at any moment, as a log or a database is."""
        return name in self.held_open or (file.is_appended_to and name not in self.half_written)

    def update(self) -> list[Write]:
        """Look at the tree, and return the writes that have ended since the last look, in order."""
        since, self.looked_at = self.looked_at, time.time()
        before, self.entries = self.entries, self._tree.listing()
        if self.entries == before and not self.half_written:
            return []
        self.count += self.entries != before
        had = (path for path in self._tree.kept if WORK + path in before)
        self.deleted_outputs.update(path for path in had if WORK + path not in self.entries)
        for name in self._finished.keys() - self.entries.keys():
            del self._finished[name]
            self._samples.pop(name, None)
        changed = {
            name: entry
            for name, entry in self.entries.items()
            if entry.kind in ("file", "link") and self._finished.get(name) != entry
        }
        newest = max((entry.modified_ns / 1e9 for entry in changed.values()), default=0)
        self.written_at = max(self.written_at, min(newest, self.looked_at))
        filling = {
            name
            for name, entry in changed.items()
            if entry.size - (before[name].size if name in before else 0) > _MOST_ROWS_BYTES
        }
        # These go by inode, since a file is often written under one name and renamed.
        began = {before[name].inode: self._opened_at[name] for name in self.half_written}
        if filling or self.half_written or not all(map(self._has_grown_while_held, changed)):
            self._note_the_open_files(changed, filling)
        ended = [name for name in changed if name not in self.half_written]
        writes = [self._finish(name, began, since, number) for number, name in enumerate(ended)]
        counting = (write for write in writes if write.name not in self._held_for_long)
        return sorted(counting, key=lambda write: write.ended)

    def logs_as_of(self, moment: float) -> Listing:
        """Return the files that have only grown since the moment, as they were then."""
        earlier = {name: entry for at, name, entry in reversed(self._before_growing) if at > moment}
        return {name: entry for name, entry in earlier.items() if name in self.growing}

    def _has_grown_while_held(self, name: str) -> bool:
        earlier, entry = self._finished.get(name), self.entries[name]
        is_the_same = earlier and earlier.inode == entry.inode and earlier.size < entry.size
        return bool(is_the_same and name in self.held_open)

    def _note_the_open_files(self, changed: Mapping[str, Entry], filling: set[str]) -> None:
        at, before = self.looked_at, self._open
        self._open = {
            name: file
            for name, file in open_files(self._tree).items()
            if name in self.entries and self.entries[name].kind == "file"
        }
        emptied = {name for name, entry in changed.items() if entry.is_being_emptied}
        self._open = {name: OpenFile(is_appended_to=False) for name in emptied} | self._open
        closed, filling = self._list_again(changed.keys() - self._open.keys()), filling | emptied
        for name in (self.half_written | self._held_for_long) - self._open.keys() - self.databases:
            mode, seconds = before[name].is_updated_in_place, at - self._opened_at[name]
            self._longest_write[mode] = max(self._longest_write[mode], seconds)
        self._opened_at = {name: self._opened_at.get(name, at) for name in self._open}
        self._filled_at = {
            name: at if name in filling else self._filled_at.get(name, since)
            for name, since in self._opened_at.items()
        }
        sizes = [entry.size for name, entry in closed.items() if name not in self.growing]
        self._most_bytes = max([self._most_bytes, self.peers_bytes, *sizes])
        self.held_open = held = set(filter(self._is_held_open, self._open.keys() - filling))
        # The writes to these files have no single moment, so `update` does not return them.
        self._held_for_long = {name for name in held if not self._open[name].is_appended_to}
        self.databases = {name for name in held if self._open[name].is_updated_in_place}
        self.half_written = (self._open.keys() & changed.keys()) - held

    def _list_again(self, closed: set[str]) -> Listing:
        """Renew and return the entries of closed files, which may have been open when listed."""
        entries = {name: self._tree.entry_of(name) or self.entries[name] for name in closed}
        self.entries |= entries
        return entries

    def _is_held_open(self, name: str) -> bool:
        """Return whether an open file is a log or a database, and not one that is half-written."""
        file = self._open[name]
        if name in self.held_open or file.is_appended_to:
            return True
        # A file far smaller than a save, or one also open for reading, counts as held open sooner.
        size = 0 if file.is_updated_in_place else self.entries[name].size
        is_no_save = size * TIMES_SMALLER < self._most_bytes
        if self.peers_bytes and (sample := sample_of(self._tree.path_of(name), size)):
            is_no_save |= sample.ends_a_line
        least = self._quiet_seconds * (1 if is_no_save else MINUTE)
        usual = self._longest_write[file.is_updated_in_place]
        return self.looked_at - self._filled_at[name] >= max(least, 2 * usual)

    def _finish(self, name: str, began: dict[int, float], since: float, number: int) -> Write:
        entry, earlier = self.entries[name], self._finished.get(name)
        self._finished[name] = entry
        sample = self._samples.pop(name, None)
        size = max(entry.size, EMPTY_SIZE) if entry.kind == "file" else EMPTY_SIZE
        if entry.kind == "file" and number < _SAMPLED_FILES:
            self._samples[name] = sample_of(self._tree.path_of(name), entry.size)
        is_in_place = bool(earlier and earlier.inode == entry.inode)
        if is_in_place and sample and self._has_only_grown(name, sample):
            self.growing.add(name)
            gain = entry.size - sample.length
            size = gain if gain > _MOST_ROWS_BYTES else 0
        else:
            self.growing.discard(name)
            if is_in_place:
                self.overwritten.add(name)
        # A rename or a copy can keep an old modification time, but not an old change time.
        ended = max(min(entry.changed_ns / 1e9, time.time()), since + _LEAST_SECONDS)
        if earlier and name in self.growing:
            self._before_growing.append((entry.modified_ns / 1e9, name, earlier))
        if name in self.held_open:
            return Write(name, 0, ended, ended)
        return Write(name, size, min(began.get(entry.inode, ended), ended), ended, earlier is None)

    def _has_only_grown(self, name: str, sample: Sample) -> bool:
        is_telling = sample.ends_a_line or sample.length >= _TELLING_BYTES or name in self.held_open
        is_longer = self.entries[name].size > sample.length
        path = self._tree.path_of(name)
        return is_telling and is_longer and sample_of(path, sample.length) == sample
