"""Naming TensorBoard's scalars alike in every attempt, and in every run of a sweep."""

import re
import socket
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from spotwake_trainer.protocol import PASSING

_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "evaluation", "test")
_COUNTED = re.compile(r"version_\d+|\d{9,}(\.\d+)?")


class EventNames:
    """A scalar is named by its tag. Its folder is added only where that tells two apart."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lasting: dict[Path, str] = {}
        self._written: set[Path] = set()
        self._turns = Counter[str]()

    def note(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            self._written.add(folder)
            self._lasting_name(folder.parent if folder.name in _SPLITS else folder)

    def name(self, folder: Path, tag: str, owners: dict[str, str]) -> str:
        # `add_scalars("loss", {"val": …})` writes the tag loss to loss_val in the writer's folder.
        above, found, key = str(folder).rpartition(f"/{tag.replace('/', '_')}_")
        if found and Path(above) in self._written:
            folder, tag = Path(above), f"{tag}/{key}"
        if folder.name in _SPLITS:
            folder, tag = folder.parent, f"{folder.name}/{tag}"
        own = self._lasting_name(folder)
        return tag if owners.setdefault(tag, own) == own else f"{own}/{tag}"

    def _lasting_name(self, folder: Path) -> str:
        """Leave out times, hosts and versions. Folders that are then alike go by their turn."""
        if folder not in self._lasting:
            text = str(folder.relative_to(self._root)).encode(errors="replace").decode()
            text = text.replace(f"_{socket.gethostname()}", "").removeprefix("work")
            parts = (PASSING.sub("", _COUNTED.sub("", part)) for part in text.split("/"))
            text = "/".join(filter(None, (part.strip("-_.") for part in parts))) or "work"
            self._turns[text] += 1
            turn = self._turns[text]
            self._lasting[folder] = text if turn == 1 else f"{text}-{turn}"
        return self._lasting[folder]
