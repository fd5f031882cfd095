"""This module stores and restores snapshots, checked against a manifest of sizes and hashes.

Each piece is a request of its own. Given blobs that retry, a transfer repeats only what failed.
"""

import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.formats.manifest import Manifest, Piece, overlay
from spotwake.model.run import Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import PIECE_BYTES, Blobs, MissingBlobError
from spotwake.storage.snapshots import placing, sending
from spotwake.storage.snapshots.files import FileChangedError as FileChangedError
from spotwake.storage.snapshots.files import Files, Hashes
from spotwake.storage.snapshots.files import Source as Source
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake.storage.snapshots.progress import Progress as Progress
from spotwake.storage.snapshots.progress import counter

_SCANNED_BYTES = 2 * 1024**2
# A quotation mark within a file's name is escaped, so only a piece's key can match.
_BLOB_KEY = re.compile(rb'"blob":"([^"]+)"')
_LONGEST_KEY_BYTES = 1100
_MISSING = "one of its blobs is missing"
_DIFFERENT = "one of its blobs does not match the stored hash"


def upload_pieces(
    blobs: Blobs,
    prefix: str,
    sources: Mapping[str, Source],
    reusable: Iterable[Piece] = (),
    hashes: Hashes | None = None,
) -> Manifest:
    """Store the files' pieces under the prefix, but for reusable ones. Return the manifest."""
    files = Files(sources)
    # The smallest go last, so that the connections finish at about the same time.
    cuts = sorted(files.cut(PIECE_BYTES), key=lambda spans: -sum(size for _, _, size in spans))
    known = files.known_hashes(hashes or {})
    pieces = sending.send_new(blobs, prefix, files, cuts, reusable, known)
    return files.manifest(sorted(pieces, key=lambda piece: piece.spans))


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
    """Return a snapshot's manifest, with the parts of all nodes merged.

    Where several parts have a file of the same name, that of `node` wins, or else the lowest's.
    """
    if snapshot.parts:
        return as_seen_by(node, read_parts(blobs, snapshot))
    encoded = _read_checked(blobs, paths.manifest(snapshot.prefix), snapshot.manifest_sha256)
    return versions.parse(Manifest, encoded, f"The manifest of {snapshot.prefix}")


def read_parts(blobs: Blobs, whole: Snapshot) -> dict[int, Manifest]:
    """Return the manifest of each node's part of a run's snapshot."""
    manifests = in_parallel(partial(read_manifest, blobs), whole.parts.values())
    return dict(zip(whole.parts, manifests, strict=True))


def as_seen_by(node: int, parts: Mapping[int, Manifest]) -> Manifest:
    """Merge the nodes' parts. Where names collide, `node` wins, or else the lowest node."""
    return overlay([parts[each] for each in sorted(parts, key=lambda each: (each == node, -each))])


def blobs_named_in(blobs: Blobs, part: Snapshot) -> set[str]:
    """Return the names of a snapshot's pieces, without holding its manifest in memory.

    Raise `MissingBlobError` if the manifest has gone.
    """
    manifest = blobs.describe(paths.manifest(part.prefix))
    digest, names, text, is_known = hashlib.sha256(), set[str](), b"", False
    for at in range(0, manifest.size, _SCANNED_BYTES):
        digest.update(chunk := blobs.read_range(manifest.name, at, _SCANNED_BYTES))
        is_known = is_known or (at == 0 and chunk.startswith(b'{"format":1,'))
        text = text[-_LONGEST_KEY_BYTES:] + chunk
        names.update(name.decode(errors="replace") for name in _BLOB_KEY.findall(text))
    if digest.hexdigest() != part.manifest_sha256:
        raise DamagedSnapshotError(_DIFFERENT)
    # A manifest that is written in another way is parsed, which also refuses a later format.
    return names if is_known else {piece.blob for piece in read_manifest(blobs, part).pieces}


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
        advance = counter(progress, sum(piece.size for piece in needed))
        turns = [threading.Lock() for _ in manifest.files]

        def fetch(piece: Piece) -> None:
            try:
                blobs.read_piece(piece.blob, partial(_write_checked, piece, staged, turns))
            except MissingBlobError:
                raise DamagedSnapshotError(_MISSING) from None
            advance(piece.size)

        in_parallel(fetch, needed, blobs.limits.downloads_at_once())
        for index, path in staged.items():
            before_placing(path, folder / files[index].name)
        placing.place(manifest, staged, folder, Path(staging))
    return [folder / file.name for file in files.values()]


def _write_checked(
    piece: Piece, staged: Mapping[int, Path], turns: list[threading.Lock], chunks: Iterable[bytes]
) -> None:
    """Write a piece's bytes to their places in the staged files, and compare their hash.

    Linux lets one thread write to a file at a time, and the others would spin while they wait.
    """
    digest, coming, rest = hashlib.sha256(), (memoryview(chunk) for chunk in chunks), None
    for index, at, length in piece.spans:
        with staged.get(index, Path(os.devnull)).open("r+b") as file:
            file.seek(at)
            while length:
                if not (rest := rest or next(coming, None)):
                    raise DamagedSnapshotError(_DIFFERENT)
                data, rest = rest[:length], rest[length:]
                digest.update(data)
                with turns[index]:
                    length -= file.write(data)
    if rest or next(coming, None) or digest.hexdigest() != piece.sha256:
        raise DamagedSnapshotError(_DIFFERENT)


def _read_checked(blobs: Blobs, name: str, sha256: str) -> bytes:
    try:
        data = blobs.read(name)
    except MissingBlobError:
        raise DamagedSnapshotError(_MISSING) from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise DamagedSnapshotError(_DIFFERENT)
    return data
