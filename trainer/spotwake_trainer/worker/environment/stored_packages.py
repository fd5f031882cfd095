"""This module keeps installed files in Blob Storage, as a snapshot: a manifest and its pieces."""

import stat
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from spotwake import package_paths
from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.formats.manifest import Manifest, StoredLink, encoded
from spotwake.model.run import Run
from spotwake.parallel import many_at_once
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.snapshots import snapshots
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake_trainer.worker.environment import tar_migration


def note_use(blobs: Blobs, folder: str, run: Run) -> None:
    """Keep the folder from deletion for as long as the run, or any run of its sweep, is stored."""
    for user in filter(None, [run.id, run.sweep]):
        blobs.write(package_paths.use(folder, user), b"")


def store(blobs: Blobs, folder: str, files: Callable[[], Mapping[str, Path]]) -> bool:
    """Store the files, and return False if another worker has stored its own meanwhile.

    `files` is called before and after the upload, and can raise if they have changed. The manifest
    is written last, so that nobody reads a snapshot of which only a part is there.
    """
    own, name = package_paths.pieces(folder, uuid.uuid4().hex), package_paths.manifest(folder)
    manifest = _upload(blobs, own, files()).encode()
    files()
    # An earlier try may have got through, and only its reply been lost.
    has_won = blobs.create(name, manifest) or blobs.read(name) == manifest
    # The worker whose manifest was stored deletes all other uploads. Any other deletes its own.
    found = blobs.names(package_paths.pieces(folder)) + blobs.names(tar_migration.index(folder))
    many_at_once(blobs.delete, [each for each in found if each.startswith(own) != has_won])
    return has_won


def fetch(blobs: Blobs, folder: str, target: Path) -> bool:
    """Add the stored files to the target. Return False if the folder has none.

    A damaged copy is deleted, so that it can be stored anew, and DamagedSnapshotError is raised.
    """
    try:
        data = blobs.read(name := package_paths.manifest(folder))
    except MissingBlobError:
        return tar_migration.fetch(blobs, folder, target)
    try:
        manifest = versions.parse(Manifest, data, "Its manifest")
        snapshots.assemble(blobs, manifest, target, on_a_node=True)
    except SpotwakeError as error:
        blobs.delete(name)
        raise DamagedSnapshotError(str(error)) from None
    return True


def _upload(blobs: Blobs, prefix: str, files: Mapping[str, Path]) -> Manifest:
    statuses = {name: path.lstat() for name, path in files.items()}
    links = [name for name, status in statuses.items() if stat.S_ISLNK(status.st_mode)]
    sources = {
        name: snapshots.Source(files[name], statuses[name].st_size)
        for name in statuses.keys() - links
    }
    manifest = snapshots.upload_pieces(blobs, prefix, sources)
    for name, file in zip(sorted(sources), manifest.files, strict=True):
        # Python uses bytecode only while its source has the same modification time.
        file.mode, file.modified_ns = statuses[name].st_mode & 0o777, statuses[name].st_mtime_ns
    manifest.links = [
        StoredLink.named(name, target=encoded(str(files[name].readlink()))) for name in links
    ]
    return manifest
