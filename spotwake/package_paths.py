"""This module names stored packages. A worker needs it while it has only the standard library.

A folder under `PACKAGES` has either a snapshot of installed files, or the versions that pip chose
for some requirements.

`KEY/versions.json` has the newest versions that a run has chosen, and `KEY/runs/RUN` that run's
own. `FILES/manifest.json` is written last and only once, after `FILES/pieces/`. A folder is kept
while it has a `runs/RUN` blob of a remaining run or its sweep. Release 0.1 stored a tar file with
an `index.json` instead, which workers still read.
"""

import hashlib
import json

PACKAGES = "packages/"
FORMAT = 1


def folder(*what_decides_it: object) -> str:
    """Return the folder that is named by a hash of these values, and of `FORMAT`.

    A release that changed `FORMAT` would therefore find none of the versions that runs have chosen.
    """
    text = json.dumps([FORMAT, *what_decides_it], sort_keys=True)
    return f"{PACKAGES}{hashlib.sha256(text.encode()).hexdigest()[:40]}/"


def folder_of(name: str) -> str:
    return "/".join(name.split("/")[:2]) + "/"


def manifest(folder: str) -> str:
    return f"{folder}manifest.json"


def pieces(folder: str, token: str = "") -> str:
    """Return the prefix of all pieces, or of those that one worker has stored."""
    return f"{folder}pieces/{token}/" if token else f"{folder}pieces/"


def versions(folder: str) -> str:
    return f"{folder}versions.json"


def use(folder: str, run_id: str) -> str:
    """Return the name of the blob by which a run keeps the folder from being deleted."""
    return f"{folder}runs/{run_id}"


def user_of(name: str) -> str | None:
    """Return the run whose `use` this blob is, or None if it is another kind of blob."""
    _, is_a_use, run_id = name.partition(use(folder_of(name), ""))
    return run_id if is_a_use else None
