"""This module stores what a node writes to SPOTWAKE_OUTPUT_DIR, as it changes and at the end."""

import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.codes import WarningCode
from spotwake.model.formats.manifest import WORK, Manifest, Piece, overlay
from spotwake.model.run import Snapshot
from spotwake.storage import paths
from spotwake.storage.snapshots import outputs, snapshots
from spotwake.storage.snapshots.files import Hashes
from spotwake.validation import some_of
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.capture import hashes_in
from spotwake_trainer.worker.saves.changes import ChangeTracker
from spotwake_trainer.worker.saves.contents import is_whole
from spotwake_trainer.worker.saves.listing import Listing, Tree
from spotwake_trainer.worker.saves.open_files import open_files
from spotwake_trainer.worker.saves.staging import Staging

# The pause after an upload is this many times its length.
_PAUSE_PER_UPLOAD = 20
# Each upload is several requests, which are paid for, and a log changes all the time.
_PAUSE_FOR_LOGS_SECONDS = 30
_TRIES = 3


class OutputStore:
    """The store keeps one node's outputs. Unlike a checkpoint's, each file is stored once whole."""

    def __init__(
        self, claim: Claim, tree: Tree, staging: Path, warn: Callable[[WarningCode, str], None]
    ) -> None:
        """`tree` has the request's `outputs` too. Until the end, checkpoints store those."""
        self._claim = claim
        self._tree = tree
        self._folder_alone = Tree(tree.folder, tree.work)
        self._staging = staging
        self._warn = warn
        self._changes = ChangeTracker(self._folder_alone, claim.timers.worker.quiet_seconds)
        self._stored: Listing = {}
        self._manifest = Manifest(files=[], pieces=[])
        self._caught_writing: set[str] = set()
        self._said_to_hide: set[str] = set()
        self._uploads = 0
        self._look_at = self._logs_at = 0.0

    @property
    def pieces(self) -> list[Piece]:
        return self._manifest.pieces

    @property
    def largest_new_bytes(self) -> int:
        """Return the size of the largest file that this attempt has stored of the output folder."""
        files = (each for each in self._manifest.files if not each.path.startswith(WORK))
        return max((file.size for file in files), default=0)

    def store_if_changed(self, retry: Retry) -> bool:
        """Store closed files and logs, unless the last check was too recent.

        Return whether anything was stored.
        """
        if (started := time.monotonic()) < self._look_at:
            return False
        if stored := self.store_the_closed_files(retry, also_logs=started >= self._logs_at):
            self._logs_at = started + _PAUSE_FOR_LOGS_SECONDS
        pause = max(
            self._claim.timers.worker.outputs_seconds,
            _PAUSE_PER_UPLOAD * min(time.monotonic() - started, 30),
        )
        self._look_at = time.monotonic() + pause
        return stored

    def store_the_closed_files(self, retry: Retry, *, also_logs: bool = True) -> bool:
        """Store all but the half-written files, if one is new. Return whether this stored any.

        Without `also_logs`, a change to a log alone causes no upload.
        """
        changes, moving = self._changes, set(self._caught_writing)
        for _ in range(_TRIES):
            changes.update()
            entries, left_out = changes.entries, changes.half_written | moving
            new = {
                name
                for name, entry in entries.items()
                if entry.kind != "folder" and self._stored.get(name) != entry
            }
            if not new - left_out - (set() if also_logs else changes.growing | changes.held_open):
                return False
            try:
                self._store(self._folder_alone, entries, left_out, retry)
            except snapshots.FileChangedError as changed:
                # The file is copied from now on, and left for later if it changes even so.
                moving |= {changed.name} & changes.overwritten
                changes.overwritten.add(changed.name)
            else:
                return True
        return False

    def note_an_interruption(self, saves: ChangeTracker) -> None:
        """Remember which output files are half-written as the command is told to stop.

        `saves` tracks the checkpoint's files, which include the request's `outputs` paths.
        """
        self._caught_writing |= {
            name
            for name, file in open_files(self._tree).items()
            if name not in saves.held_open and not self._changes.is_harmless(name, file)
        }
        self._caught_writing |= {name for name in saves.half_written if name.startswith(WORK)}

    def note_a_save_on_request(self) -> None:
        """Forget which files were half-written at the signal, since the command then saved."""
        self._caught_writing.clear()

    def store_at_the_end(self, retry: Retry, *, succeeded: bool, with_the_work: bool) -> Listing:
        """Store the outputs, without half-written files unless `succeeded`. Return the listing.

        `with_the_work` adds the request's `outputs` paths in the working folder.
        """
        tree = self._tree if with_the_work else self._folder_alone
        entries, torn = tree.listing(), set()
        if not succeeded:
            torn = {name for name in entries if self._is_torn(name, entries)}
        if any(name.startswith(WORK) for name in torn):
            # The newest checkpoint has these paths whole, and `fetch` then takes them from there.
            return self.store_at_the_end(retry, succeeded=False, with_the_work=False)
        if torn:
            names = some_of(sorted(map(tree.shown, torn)))
            lost = f"Attempt {self._claim.number} ended while writing {names}, which is lost"
            self._warn("output-lost", lost)
        is_new = any(entries[name] != self._stored.get(name) for name in entries.keys() - torn)
        if succeeded or is_new:
            # Nothing is left that could write, so only a fault of the disk can fail this.
            self._store(tree, entries, torn, retry, is_the_last=True)
        return entries

    def _is_torn(self, name: str, entries: Listing) -> bool:
        entry, stored = entries[name], self._stored.get(name)
        if entry.kind != "file" or entry == stored:
            return False
        if stored and stored.size and not entry.size:  # the command ended while opening it
            return True
        return name in self._caught_writing or is_whole(self._tree.path_of(name)) is False

    def _store(
        self,
        tree: Tree,
        listed: Listing,
        left_out: Collection[str],
        retry: Retry,
        is_the_last: bool = False,
    ) -> None:
        claim, blobs = self._claim, self._claim.blobs.with_retry(retry)
        entries = {name: entry for name, entry in listed.items() if name not in left_out}
        for warning in tree.not_kept(entries):
            self._warn("file-not-stored", warning)
        self._uploads += 1
        prefix = paths.part(claim.run.id, claim.node, claim.number, "outputs", self._uploads)
        reusable = self._manifest.pieces
        if tree.kept:
            newest = claim.own_parts(claim.run.checkpoints[-1:])
            reusable = [*reusable, *snapshots.pieces_of(blobs, newest)]
        capture = Staging(tree, self._staging, self._changes).stage(entries)
        manifest = capture.upload(blobs, prefix, reusable, self._hashes_of_the_unchanged(entries))
        if kept := self._stored.keys() & left_out:
            # The version that was stored last stands in for a file that is being written again.
            manifest = overlay([self._manifest, manifest])
            entries |= {name: self._stored[name] for name in kept}
        merged = self._commit(snapshots.store_manifest(blobs, prefix, manifest), retry)
        self._stored, self._manifest = entries, manifest
        hiding = {each.name for each in merged.hidden if each.later == claim.number}
        # Warn at once the first time, and then only at the end, so as not to crowd out others.
        if (names := sorted(hiding - self._said_to_hide)) and (
            is_the_last or not self._said_to_hide
        ):
            self._said_to_hide.update(names)
            self._warn(
                "output-hidden",
                f"Attempt {claim.number} began with an empty SPOTWAKE_OUTPUT_DIR, and its "
                f"{some_of(names)} hides an earlier attempt's. `spotwake fetch --attempt` gives "
                "each; paths listed as `outputs` are restored instead",
            )

    def _hashes_of_the_unchanged(self, entries: Listing) -> Hashes:
        """Return the hashes of the large files that are stored, so that none is read again."""
        files = ((name, each) for name, each in self._stored.items() if each.kind == "file")
        unchanged = {name: each.inode for name, each in files if each == entries.get(name)}
        return hashes_in(self._manifest, unchanged)

    def _commit(self, part: Snapshot, retry: Retry) -> outputs.Merged:
        """Commit this node's part, and return this node's outputs of all attempts."""
        claim, blobs = self._claim, self._claim.blobs.with_retry(retry)
        commit = partial(transitions.commit_outputs, node=claim.node, part=part)
        run = retry("commit the outputs", lambda: claim.write(commit))
        return outputs.of_one_node(blobs, run, outputs.by_attempt(run), claim.node)
