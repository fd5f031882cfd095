"""This module uploads folders as they were listed, while the command goes on writing to them."""

import errno
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spotwake.model.manifest import (
    WORK,
    Manifest,
    Piece,
    StoredFile,
    StoredFolder,
    StoredLink,
    encoded,
)
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.files import FileChangedError, Hashes
from spotwake_trainer.worker.saves.listing import Entry, Listing, Tree

# Copying this much is quicker than finding out too late that a copy was needed.
_SMALL_BYTES = 16 * 1024**2


@dataclass(frozen=True)
class Capture:
    """A capture lists files to store, and how each may change. Other changes are errors."""

    tree: Tree
    entries: Listing
    growing: Collection[str] = ()
    """These files are logs, which are stored up to their listed length."""
    loose: Collection[str] = ()
    """These files are stored as they are found, or left out if they have gone."""
    overwritten: Collection[str] = ()
    """These files are copied first. Others are only linked, which costs neither time nor disk."""

    def upload(
        self,
        blobs: Blobs,
        prefix: str,
        staging: Path,
        reusable: Iterable[Piece],
        hashes: Hashes | None = None,
    ) -> Manifest:
        """Upload the pieces, and return their manifest."""
        staging.mkdir()
        try:
            entries, staged, copied = dict(self.entries), dict[str, Path](), set()
            files = [name for name, entry in entries.items() if entry.kind == "file"]
            for number, name in enumerate(files):
                staged[name] = staging / str(number)
                if name in self.loose:
                    copied.add(name)
                    if not self._copy_as_found(name, staged[name], entries):
                        del staged[name], entries[name]
                elif self._stage(name, staged[name]):
                    copied.add(name)
            contents = {name: name for name in staged} | self._linked_files(entries, staged)
            sources = {
                name: snapshots.Source(staged[content], entries[content].size)
                for name, content in contents.items()
            }
            manifest = snapshots.upload_pieces(blobs, prefix, sources, reusable, hashes)
            for name in staged.keys() - copied:
                self._require_unchanged(name, staged[name])
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return _described(manifest, sorted(sources), entries)

    def _stage(self, name: str, staged: Path) -> bool:
        """Keep the file's content even if the command deletes it. Return whether it was copied."""
        path, entry = self.tree.path_of(name), self.entries[name]
        copy = name in self.overwritten or (name in self.growing and entry.size <= _SMALL_BYTES)
        try:
            if not copy:
                try:
                    os.link(os.path.realpath(path), staged)
                except OSError as error:
                    # A link in the save can lead to another mount, or to a file of the image's.
                    if error.errno not in (errno.EXDEV, errno.EPERM):
                        raise
                    copy = True
            if copy:
                shutil.copyfile(path, staged)
            self._require_unchanged(name, path if copy else staged)
        except FileNotFoundError:
            raise FileChangedError(name) from None
        return copy

    def _copy_as_found(self, name: str, staged: Path, entries: Listing) -> bool:
        with suppress(FileNotFoundError):
            shutil.copyfile(self.tree.path_of(name), staged)
            entries[name] = entries[name]._replace(size=staged.stat().st_size)
            return True
        return False

    def _require_unchanged(self, name: str, path: Path) -> None:
        entry, status = self.entries[name], path.stat()
        if name in self.growing:
            unchanged = status.st_size >= entry.size
        else:
            now = (status.st_ino, status.st_size, status.st_mtime_ns)
            unchanged = now == (entry.inode, entry.size, entry.modified_ns)
        if not unchanged:
            raise FileChangedError(name)

    def _linked_files(self, entries: Listing, staged: Collection[str]) -> dict[str, str]:
        """Return each link that leads to a stored file, with that file's name."""
        found = {}
        for name, entry in entries.items():
            if entry.kind == "link":
                end = os.path.realpath(self.tree.path_of(name).parent / (entry.target or ""))
                if (file := self.tree.name_of(Path(end))) and file in staged:
                    found[name] = file
        return found


def _described(manifest: Manifest, names: list[str], entries: Listing) -> Manifest:
    """Return the manifest with the entries' modes, times, folders, and hard and symbolic links."""

    def metadata(entry: Entry) -> dict[str, int]:
        return {"mode": entry.mode, "modified_ns": entry.modified_ns}

    first_name: dict[tuple[int, bool], str] = {}
    files: list[StoredFile] = []
    for name, file in zip(names, manifest.files, strict=True):
        entry = entries[name]
        fields: dict[str, object] = {**metadata(entry), "executable": bool(entry.mode & 0o100)}
        if entry.kind == "link":
            fields |= {"target": encoded(entry.target or ""), "mode": None, "executable": False}
        elif (first := first_name.setdefault((entry.inode, name.startswith(WORK)), name)) != name:
            fields["same_as"] = encoded(first)
        files.append(file.model_copy(update=fields))
    stored = set(names)
    return Manifest(
        files=files,
        pieces=manifest.pieces,
        folders=[
            StoredFolder.named(name, **metadata(entry))
            for name, entry in entries.items()
            if entry.kind == "folder"
        ],
        links=[
            StoredLink.named(
                name, target=encoded(entry.target or ""), modified_ns=entry.modified_ns
            )
            for name, entry in entries.items()
            if entry.kind == "link" and name not in stored
        ],
    )
