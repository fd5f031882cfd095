"""A manifest lists a stored folder's files, and the pieces that hold their bytes."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Self
from urllib.parse import quote, unquote_to_bytes

from pydantic import BaseModel

Span = tuple[int, int, int]
"""A span is a file's index in the manifest, an offset in that file, and a length."""

WORK = ".spotwake-work/"
"""In a manifest, the request's `outputs` lie under this. They share no piece with other files."""


class _Entry(BaseModel):
    """An entry is a file, folder or link inside the stored folder."""

    path: str
    percent_encoded: bool | None = None
    """This is set if the name is not UTF-8, which JSON needs. `path` then spells out its bytes."""
    mode: int | None = None
    modified_ns: int | None = None

    @classmethod
    def named(cls, name: str, **fields: object) -> Self:
        try:
            return cls.model_validate({"path": os.fsencode(name).decode(), **fields})
        except UnicodeDecodeError:
            return cls.model_validate({"path": encoded(name), "percent_encoded": True, **fields})

    @property
    def name(self) -> str:
        """Return the entry's name on this machine. macOS and Windows take only Unicode names."""
        return decoded(self.path) if self.percent_encoded and sys.platform == "linux" else self.path


class StoredFile(_Entry):
    """This entry is a file, or a link to one. A link has the content too, for where links fail."""

    size: int
    executable: bool = False
    target: str | None = None
    """If the file is a symbolic link, this is its percent-encoded target."""
    same_as: str | None = None
    """If the file is a hard link, this is the percent-encoded name of the earlier file."""
    is_code: bool | None = None
    """The file came with the code of the run that it was copied from, and so is not restored."""


class StoredFolder(_Entry):
    """This entry is a folder, which may be empty."""


class StoredLink(_Entry):
    """This entry is a symbolic link to anything but a stored file."""

    target: str
    """The link's target is percent-encoded."""


class Piece(BaseModel):
    """A piece is one blob, which holds these parts of files one after another."""

    blob: str
    sha256: str
    spans: list[Span]

    @property
    def size(self) -> int:
        return sum(length for _, _, length in self.spans)


class Manifest(BaseModel):
    """A manifest says how to rebuild a folder. If two files have one name, the later counts."""

    format: int = 1
    files: list[StoredFile]
    pieces: list[Piece]
    folders: list[StoredFolder] | None = None
    links: list[StoredLink] | None = None

    def encode(self) -> bytes:
        # Uploads are named by this text's hash, so a field that is not set must add nothing to it.
        return self.model_dump_json(exclude_none=True).encode()

    @property
    def entries(self) -> list[_Entry]:
        return [*(self.folders or []), *self.files, *(self.links or [])]

    def contents(self) -> dict[str, list[tuple[str, int, int]]]:
        """Map each file to its spans as (piece's hash, offset, length). Equal spans, equal file."""
        found: list[list[tuple[str, int, int]]] = [[] for _ in self.files]
        for piece in self.pieces:
            offset = 0
            for index, _, length in piece.spans:
                found[index].append((piece.sha256, offset, length))
                offset += length
        return {file.name: spans for file, spans in zip(self.files, found, strict=True)}

    def part(self, *, work: bool) -> "Manifest":
        """Return the request's `outputs` without their prefix if `work`, or else all the rest."""
        indexes = [n for n, file in enumerate(self.files) if file.path.startswith(WORK) == work]
        part = self._with_files(indexes)
        part.folders = [each for each in self.folders or [] if each.path.startswith(WORK) == work]
        part.links = [each for each in self.links or [] if each.path.startswith(WORK) == work]
        return part.renamed(lambda name: name.removeprefix(WORK))

    def renamed(self, new_name: Callable[[str], str]) -> "Manifest":
        """Return the same entries under other names."""

        def moved(entry: _Entry) -> dict[str, str]:
            same_as = getattr(entry, "same_as", None)
            hard_link = {"same_as": encoded(new_name(decoded(same_as)))} if same_as else {}
            if entry.percent_encoded:
                return {"path": encoded(new_name(decoded(entry.path))), **hard_link}
            return {"path": new_name(entry.path), **hard_link}

        return Manifest(
            files=[file.model_copy(update=moved(file)) for file in self.files],
            pieces=self.pieces,
            folders=[folder.model_copy(update=moved(folder)) for folder in self.folders or []],
            links=[link.model_copy(update=moved(link)) for link in self.links or []],
        )

    def _with_files(self, indexes: Sequence[int]) -> "Manifest":
        """Keep these files, and their pieces. No piece may hold both them and others."""
        new = {old: number for number, old in enumerate(indexes)}
        pieces = [
            piece.model_copy(update={"spans": [(new[n], at, size) for n, at, size in piece.spans]})
            for piece in self.pieces
            if piece.spans[0][0] in new
        ]
        return Manifest(files=[self.files[index] for index in indexes], pieces=pieces)


def overlay(manifests: Sequence[Manifest]) -> Manifest:
    """Merge the manifests into one. Where names collide, the later manifest's entry wins."""
    merged = Manifest(files=[], pieces=[], folders=[], links=[])
    for manifest in manifests:
        shift, names = len(merged.files), {entry.path for entry in manifest.entries}
        merged.files += manifest.files
        for piece in manifest.pieces:
            spans = [(index + shift, at, size) for index, at, size in piece.spans]
            merged.pieces.append(piece.model_copy(update={"spans": spans}))
        folders = [each for each in merged.folders or [] if each.path not in names]
        links = [each for each in merged.links or [] if each.path not in names]
        merged.folders, merged.links = (
            folders + (manifest.folders or []),
            links + (manifest.links or []),
        )
    # A hidden file stays listed only while it shares a piece with one that counts.
    counting = set({file.path: index for index, file in enumerate(merged.files)}.values())
    merged.pieces = [piece for piece in merged.pieces if counting & {n for n, _, _ in piece.spans}]
    listed = counting | {index for piece in merged.pieces for index, _, _ in piece.spans}
    result = merged._with_files(sorted(listed))
    result.folders, result.links = merged.folders, merged.links
    return result


def encoded(name: str) -> str:
    return quote(os.fsencode(name))


def decoded(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))
