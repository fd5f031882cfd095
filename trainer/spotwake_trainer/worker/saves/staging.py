"""This module keeps the files as they were at one moment, while the command goes on writing."""

import errno
import os
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spotwake.storage.snapshots.files import FileChangedError
from spotwake_trainer.worker.saves.capture import Capture, StagedFile
from spotwake_trainer.worker.saves.changes import ChangeTracker
from spotwake_trainer.worker.saves.contents import peek, sample_of
from spotwake_trainer.worker.saves.listing import TICK_SECONDS, Entry, Listing, Tree
from spotwake_trainer.worker.saves.open_files import OpenFile, open_files, paused

# Copying the newest small files is quicker than finding out too late that a copy was needed.
_SMALL_BYTES = 16 * 1024**2
_SMALL_FILES, _SMALL_FILES_BYTES = 256, 64 * 1024**2
_TRIES = 3
# Capturing files may use a fiftieth of the time. Unused time carries over for up to ten minutes.
_WORK_PER_COST, _CREDIT_SECONDS, _SECONDS_A_FILE = 50, 600, 0.0001


class _Folder:
    """This temporary folder is deleted once no staged file needs it."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(exist_ok=True)
        self.path = Path(tempfile.mkdtemp(dir=parent))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Staging:
    """Staging copies the files that the command may change in place, and hard-links the others.

    A link costs neither time nor disk, and keeps a file that the command deletes or replaces.
    """

    def __init__(self, tree: Tree, folder: Path, changes: ChangeTracker) -> None:
        self._tree, self._folder, self._changes = tree, folder, changes
        self._copies: dict[Entry, Path] = {}
        self._paid_until = time.monotonic() - _CREDIT_SECONDS

    @property
    def is_affordable(self) -> bool:
        """Return whether the time budget allows a capture that may never be uploaded."""
        return time.monotonic() >= self._paid_until

    def instant(self, is_wanted: Callable[[str], bool] = bool) -> Capture | None:
        """Return the wanted entries as captured at one moment, or None if they keep changing.

        Two equal listings show that nothing changed between them. If they differ, the command is
        paused for them, as are the processes that have a database or a mapped file open.
        """
        to_pause: set[int] | None = set()
        for _ in range(_TRIES):
            began = time.monotonic()
            with paused(to_pause):
                entries = self._listing(is_wanted)
                found = open_files(self._tree, mapped=True) if entries else {}
                found = {name: file for name, file in found.items() if name in entries}
                databases = [file for file in found.values() if file.is_updated_in_place]
                writers = {pid for file in databases for pid in file.processes}
                is_ready = to_pause is None or writers <= to_pause
                capture = self._stage_if_still(entries, found, is_wanted) if is_ready else None
            cost = len(entries) * _SECONDS_A_FILE if to_pause == set() else time.monotonic() - began
            self._paid_until = (
                max(self._paid_until, began - _CREDIT_SECONDS) + _WORK_PER_COST * cost
            )
            if capture:
                return capture
            to_pause = None if is_ready or to_pause else writers
        return None

    def stage(self, entries: Listing, in_place: Collection[str] = ()) -> Capture:
        """Copy or link the entries, always copying those `in_place`, and return the capture.

        This raises FileChangedError if one has changed since it was listed.
        """
        folder = _Folder(self._folder)
        copies = self._copy_what_may_change(entries, in_place, folder)
        files = self._link_the_others(entries, folder, copies)
        for name, file in files.items():
            if memory := self._tree.in_memory.get(entries[name].inode):
                files[name] = file._replace(memory=memory)
        return Capture(entries, files, self._links_to_files(entries))

    def _listing(self, is_wanted: Callable[[str], bool]) -> Listing:
        return {name: entry for name, entry in self._tree.listing().items() if is_wanted(name)}

    def _stage_if_still(
        self, entries: Listing, found: dict[str, OpenFile], is_wanted: Callable[[str], bool]
    ) -> Capture | None:
        in_place = {name for name, file in found.items() if file.is_updated_in_place}
        with suppress(FileChangedError):
            capture = self.stage(entries, in_place)
            if self._listing(is_wanted) == entries:
                # A database can be open without having been written to.
                half = {n for n, file in found.items() if not self._changes.is_harmless(n, file)}
                half -= in_place - self._changes.half_written
                half |= {name for name, entry in entries.items() if entry.is_being_emptied}
                return replace(capture, half_written=frozenset(half), open_files=frozenset(found))
        return None

    def _copy_what_may_change(
        self, entries: Listing, in_place: Collection[str], folder: _Folder
    ) -> dict[str, StagedFile]:
        files = [name for name, entry in entries.items() if entry.kind == "file"]
        wanted = {name for name in files if name in in_place}
        wanted |= self._changes.overwritten.intersection(files) - self._changes.growing
        small = [name for name in files if entries[name].size <= _SMALL_BYTES]
        room = _SMALL_FILES_BYTES
        for name in sorted(small, key=lambda name: -entries[name].modified_ns)[:_SMALL_FILES]:
            if entries[name].size <= room:
                room -= entries[name].size
                wanted.add(name)
        self._copies = {entry: path for entry, path in self._copies.items() if path.exists()}
        return {
            name: StagedFile(
                self._copy_of(name, entries[name], name in in_place, folder), folder, True
            )
            for name in wanted
        }

    def _copy_of(self, name: str, entry: Entry, is_in_place: bool, folder: _Folder) -> Path:
        """Return a copy of the file in the folder. One that an earlier capture holds is reused."""
        staged = folder.path / uuid.uuid4().hex
        if not is_in_place and entry in self._copies:
            with suppress(FileNotFoundError):
                staged.hardlink_to(self._copies[entry])
                self._copies[entry] = staged
                return staged
        # A file that is newer than a tick can change and keep its timestamp.
        is_settled = not is_in_place and entry.modified_ns < time.time_ns() - TICK_SECONDS * 1e9
        self._copy(name, entry, staged)
        if is_settled:
            self._copies[entry] = staged
        return staged

    def _copy(self, name: str, entry: Entry, staged: Path) -> None:
        try:
            with peek(self._tree.path_of(name)) as source, staged.open("wb") as target:
                left = entry.size if os.fstat(source.fileno()).st_ino == entry.inode else 0
                while left and (sent := os.sendfile(target.fileno(), source.fileno(), None, left)):
                    left -= sent
                status = os.fstat(source.fileno())
        except FileNotFoundError:
            raise FileChangedError(name) from None
        if left or not (entry.describes(status) or self._has_grown(name, entry, status)):
            raise FileChangedError(name)

    def _link_the_others(
        self, entries: Listing, folder: _Folder, copies: dict[str, StagedFile]
    ) -> dict[str, StagedFile]:
        files = dict(copies)
        for number, (name, entry) in enumerate(entries.items()):
            if entry.kind != "file" or name in files:
                continue
            path, staged = self._tree.path_of(name), folder.path / str(number)
            try:
                os.link(os.path.realpath(path) if entry.target else path, staged)
            except FileNotFoundError:
                raise FileChangedError(name) from None
            except OSError as error:
                # A link in the save can lead to another mount, or to a file of the image's.
                if error.errno not in (errno.EXDEV, errno.EPERM):
                    raise
                self._copy(name, entry, staged)
                files[name] = StagedFile(staged, folder, is_a_copy=True)
                continue
            status = staged.stat()
            if not (entry.describes(status) or self._has_grown(name, entry, status)):
                raise FileChangedError(name)
            beginning = sample_of(staged, entry.size) if self._may_grow(name) else None
            files[name] = StagedFile(staged, folder, beginning=beginning)
        return files

    def _may_grow(self, name: str) -> bool:
        return name in self._changes.growing or name in self._changes.held_open

    def _has_grown(self, name: str, entry: Entry, status: os.stat_result) -> bool:
        return self._may_grow(name) and status.st_ino == entry.inode and status.st_size > entry.size

    def _links_to_files(self, entries: Listing) -> dict[str, str]:
        """Return each symbolic link that leads to one of the files, with that file's name."""
        found = {}
        for name, entry in entries.items():
            if entry.kind == "link":
                end = os.path.realpath(self._tree.path_of(name).parent / (entry.target or ""))
                file = self._tree.name_of(Path(end))
                if file and file in entries and entries[file].kind == "file":
                    found[name] = file
        return found
