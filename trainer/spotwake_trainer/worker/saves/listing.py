"""This module lists the files in the folders that an attempt stores."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from spotwake.model.formats.manifest import WORK
from spotwake.validation import some_of
from spotwake_trainer.protocol import PARTIAL_SUFFIX
from spotwake_trainer.worker.saves.memory_files import MemoryFile

TICK_SECONDS = 0.02
"""Files' timestamps move in ticks, and lag behind the clock by up to this."""
# A file that stays empty can have this many blocks, for its extended attributes.
_BLOCKS_WHEN_EMPTY = 8


@dataclass(slots=True, unsafe_hash=True)
class Entry:
    """An `Entry` describes one file, folder or link. Any write changes at least one field."""

    kind: Literal["file", "folder", "link", "special"]
    inode: int
    size: int
    modified_ns: int
    mode: int
    target: str | None = None
    """This is a link's target. A link to a file outside the stored folders has the kind "file"."""
    changed_ns: int = field(default=0, compare=False)
    """This is the inode's ctime. It is not compared, since the worker's hard links change it."""
    is_being_emptied: bool = False
    """The file has no bytes but still has its blocks, so `open` has begun to write it anew.

    No process has a descriptor for it until they are freed, which takes seconds for gigabytes.
    """

    def describes(self, status: os.stat_result) -> bool:
        """Return whether a file is still as it was listed."""
        listed = (self.inode, self.size, self.modified_ns)
        return listed == (status.st_ino, status.st_size, status.st_mtime_ns)


Listing = dict[str, Entry]


@dataclass(frozen=True)
class Tree:
    """A `Tree` is what one snapshot covers: a folder, and the `kept` paths in the working folder.

    It lists their files under the names that a manifest gives them.
    """

    folder: Path
    work: Path
    kept: Sequence[str] = ()
    foreign: Listing = field(default_factory=dict)
    """Another node of the group stores these entries, so each is left out until it changes."""
    in_memory: dict[int, MemoryFile] = field(default_factory=dict)
    """The files with these inodes have holes, and can be read only together with this memory."""

    def listing(self) -> Listing:
        entries = dict(self._walk(str(self.folder), ""))
        for path in self.kept:
            if path == ".":
                entries |= self._walk(str(self.work), WORK)
            else:
                entries |= self._list(f"{self.work}/{path}", f"{WORK}{path}")
        for name, entry in self.foreign.items():
            if entries.get(name) == entry:
                del entries[name]
        return entries

    def entry_of(self, name: str) -> Entry | None:
        """Return the present entry for one name in the tree, or None if nothing has that name."""
        return next((entry for _, entry in self._list(str(self.path_of(name)), name)), None)

    def path_of(self, name: str) -> Path:
        return self.work / name.removeprefix(WORK) if name.startswith(WORK) else self.folder / name

    def name_of(self, path: Path) -> str | None:
        """Return a resolved path's name in the manifest, or None if it is not in the tree."""
        if path.is_relative_to(self.folder):
            return path.relative_to(self.folder).as_posix()
        if any(path.is_relative_to(self.work / kept) for kept in self.kept):
            return WORK + path.relative_to(self.work).as_posix()
        return None

    def shown(self, name: str) -> str:
        """Return a manifest's name for a file in the form that messages show to the user."""
        return name.removeprefix(WORK)

    def not_kept(self, entries: Listing) -> list[str]:
        """Return warnings about the entries that a restore will not bring back as they are."""
        kinds: dict[str, list[str]] = {}
        for name, entry in entries.items():
            if entry.kind == "special":
                how = "is a pipe, socket or device, and is not stored"
            elif entry.kind == "link" and self._leads_outside(name):
                how = "links to a folder outside the stored ones, whose files are not stored"
            else:
                continue
            kinds.setdefault(how, []).append(self.shown(name))
        return [f"{some_of(sorted(names))} {how}" for how, names in kinds.items()]

    def _leads_outside(self, name: str) -> bool:
        end = Path(os.path.realpath(self.path_of(name)))
        return end.is_dir() and self.name_of(end) is None

    def _walk(self, folder: str, prefix: str) -> Iterator[tuple[str, Entry]]:
        with suppress(FileNotFoundError, NotADirectoryError):
            for name in os.listdir(folder):  # noqa: PTH208 - Path takes four times as long
                if name != "__pycache__" and not name.endswith(PARTIAL_SUFFIX):
                    yield from self._list(f"{folder}/{name}", f"{prefix}{name}")

    def _list(self, path: str, name: str) -> Iterator[tuple[str, Entry]]:
        try:
            status, target = os.lstat(path), None
            if stat.S_ISLNK(status.st_mode):
                target, end = os.readlink(path), Path(os.path.realpath(path))  # noqa: PTH115
                if self.name_of(end) is None and end.is_file():
                    status = end.stat()
        except (FileNotFoundError, NotADirectoryError):
            return
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
        mode = stat.S_IMODE(status.st_mode)
        # A pipe's timestamps change with the data that passes through, so they are ignored.
        modified, changed = (
            (status.st_mtime_ns, status.st_ctime_ns) if kind != "special" else (0, 0)
        )
        size = status.st_size
        emptied = not size and kind == "file" and status.st_blocks > _BLOCKS_WHEN_EMPTY
        yield name, Entry(kind, status.st_ino, size, modified, mode, target, changed, emptied)
        if kind == "folder":
            yield from self._walk(path, f"{name}/")


_KINDS: dict[int, Literal["file", "folder", "link", "special"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}
