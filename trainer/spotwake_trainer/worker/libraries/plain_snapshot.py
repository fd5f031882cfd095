"""This module restores the worker's own libraries, before the worker has obstore or pydantic."""

import hashlib
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from spotwake import package_paths
from spotwake.parallel import in_parallel

Read = Callable[[str], bytes | None]
"""A function that reads a blob, or returns None if that is missing."""

_PIECES_AT_ONCE = 12


class DamagedLibrariesError(Exception):
    """The manifest cannot be read, or a piece is missing or is not what was stored."""


def restore(folder: str, read: Read, target: Path) -> bool:
    """Put the stored files into an empty folder. Return False if there is no snapshot.

    After an error, the target may have some of the files.
    """
    if (encoded := read(package_paths.manifest(folder))) is None:
        return False
    try:
        manifest = json.loads(encoded)
        paths = [_place_of(file, target) for file in manifest["files"]]
        for path in paths:
            path.touch()
        in_parallel(partial(_write_piece, read, paths), manifest["pieces"], _PIECES_AT_ONCE)
        for file, path in zip(manifest["files"], paths, strict=True):
            path.chmod(file["mode"] & 0o777)
            os.utime(path, ns=(file["modified_ns"], file["modified_ns"]))
        # Links come last, so that no file is written through one.
        for link in manifest["links"]:
            _place_of(link, target).symlink_to(unquote(link["target"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DamagedLibrariesError("their manifest cannot be read") from None
    return True


def _place_of(entry: dict[str, Any], target: Path) -> Path:
    if entry["path"].startswith("/") or ".." in entry["path"].split("/"):
        raise DamagedLibrariesError("their manifest names a file outside its folder")
    path: Path = target / entry["path"]
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_piece(read: Read, paths: list[Path], piece: dict[str, Any]) -> None:
    data = read(piece["blob"])
    if data is None or hashlib.sha256(data).hexdigest() != piece["sha256"]:
        raise DamagedLibrariesError("a piece is missing, or does not match its hash")
    rest = memoryview(data)
    for index, at, length in piece["spans"]:
        with paths[index].open("r+b") as file:
            file.seek(at)
            file.write(rest[:length])
        rest = rest[length:]
