"""Copies of a folder in Blob Storage, checked against a manifest of sizes and hashes.

Each piece is a request of its own. Given blobs that retry, a transfer repeats only what failed.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.manifest import Manifest, Piece, Span, StoredFile
from spotwake.model.run import Snapshot
from spotwake.parallel import in_parallel
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.chunking import cut


class DamagedSnapshotError(SpotwakeError):
    """What is stored does not match its manifest, so no retry can help."""


def store_pieces(files: Mapping[str, Path], place: Callable[[str, bytes], str]) -> Manifest:
    """Cut the files up. `place` is given each piece's hash and bytes, and returns its blob."""
    names = sorted(files)
    entries = [StoredFile.of(name, files[name].stat()) for name in names]

    def store(spans: list[Span]) -> Piece:
        data = b"".join(_read(files[names[index]], at, length) for index, at, length in spans)
        sha256 = hashlib.sha256(data).hexdigest()
        return Piece(blob=place(sha256, data), sha256=sha256, spans=spans)

    sized = [(files[name], entry.size) for name, entry in zip(names, entries, strict=True)]
    return Manifest(files=entries, pieces=in_parallel(store, cut(sized)))


def upload(
    blobs: Blobs, prefix: str, files: Mapping[str, Path], reusable: Iterable[Piece] = ()
) -> Snapshot:
    """Upload the files and then their manifest. The snapshot counts once a record names it."""
    stored = {piece.sha256: piece.blob for piece in reusable}

    def place(sha256: str, data: bytes) -> str:
        if sha256 not in stored:
            blobs.write(paths.piece(prefix, sha256), data)
            stored[sha256] = paths.piece(prefix, sha256)
        return stored[sha256]

    manifest = store_pieces(files, place)
    encoded = manifest.encode()
    blobs.write(paths.manifest(prefix), encoded)
    return Snapshot(
        prefix=prefix,
        manifest_sha256=hashlib.sha256(encoded).hexdigest(),
        size=sum(entry.size for entry in manifest.files),
    )


def read_manifest(blobs: Blobs, snapshot: Snapshot) -> Manifest:
    encoded = _read_checked(blobs, paths.manifest(snapshot.prefix), snapshot.manifest_sha256)
    return versions.parse(Manifest, encoded, f"The manifest of {snapshot.prefix}")


def download(blobs: Blobs, snapshot: Snapshot, folder: Path) -> list[Path]:
    """Put the snapshot's files into the folder. Nothing there changes unless all are whole."""
    manifest = read_manifest(blobs, snapshot)
    targets = [inside(folder, entry.name) for entry in manifest.files]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".spotwake-", dir=folder) as staging:
        staged = [Path(staging, str(index)) for index in range(len(targets))]
        for path, entry in zip(staged, manifest.files, strict=True):
            path.touch(0o777 if entry.executable else 0o666)

        def fetch(piece: Piece) -> None:
            data = memoryview(_read_checked(blobs, piece.blob, piece.sha256))
            if len(data) != sum(length for _, _, length in piece.spans):
                raise DamagedSnapshotError("a file changed while it was being stored")
            for index, at, length in piece.spans:
                with staged[index].open("r+b") as file:
                    file.seek(at)
                    file.write(data[:length])
                data = data[length:]

        in_parallel(fetch, manifest.pieces)
        for path, target in zip(staged, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    return targets


def inside(folder: Path, name: str) -> Path:
    """Return where a stored file of this name goes, and refuse a name that leads outside."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise DamagedSnapshotError(f"{name!r} lies outside its folder")
    return folder / path


def _read_checked(blobs: Blobs, name: str, sha256: str) -> bytes:
    try:
        data = blobs.read(name)
    except MissingBlobError:
        raise DamagedSnapshotError("one of its blobs is missing") from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise DamagedSnapshotError("one of its blobs does not match the stored hash")
    return data


def _read(path: Path, at: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(at)
        return file.read(length)
