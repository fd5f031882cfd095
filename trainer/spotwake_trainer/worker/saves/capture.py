"""A capture has the files of one moment, and uploads them as they were then."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from spotwake.model.formats.manifest import (
    WORK,
    Manifest,
    Piece,
    StoredFile,
    StoredFolder,
    StoredLink,
    encoded,
)
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import placing, snapshots
from spotwake.storage.snapshots.files import FileChangedError, Hashes
from spotwake_trainer.worker.saves.contents import Sample, sample_of
from spotwake_trainer.worker.saves.listing import Entry, Listing
from spotwake_trainer.worker.saves.memory_files import MemoryFile


class StagedFile(NamedTuple):
    """A staged file is a copy of one of the command's files, or a hard link to it."""

    path: Path
    folder: object
    """This reference keeps the file's temporary folder from being deleted."""
    is_a_copy: bool = False
    beginning: Sample | None = None
    """A linked file that has this sample may grow, and is stored up to the length that it had."""
    memory: MemoryFile | None = None

    def source(self, size: int) -> snapshots.Source:
        return snapshots.Source(self.path, size, opener=self.memory.open if self.memory else None)


@dataclass(frozen=True)
class Capture:
    """A capture is a listing, with the content that each of its files had."""

    entries: Listing
    files: dict[str, StagedFile] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """This maps each symbolic link that leads to one of the files to that file's name."""
    half_written: frozenset[str] = frozenset()
    open_files: frozenset[str] = frozenset()

    def only(self, is_kept: Callable[[str], bool]) -> Self:
        """Return the capture of the entries whose names pass the test."""
        return replace(
            self,
            entries={name: entry for name, entry in self.entries.items() if is_kept(name)},
            files={name: file for name, file in self.files.items() if is_kept(name)},
            links={name: file for name, file in self.links.items() if is_kept(name)},
        )

    def __or__(self, other: Self) -> Self:
        """Return both captures' entries. Where they have the same name, `other` wins."""
        own = self.only(lambda name: name not in other.entries)
        return replace(
            own,
            entries=own.entries | other.entries,
            files=own.files | other.files,
            links=own.links | other.links,
        )

    def upload(
        self, blobs: Blobs, prefix: str, reusable: Iterable[Piece], hashes: Hashes | None = None
    ) -> Manifest:
        """Upload the pieces, and return their manifest.

        This raises FileChangedError if the command has overwritten a file that was only linked.
        """
        self._require_unchanged()
        contents = {name: name for name in self.files}
        contents |= {name: file for name, file in self.links.items() if file in self.files}
        sources = {
            name: self.files[content].source(self.entries[content].size)
            for name, content in contents.items()
        }
        manifest = snapshots.upload_pieces(blobs, prefix, sources, reusable, hashes)
        self._require_unchanged()
        return _described(manifest, sorted(sources), self.entries)

    def _require_unchanged(self) -> None:
        for name, file in self.files.items():
            entry = self.entries[name]
            if file.is_a_copy or entry.describes(status := file.path.stat()):
                continue
            sample = file.beginning
            has_grown = sample and status.st_size > entry.size
            if not (sample and has_grown and sample_of(file.path, sample.length) == sample):
                raise FileChangedError(name)


def hashes_in(manifest: Manifest, inodes: Mapping[str, int]) -> Hashes:
    """Return the hashes of the pieces that lie within one of the named files, by its inode."""
    hashes: dict[int, dict[tuple[int, int], str]] = {}
    files = placing.files_that_count(manifest)
    for piece in manifest.pieces:
        (index, at, length), *others = piece.spans
        if not others and index in files and (name := files[index].name) in inodes:
            hashes.setdefault(inodes[name], {})[at, length] = piece.sha256
    return hashes


def _described(manifest: Manifest, names: list[str], entries: Listing) -> Manifest:
    """Return the manifest with the entries' modes, dates, folders, and hard and symbolic links."""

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
