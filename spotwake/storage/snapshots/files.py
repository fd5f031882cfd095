"""The files of a snapshot that is being stored, read a piece at a time."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from spotwake.errors import SpotwakeError
from spotwake.model.manifest import WORK, Manifest, Piece, Span, StoredFile
from spotwake.storage.bulk.mover import Region, slices
from spotwake.storage.snapshots import chunking

_GLANCE_BYTES = 16 * 1024

Hashes = Mapping[int, Mapping[tuple[int, int], str]]
"""The SHA-256 of parts of files that can no longer change: by inode, then offset and length."""


class FileChangedError(SpotwakeError):
    """A file was written to while it was being stored."""

    def __init__(self, name: str) -> None:
        super().__init__(f"The file {name!r} changed while it was being stored. Try again.")
        self.name = name


class Source(NamedTuple):
    """A file to store, up to this length."""

    path: Path
    size: int
    executable: bool = False


class Files:
    """A span names one of them by its place in the order of their names."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._names = sorted(sources)
        self._sources = [sources[name] for name in self._names]

    def cut(self, most: int) -> list[list[Span]]:
        """The request's `outputs` get pieces of their own, since they are also fetched alone."""
        pieces = []
        for work in (False, True):
            part = [n for n, name in enumerate(self._names) if name.startswith(WORK) == work]
            pieces += chunking.cut({index: self._sources[index][:2] for index in part}, most)
        return pieces

    def known_hashes(self, hashes: Hashes) -> dict[tuple[Span, ...], str]:
        return {
            ((index, *place),): sha256
            for index, source in enumerate(self._sources if hashes else [])
            for place, sha256 in hashes.get(source.path.stat().st_ino, {}).items()
        }

    def regions(self, spans: list[Span]) -> list[Region]:
        return [(str(self._sources[index].path), at, length) for index, at, length in spans]

    def read(self, spans: list[Span]) -> bytes:
        with self.noticing_a_change():
            return b"".join(slices(self.regions(spans)))

    def hash(self, spans: list[Span]) -> str:
        digest = hashlib.sha256()
        with self.noticing_a_change():
            for data in slices(self.regions(spans)):
                digest.update(data)
        return digest.hexdigest()

    def glance(self, spans: list[Span]) -> str:
        index, at, length = spans[0]
        size = sum(length for _, _, length in spans)
        first = self.read([(index, at, min(length, _GLANCE_BYTES))])
        return hashlib.sha256(b"%d %b" % (size, first)).hexdigest()[:16]

    def manifest(self, pieces: list[Piece]) -> Manifest:
        files = [
            StoredFile.named(name, size=source.size, executable=source.executable)
            for name, source in zip(self._names, self._sources, strict=True)
        ]
        return Manifest(files=files, pieces=pieces)

    @contextmanager
    def noticing_a_change(self) -> Iterator[None]:
        try:
            yield
        except EOFError as short:
            paths = [str(source.path) for source in self._sources]
            raise FileChangedError(self._names[paths.index(short.args[0])]) from None
