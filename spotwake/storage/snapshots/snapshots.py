"""Copies of a folder in Blob Storage, checked against a manifest of sizes and hashes.

Each piece is a request of its own. Given blobs that retry, a transfer repeats only what failed.
"""

import hashlib
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.manifest import Manifest, Piece, Span, overlay
from spotwake.model.run import Snapshot
from spotwake.parallel import FOR_PIECES, in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import BLOCK_BYTES, PIECE_BYTES, Blobs, Bulk, MissingBlobError
from spotwake.storage.snapshots import placing
from spotwake.storage.snapshots.files import FileChangedError as FileChangedError
from spotwake.storage.snapshots.files import Files, Hashes
from spotwake.storage.snapshots.files import Source as Source
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake.storage.snapshots.sending import Sender

_MISSING = "one of its blobs is missing"
_DIFFERENT = "one of its blobs does not match the stored hash"

Progress = Callable[[int, int], None]
"""Is given the bytes that are done, and those of the whole transfer."""


def store_pieces(
    sources: Mapping[str, Source],
    place: Callable[[str, bytes], str],
    progress: Progress | None = None,
) -> Manifest:
    """Cut users' files up. `place` is given each piece's hash and bytes, and returns its blob."""
    advance = _counter(progress, sum(source.size for source in sources.values()))
    files = Files(sources)

    def store(spans: list[Span]) -> Piece:
        data = files.read(spans)
        sha256 = hashlib.sha256(data).hexdigest()
        piece = Piece(blob=place(sha256, data), sha256=sha256, spans=spans)
        advance(piece.size)
        return piece

    return files.manifest(in_parallel(store, files.cut(BLOCK_BYTES)))


def upload_pieces(
    blobs: Blobs,
    prefix: str,
    sources: Mapping[str, Source],
    reusable: Iterable[Piece] = (),
    hashes: Hashes | None = None,
) -> Manifest:
    files = Files(sources)
    cuts = files.cut(PIECE_BYTES)
    known = files.known_hashes(hashes or {})
    count = sum(tuple(spans) not in known for spans in cuts)
    # The smallest go last, so that no connection is left with a long way to go.
    largest_first = sorted(cuts, key=lambda spans: -sum(length for _, _, length in spans))
    pieces = upload_cuts(blobs, prefix, files, largest_first, count, reusable, known)
    return files.manifest(sorted(pieces, key=lambda piece: piece.spans))


def upload_cuts(
    blobs: Blobs,
    prefix: str,
    files: Files,
    cuts: Iterable[list[Span]],
    count: int,
    reusable: Iterable[Piece],
    known: Mapping[tuple[Span, ...], str],
) -> list[Piece]:
    """Store each piece that is not stored yet. There are about `count`, which may come slowly."""
    with blobs.in_bulk(count) as bulk:
        sender = Sender(blobs, bulk, prefix, files, reusable, known)
        return in_parallel(sender.store, cuts, _at_once(bulk))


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

        needed = [each for each in manifest.pieces if any(n in staged for n, _, _ in each.spans)]
        needed.sort(key=lambda piece: -piece.size)
        advance = _counter(progress, sum(piece.size for piece in needed))
        with blobs.in_bulk(len(needed)) as bulk:

            def fetch(piece: Piece) -> None:
                _fetch_in_bulk(bulk, piece, staged) if bulk else _fetch(blobs, piece, staged)
                advance(piece.size)

            in_parallel(fetch, needed, _at_once(bulk))
        for index, path in staged.items():
            before_placing(path, folder / files[index].name)
        placing.place(manifest, staged, folder, Path(staging))
    return [folder / file.name for file in files.values()]


def _fetch(blobs: Blobs, piece: Piece, staged: Mapping[int, Path]) -> None:
    data = memoryview(_read_checked(blobs, piece.blob, piece.sha256))
    if len(data) != piece.size:
        raise DamagedSnapshotError("a file changed while it was being stored")
    for index, at, length in piece.spans:
        if index in staged:
            with staged[index].open("r+b") as file:
                file.seek(at)
                file.write(data[:length])
        data = data[length:]


def _fetch_in_bulk(bulk: Bulk, piece: Piece, staged: Mapping[int, Path]) -> None:
    regions = [(str(staged[n]) if n in staged else None, at, size) for n, at, size in piece.spans]
    try:
        found = bulk.read(piece.blob, regions)
    except MissingBlobError:
        raise DamagedSnapshotError(_MISSING) from None
    if found != piece.sha256:
        raise DamagedSnapshotError(_DIFFERENT)


def _at_once(bulk: Bulk | None) -> int:
    return bulk.connections if bulk else FOR_PIECES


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
        raise DamagedSnapshotError(_MISSING) from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise DamagedSnapshotError(_DIFFERENT)
    return data
