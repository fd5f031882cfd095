"""Copies of a folder in Blob Storage, checked against a manifest of sizes and hashes.

Each piece is a request of its own. Given blobs that retry, a transfer repeats only what failed.
"""

import hashlib
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.manifest import WORK, Manifest, Piece, Span, StoredFile, overlay
from spotwake.model.run import Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage import paths, placing
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.chunking import cut
from spotwake.storage.placing import DamagedSnapshotError

Progress = Callable[[int, int], None]
"""Is given the bytes that are done, and those of the whole transfer."""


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


def store_pieces(
    sources: Mapping[str, Source],
    place: Callable[[str, bytes], str],
    progress: Progress | None = None,
) -> Manifest:
    """Cut the files up. `place` is given each piece's hash and bytes, and returns its blob."""
    names = sorted(sources)
    advance = _counter(progress, sum(source.size for source in sources.values()))

    def read(index: int, at: int, length: int) -> bytes:
        with sources[names[index]].path.open("rb") as file:
            file.seek(at)
            if len(data := file.read(length)) < length:
                raise FileChangedError(names[index])
        return data

    def store(spans: list[Span]) -> Piece:
        data = b"".join(read(*span) for span in spans)
        sha256 = hashlib.sha256(data).hexdigest()
        piece = Piece(blob=place(sha256, data), sha256=sha256, spans=spans)
        advance(piece.size)
        return piece

    pieces = []
    for work in (False, True):
        part = [index for index, name in enumerate(names) if name.startswith(WORK) == work]
        pieces += cut({index: sources[names[index]][:2] for index in part})
    files = [
        StoredFile.named(name, size=sources[name].size, executable=sources[name].executable)
        for name in names
    ]
    return Manifest(files=files, pieces=in_parallel(store, pieces))


def upload_pieces(
    blobs: Blobs, prefix: str, sources: Mapping[str, Source], reusable: Iterable[Piece] = ()
) -> Manifest:
    stored = {piece.sha256: piece.blob for piece in reusable}

    def place(sha256: str, data: bytes) -> str:
        if sha256 not in stored:
            blobs.write(paths.piece(prefix, sha256), data)
            stored[sha256] = paths.piece(prefix, sha256)
        return stored[sha256]

    return store_pieces(sources, place)


def store_manifest(blobs: Blobs, prefix: str, manifest: Manifest) -> Snapshot:
    """Store the manifest, after all its pieces. The snapshot counts once a record names it."""
    encoded = manifest.encode()
    blobs.write(paths.manifest(prefix), encoded)
    return Snapshot(
        prefix=prefix,
        manifest_sha256=hashlib.sha256(encoded).hexdigest(),
        size=sum(entry.size for entry in manifest.files),
    )


def read_manifest(blobs: Blobs, snapshot: Snapshot, node: int = 0) -> Manifest:
    """Of a group's files that share a name, this node's counts, or else the lowest node's."""
    if snapshot.parts:
        order = sorted(snapshot.parts, key=lambda each: (each == node, -each))
        parts = [snapshot.parts[each] for each in order]
        return overlay(in_parallel(lambda part: read_manifest(blobs, part), parts))
    encoded = _read_checked(blobs, paths.manifest(snapshot.prefix), snapshot.manifest_sha256)
    return versions.parse(Manifest, encoded, f"The manifest of {snapshot.prefix}")


def pieces_of(blobs: Blobs, snapshots: Iterable[Snapshot]) -> list[Piece]:
    """Return the pieces of those of the snapshots whose manifests can be read."""
    pieces = []
    for snapshot in snapshots:
        with suppress(SpotwakeError):
            pieces += read_manifest(blobs, snapshot).pieces
    return pieces


def assemble(
    blobs: Blobs,
    manifest: Manifest,
    folder: Path,
    *,
    on_a_node: bool = False,
    before_placing: Callable[[Path, Path], None] = lambda staged, target: None,
    progress: Progress | None = None,
) -> list[Path]:
    """Download the manifest's files into the folder, and return them. All arrive, or none does."""
    files = placing.files_that_count(manifest)
    for entry in manifest.entries:
        placing.inside(folder, entry.name)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".spotwake-", dir=folder) as staging:
        staged = {}
        for index, file in files.items():
            if not placing.is_placed_as_a_link(file, on_a_node):
                staged[index] = Path(staging, str(index))
                staged[index].touch(0o777 if file.executable else 0o666)

        def fetch(piece: Piece) -> None:
            data = memoryview(_read_checked(blobs, piece.blob, piece.sha256))
            if len(data) != piece.size:
                raise DamagedSnapshotError("a file changed while it was being stored")
            for index, at, length in piece.spans:
                if index in staged:
                    with staged[index].open("r+b") as file:
                        file.seek(at)
                        file.write(data[:length])
                data = data[length:]
            advance(piece.size)

        needed = [each for each in manifest.pieces if any(n in staged for n, _, _ in each.spans)]
        advance = _counter(progress, sum(piece.size for piece in needed))
        in_parallel(fetch, needed)
        for index, path in staged.items():
            before_placing(path, folder / files[index].name)
        placing.place(manifest, staged, folder, Path(staging))
    return [folder / file.name for file in files.values()]


def _counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    done, lock = 0, threading.Lock()

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            if progress:
                progress(done, total)

    advance(0)
    return advance


def _read_checked(blobs: Blobs, name: str, sha256: str) -> bytes:
    try:
        data = blobs.read(name)
    except MissingBlobError:
        raise DamagedSnapshotError("one of its blobs is missing") from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise DamagedSnapshotError("one of its blobs does not match the stored hash")
    return data
