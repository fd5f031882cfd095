"""A node that stays for another attempt keeps its inputs, as they were fetched."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.saves.listing import Listing, Tree


class KeptDisk:
    """Only the inputs are kept between attempts, so the command starts as on a new node."""

    def __init__(self, scratch: Path, shared_memory: Path) -> None:
        self._scratch, self._shared_memory = scratch, shared_memory
        self._fetched: Listing | None = None
        self._is_used = False
        self._aside: TemporaryDirectory[str] | None = None

    @property
    def has_the_inputs(self) -> bool:
        return self._fetched is not None

    def note_the_inputs(self, folders: Folders) -> None:
        self._fetched = self._fetched or _listing(folders.input)

    def new_folders(self) -> Folders:
        """Return empty folders. Earlier ones are only moved aside, so no heartbeat is delayed."""
        if self._is_used:
            self._aside = TemporaryDirectory(dir=self._scratch)
            Folders(self._scratch).root.replace(self._aside.name)
        self._is_used = True
        return Folders(self._scratch)

    def take_back(self, folders: Folders) -> None:
        """Restore the last attempt's inputs unless one has changed, and delete its other files."""
        aside, self._aside = self._aside, None
        if not aside:
            return
        fetched, self._fetched = self._fetched, None
        with aside:
            # Ranks that were killed leave their files there, which count as the pod's memory.
            if self._shared_memory.is_mount():
                shutil.rmtree(self._shared_memory, ignore_errors=True)
            found = _listing(inputs := Path(aside.name, folders.input.name))
            if fetched is None or any(_differs(found, fetched, name) for name in fetched):
                return
            # What the command has added may be half-written.
            for number, name in enumerate(sorted(found.keys() - fetched.keys())):
                if os.path.lexists(inputs / name):
                    (inputs / name).rename(Path(aside.name, f"added-{number}"))
            inputs.replace(folders.input)
            self._fetched = fetched


def _listing(folder: Path) -> Listing:
    return Tree(folder, folder).listing()


def _differs(found: Listing, fetched: Listing, name: str) -> bool:
    if name in found and found[name].kind == fetched[name].kind == "folder":
        return False  # its timestamp changes with each file that is added
    return found.get(name) != fetched[name]
