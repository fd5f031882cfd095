"""Users' code and local inputs: stored once for each content, and then named by its hash."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from spotwake.model.manifest import Manifest
from spotwake.model.request import STORED
from spotwake.model.run import Snapshot
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import snapshots


def upload(
    blobs: Blobs, files: Mapping[str, Path], progress: snapshots.Progress | None = None
) -> str:
    """Store the files, and return what stands for them in a request."""

    def store_once(name: str, data: bytes) -> str:
        if not blobs.exists(name):
            blobs.write(name, data)
        return name

    statuses = {name: path.stat() for name, path in files.items()}
    sources = {
        name: snapshots.Source(files[name], status.st_size, bool(status.st_mode & 0o100))
        for name, status in statuses.items()
    }
    manifest = snapshots.store_pieces(
        sources, lambda sha256, data: store_once(paths.upload_piece(sha256), data), progress
    ).encode()
    sha256 = hashlib.sha256(manifest).hexdigest()
    store_once(paths.manifest(paths.upload(sha256)), manifest)
    return f"{STORED}{sha256}"


def download(blobs: Blobs, source: str, folder: Path) -> None:
    snapshots.assemble(blobs, manifest_of(blobs, source), folder)


def manifest_of(blobs: Blobs, source: str) -> Manifest:
    return snapshots.read_manifest(blobs, snapshot_of(source))


def snapshot_of(source: str) -> Snapshot:
    sha256 = source.removeprefix(STORED)
    return Snapshot(prefix=paths.upload(sha256), manifest_sha256=sha256, size=0)
