"""Users' code and local inputs are stored once for each content, and then named by its hash."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from spotwake.model.fields.files import STORED
from spotwake.model.formats.manifest import Manifest, Piece, Span
from spotwake.model.run import Snapshot
from spotwake.storage import paths
from spotwake.storage.blobs import BLOCK_BYTES, Blobs
from spotwake.storage.snapshots import sending, snapshots
from spotwake.storage.snapshots.files import Files, Source
from spotwake.storage.snapshots.progress import Progress, counter


def upload(blobs: Blobs, files: Mapping[str, Path], progress: Progress | None = None) -> str:
    """Store the files, and return the `spotwake:HASH` that replaces their path in a request."""
    statuses = {name: path.stat() for name, path in files.items()}
    sources = {
        name: Source(files[name], status.st_size, bool(status.st_mode & 0o100))
        for name, status in statuses.items()
    }
    advance = counter(progress, sum(source.size for source in sources.values()))

    def store_once(spans: list[Span], data: memoryview, sha256: str) -> Piece:
        if not blobs.exists(name := paths.upload_piece(sha256)):
            blobs.write_piece(name, data)
        advance(len(data))
        return Piece(blob=name, sha256=sha256, spans=spans)

    content = Files(sources)
    pieces = sending.send(blobs, content, content.cut(BLOCK_BYTES), store_once)
    manifest = content.manifest(pieces).encode()
    sha256 = hashlib.sha256(manifest).hexdigest()
    if not blobs.exists(name := paths.manifest(paths.upload(sha256))):
        blobs.write(name, manifest)
    return f"{STORED}{sha256}"


def download(blobs: Blobs, source: str, folder: Path) -> None:
    snapshots.assemble(blobs, manifest_of(blobs, source), folder)


def manifest_of(blobs: Blobs, source: str) -> Manifest:
    return snapshots.read_manifest(blobs, snapshot_of(source))


def snapshot_of(source: str) -> Snapshot:
    sha256 = source.removeprefix(STORED)
    return Snapshot(prefix=paths.upload(sha256), manifest_sha256=sha256, size=0)
