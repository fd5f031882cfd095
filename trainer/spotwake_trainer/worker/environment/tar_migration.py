"""This module reads the packages that release 0.1 stored, since a build may not be repeatable.

They are a tar file that is cut into pieces, each compressed by zlib and named by its hash. An index
lists the pieces in order. Nothing writes this format any more.
"""

import hashlib
import json
import os
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import IO

from spotwake.parallel import in_parallel
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake.storage.snapshots.placing import DamagedSnapshotError, inside

_PIECE_BYTES = 8_000_000
_DAMAGE = (DamagedSnapshotError, MissingBlobError, KeyError, ValueError, TypeError)


def index(folder: str) -> str:
    return f"{folder}index.json"


def fetch(blobs: Blobs, folder: str, target: Path) -> bool:
    """Do as `stored_packages.fetch` does. After an error, the target may have some of the files."""
    if not blobs.exists(index(folder)):
        return False
    try:
        with tempfile.TemporaryFile(dir=target.parent) as tar:
            _download(blobs, json.loads(blobs.read(index(folder)))["pieces"], tar)
            with tarfile.open(fileobj=tar, mode="r:") as archive:
                _extract(archive, target)
    except (*_DAMAGE, tarfile.TarError, zlib.error) as error:
        blobs.delete(index(folder))
        raise DamagedSnapshotError(f"its tar file cannot be read: {error}") from None
    return True


def _download(blobs: Blobs, names: list[str], tar: IO[bytes]) -> None:
    def download(number: int) -> None:
        piece = blobs.read_piece(names[number], b"".join)
        if hashlib.sha256(piece).hexdigest() != names[number].rpartition("/")[2]:
            raise DamagedSnapshotError("a piece does not match its hash")
        os.pwrite(tar.fileno(), zlib.decompress(piece), number * _PIECE_BYTES)

    in_parallel(download, range(len(names)))


def _extract(archive: tarfile.TarFile, target: Path) -> None:
    """Extract by hand, since `extractall` has no filter before Python 3.11.4."""
    # Links come last, so that no file is written through one.
    for entry in sorted(archive, key=tarfile.TarInfo.issym):
        (path := inside(target, entry.name)).parent.mkdir(parents=True, exist_ok=True)
        if entry.issym():
            path.symlink_to(entry.linkname)
        elif source := archive.extractfile(entry):
            with path.open("wb") as file:
                shutil.copyfileobj(source, file)
            path.chmod(entry.mode)
            os.utime(path, (entry.mtime, entry.mtime))
