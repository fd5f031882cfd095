"""This module reads the files of a snapshot that is being stored, a piece at a time."""

from collections.abc import Callable, Mapping
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from spotwake.errors import SpotwakeError
from spotwake.model.formats.manifest import WORK, Manifest, Piece, Span, StoredFile
from spotwake.storage.snapshots import chunking

Hashes = Mapping[int, Mapping[tuple[int, int], str]]
"""This has the SHA-256 of parts of files that can no longer change, by inode, offset and length."""


class FileChangedError(SpotwakeError):
    """A file was written to while it was being stored."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The file {name!r} changed while it was being stored. Try again.")
        self.name = name


class Source(NamedTuple):
    """A source is a file that is to be stored, up to this length."""

    path: Path
    size: int
    executable: bool = False
    opener: Callable[[Path], BufferedReader] | None = None
    """This opens a file that has only some of its bytes on the disk."""

    def open(self) -> BufferedReader:
        return self.opener(self.path) if self.opener else self.path.open("rb")


class Files:
    """These are one snapshot's files. A span names one by its index in the order of their names."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._names = sorted(sources)
        self._sources = [sources[name] for name in self._names]

    def cut(self, most: int) -> list[list[Span]]:
        """Return the spans of each piece. A piece has up to `most` bytes.

        The request's `outputs` get pieces of their own, since they are also fetched alone.
        """
        pieces = []
        for work in (False, True):
            part = [n for n, name in enumerate(self._names) if name.startswith(WORK) == work]
            files = {
                index: (self._sources[index].open, self._sources[index].size) for index in part
            }
            pieces += chunking.cut(files, most)
        return pieces

    def known_hashes(self, hashes: Hashes) -> dict[tuple[Span, ...], str]:
        """Return those of the hashes that are of these files, by the spans that they cover."""
        return {
            ((index, *place),): sha256
            for index, source in enumerate(self._sources if hashes else [])
            for place, sha256 in hashes.get(source.path.stat().st_ino, {}).items()
        }

    def read(self, spans: list[Span], buffer: memoryview) -> memoryview:
        """Read the spans into the buffer, one after another, and return the part that they fill."""
        filled = 0
        for index, at, length in spans:
            with self._sources[index].open() as file:
                file.seek(at)
                if file.readinto(buffer[filled : filled + length]) < length:
                    raise FileChangedError(self._names[index])
            filled += length
        return buffer[:filled].toreadonly()

    def manifest(self, pieces: list[Piece]) -> Manifest:
        files = [
            StoredFile.named(name, size=source.size, executable=source.executable)
            for name, source in zip(self._names, self._sources, strict=True)
        ]
        return Manifest(files=files, pieces=pieces)
