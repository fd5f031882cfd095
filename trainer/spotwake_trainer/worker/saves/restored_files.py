"""This module watches what the command does with the files that were restored for it."""

import logging
import os
import tempfile
import threading
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from spotwake.model.formats.manifest import WORK
from spotwake.model.run import SaveHabits
from spotwake_trainer.worker.saves.capture import Capture
from spotwake_trainer.worker.saves.changes import TIMES_SMALLER
from spotwake_trainer.worker.saves.contents import is_text, sample_of
from spotwake_trainer.worker.saves.listing import TICK_SECONDS, Listing, Tree

log = logging.getLogger(__name__)

_WATCHED_FILES, _LOGS = 64, 8
# Shorter text is a status or a name, which may well shrink.
_TABLE_BYTES = 50


class ReadCheck:
    """The check detects by access times whether the command has read its restored files."""

    def __init__(self, tree: Tree, restored: Listing, at_first: Listing) -> None:
        """`at_first` has all restored entries, and `restored` those that an attempt wrote."""
        files = {name: each for name, each in restored.items() if each.kind == "file" and each.size}
        least = max((each.size for each in files.values()), default=0) / TIMES_SMALLER
        self._large = {name: each for name, each in files.items() if each.size >= least}
        self._least_bytes, self._at_first = least, at_first
        self.was_read = False
        # These are held open, since the command may replace a file right after it has read it.
        self._watched: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        self._can_tell = bool(files) and _keeps_access_times(tree.folder.parent)
        newest = sorted(files, key=lambda name: -files[name].modified_ns)[:_WATCHED_FILES]
        largest = sorted(files, key=lambda name: -files[name].size)[:_WATCHED_FILES]
        for name in {*newest, *largest} if self._can_tell else ():
            descriptor = os.open(tree.path_of(name), os.O_PATH)
            self._watched[name] = descriptor, os.fstat(descriptor).st_atime_ns

    def has_begun_anew(self, entries: Listing, growing: Collection[str]) -> bool:
        """Return whether the command has replaced a large file unread, and has added none."""
        self.look()
        replaced = any(
            entries.get(name) != entry and name not in growing
            for name, entry in self._large.items()
        )
        new = [e.size for n, e in entries.items() if e.kind == "file" and n not in self._at_first]
        gone = self._large.keys() - entries.keys()
        # A restart adds a log or two, while batch inference goes on adding results.
        has_added = sum(size >= self._least_bytes for size in new) > len(gone) or len(new) > _LOGS
        return self._can_tell and replaced and not (self.was_read or has_added)

    def look(self) -> bool:
        """Return whether the command has read any of the files by now."""
        with self._lock:
            if not any(os.fstat(file).st_atime_ns != at for file, at in self._watched.values()):
                return self.was_read
            log.info("The command has read its restored save")
            self.was_read = True
        self.stop_watching()
        return True

    def stop_watching(self, names: Collection[str] | None = None) -> None:
        """Stop watching these files, as before the worker reads them itself, or else all files."""
        with self._lock:
            for name in self._watched.keys() & (self._watched if names is None else names):
                os.close(self._watched.pop(name)[0])
                if name in self._large and names is not None:
                    self._can_tell = self._can_tell and bool(self._watched.keys() & self._large)


class EmptiedCheck:
    """The check finds the restored logs and tables whose rows the command has thrown away.

    A log is emptied if it no longer begins as it did. Text that the script writes anew each time,
    such as a history of epochs, is emptied if its first new version has under half of its bytes.
    """

    def __init__(self, tree: Tree, restored: Listing, logs: Collection[str]) -> None:
        self._unchanged = {name: each for name, each in restored.items() if each.kind == "file"}
        self._logs = {
            name: sample_of(tree.path_of(name), entry.size)
            for name in logs
            if (entry := self._unchanged.pop(name, None))
        }

    def emptied_in(self, capture: Capture) -> list[str]:
        files, entries = capture.files, capture.entries
        emptied = [
            name
            for name, sample in self._logs.items()
            if sample and name in files and sample_of(files[name].path, sample.length) != sample
        ]
        for name in [name for name in self._unchanged if name in files]:
            before, size = self._unchanged[name], entries[name].size
            if before.size >= max(2 * size, _TABLE_BYTES) and is_text(files[name].path):
                emptied.append(name)
            elif before != entries[name]:
                del self._unchanged[name]
        return emptied

    def forget(self, names: Collection[str]) -> None:
        for name in names:
            self._logs.pop(name, None)
            self._unchanged.pop(name, None)


def path_of_the_newest_save(
    tree: Tree, restored: Listing, habits: SaveHabits | None
) -> Path | None:
    """Return the newest save's largest file, or the save's folder if it has one of its own."""
    files = {name: entry for name, entry in restored.items() if entry.kind == "file"}
    newest = max((entry.modified_ns for entry in files.values()), default=0)
    # A checkpoint of an earlier release has no habits.
    began = (
        (habits.save_began - TICK_SECONDS) * 1e9 if habits and habits.save_began else newest - 5e9
    )
    if not (save := {name: each for name, each in files.items() if each.modified_ns >= began}):
        save = files
    least = 0.9 * max((entry.size for entry in save.values()), default=0)
    if not (large := [name for name, entry in save.items() if entry.size >= least]):
        return None
    path = PurePosixPath(max(large, key=lambda name: save[name].modified_ns))
    roots = {PurePosixPath(root) for root in (".", WORK, *(WORK + kept for kept in tree.kept))}
    while path not in roots and (folder := path.parent) not in roots:
        inside = [name for name in files if name.startswith(f"{folder}/")]
        beside = [name for name in inside if not PurePosixPath(name).is_relative_to(path)]
        if not beside or not all(name in save for name in inside):
            break
        path = folder
    return tree.path_of(str(path))


def _keeps_access_times(folder: Path) -> bool:
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"x")
        os.utime(probe.name, (1, 1))
        Path(probe.name).read_bytes()
        return os.fstat(probe.fileno()).st_atime != 1
