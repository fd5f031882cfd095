"""This module decides where on the disk each object of a remote input goes."""

from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from spotwake.errors import SpotwakeError
from spotwake.storage.snapshots import placing

Download = Callable[[], object]
"""A download fetches one file, or one range of a file, when it is called."""


def places_of(sizes: Mapping[str, int], prefix: str, folder: Path) -> dict[str, Path]:
    """Return where each object goes that the source covers, given the objects' sizes by key.

    A source names either one object or a folder of them, so `data` does not cover `data2/x`.
    """
    under = f"{prefix.rstrip('/')}/" if prefix.strip("/") else ""
    names = {
        key: PurePosixPath(key.removeprefix(under).lstrip("/"))
        for key in sizes
        if key.startswith(under)
    }
    # Consoles, Hadoop and Data Lake each leave an empty object to stand for a folder.
    folders = {parent for name in names.values() for parent in name.parents}
    for key, name in list(names.items()):
        if key.endswith(("/", "_$folder$")) or (name in folders and not sizes[key]):
            del names[key]
        elif name in folders:
            raise SpotwakeError(f"{key} is both a file and a folder there, which no disk can hold")
    if prefix in sizes and not prefix.endswith("/") and (sizes[prefix] or not names):
        names[prefix] = PurePosixPath(prefix.rpartition("/")[2])
    return {key: place_of(folder, str(name)) for key, name in names.items()}


def place_of(folder: Path, name: str) -> Path:
    """Return the path of a name inside the folder, and create its parent folders."""
    target = placing.inside(folder, name)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
