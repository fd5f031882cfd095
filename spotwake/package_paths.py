"""The names of stored packages. A worker needs them before it has more than the standard library.

A folder under `PACKAGES` has either an archive, or the versions that some requirements came to.
"""

import hashlib
import json

PACKAGES = "packages/"
FORMAT = 1


def folder(*what_decides_it: object) -> str:
    """The format is part of the name, so that releases with different ones leave each other be."""
    text = json.dumps([FORMAT, *what_decides_it], sort_keys=True)
    return f"{PACKAGES}{hashlib.sha256(text.encode()).hexdigest()[:40]}/"


def folder_of(name: str) -> str:
    return "/".join(name.split("/")[:2]) + "/"


def index(folder: str) -> str:
    return f"{folder}index.json"


def pieces(folder: str, token: str = "") -> str:
    """Return the prefix of all pieces, or of those that one worker has stored."""
    return f"{folder}pieces/{token}"


def versions(folder: str) -> str:
    return f"{folder}versions.json"


def use(folder: str, run_id: str) -> str:
    """Return the name of the blob by which a run keeps the folder from being deleted."""
    return f"{folder}runs/{run_id}"


def user_of(name: str) -> str | None:
    _, is_a_use, run_id = name.partition(use(folder_of(name), ""))
    return run_id if is_a_use else None
