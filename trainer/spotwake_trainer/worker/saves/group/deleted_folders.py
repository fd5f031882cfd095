"""When one node deletes an old save's folder, the other nodes stop storing their shards of it."""

import os
from dataclasses import replace
from pathlib import PurePosixPath

from spotwake.model.formats.manifest import decoded, encoded
from spotwake.model.run import Run
from spotwake_trainer.worker.saves.instants.instant import Instant
from spotwake_trainer.worker.saves.listing import TICK_SECONDS, Listing, Tree

_REPORTED_FOLDERS = 20


class DeletedFolders:
    """This class reports the folders that this node has deleted, and follows the others' reports.

    Scripts are written for a shared disk, where rank 0 alone deletes an old save with the shards
    of all ranks. Here the other nodes' shards stay on their disks, and are only no longer stored.
    """

    def __init__(self, tree: Tree, node: int) -> None:
        self._tree, self._node = tree, node
        self._folders: set[str] = set()
        self._deleted_here: list[str] = []
        self._deleted_elsewhere: set[str] = set()
        self._save_began = 0.0

    def report(self, entries: Listing) -> list[str]:
        """Compare the listing with earlier ones. Return lately deleted folders, percent-encoded."""
        absent = self._folders - entries.keys()
        # A listing also lacks the folders that only another node stores.
        gone = {name for name in absent if not os.path.lexists(self._tree.path_of(name))}
        self._folders -= gone
        self._folders.update(name for name, entry in entries.items() if entry.kind == "folder")
        outermost = sorted(name for name in gone if name.rpartition("/")[0] not in gone)
        names = [name for name in (*self._deleted_here, *outermost) if name not in entries]
        self._deleted_here = names[-_REPORTED_FOLDERS:]
        return list(map(encoded, self._deleted_here))

    def applied_to(self, save: Instant, run: Run) -> Instant:
        """Return the save with this node's deleted folders listed, and the peers' left out."""
        entries, self._save_began = save.capture.entries, save.habits.save_began
        habits = save.habits.model_copy(update={"deleted_folders": self.report(entries)})
        left_over = self._left_over(run, entries)
        return replace(save, habits=habits, capture=save.capture.only(lambda n: n not in left_over))

    def leave_out_for_good(self, run: Run) -> None:
        """Keep what other nodes have deleted out of the outputs too, once the command has ended."""
        if self._deleted_elsewhere:
            self._tree.foreign.update(self._left_over(run, self._tree.listing()))

    def _left_over(self, run: Run, entries: Listing) -> Listing:
        """Return the entries in folders that another node has deleted.

        A folder is spared if anything in it is as new as this node's newest save.
        """
        for checkpoint in run.checkpoints:
            for node, part in checkpoint.parts.items():
                if node != self._node and part.habits:
                    self._deleted_elsewhere.update(map(decoded, part.habits.deleted_folders))
        by_folder: dict[str, Listing] = {}
        for name in entries if self._deleted_elsewhere else ():
            above = (name, *map(str, PurePosixPath(name).parents))
            for folder in self._deleted_elsewhere.intersection(above):
                by_folder.setdefault(folder, {})[name] = entries[name]
        began_ns = (self._save_began - TICK_SECONDS) * 1e9
        return {
            name: entry
            for inside in by_folder.values()
            if all(each.modified_ns < began_ns for each in inside.values())
            for name, entry in inside.items()
        }
