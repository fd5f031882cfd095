"""This module gives a TensorBoard scalar the same name in every attempt and run of a sweep.

Folders that differ only in a timestamp, a host, a random id or Lightning's `version_N` continue one
curve from attempt to attempt. Within an attempt they are told apart by their order, as in
`lightning_logs-2/loss`.
"""

import re
import socket
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from spotwake_trainer.protocol import VOLATILE_NAME_PARTS

_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "evaluation", "test")
_VERSION_OR_TIMESTAMP = re.compile(r"version_\d+|\d{9,}(\.\d+)?")


class EventNames:
    """`EventNames` names a scalar by its tag, and adds its folder if two folders share the tag."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stable_names: dict[Path, str] = {}
        self._written: set[Path] = set()
        self._name_counts = Counter[str]()

    def note(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            self._written.add(folder)
            self._stable_name(folder.parent if folder.name in _SPLITS else folder)

    def name(self, folder: Path, tag: str, owners: dict[str, str]) -> str:
        # `add_scalars("loss", {"val": …})` writes the tag loss to loss_val in the writer's folder.
        above, found, key = str(folder).rpartition(f"/{tag.replace('/', '_')}_")
        if found and Path(above) in self._written:
            folder, tag = Path(above), f"{tag}/{key}"
        if folder.name in _SPLITS:
            folder, tag = folder.parent, f"{folder.name}/{tag}"
        own = self._stable_name(folder)
        return tag if owners.setdefault(tag, own) == own else f"{own}/{tag}"

    def _stable_name(self, folder: Path) -> str:
        """Return a name for the folder that is the same in every attempt.

        The name leaves out timestamps, host names and version numbers. Folders whose names are then
        equal are numbered in the order in which they were first seen.
        """
        if folder not in self._stable_names:
            text = str(folder.relative_to(self._root)).encode(errors="replace").decode()
            text = text.replace(f"_{socket.gethostname()}", "").removeprefix("work")
            parts = (
                VOLATILE_NAME_PARTS.sub("", _VERSION_OR_TIMESTAMP.sub("", part))
                for part in text.split("/")
            )
            text = "/".join(filter(None, (part.strip("-_.") for part in parts))) or "work"
            self._name_counts[text] += 1
            count = self._name_counts[text]
            self._stable_names[folder] = text if count == 1 else f"{text}-{count}"
        return self._stable_names[folder]
