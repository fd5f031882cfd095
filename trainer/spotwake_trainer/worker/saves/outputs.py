"""This module stores what a node writes to SPOTWAKE_OUTPUT_DIR, as it changes and at the end."""

import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.codes import WarningCode
from spotwake.model.manifest import WORK, Manifest, Piece, overlay
from spotwake.model.run import Snapshot
from spotwake.storage import paths
from spotwake.storage.snapshots import outputs, snapshots
from spotwake.validation import some_of
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.capture import Capture
from spotwake_trainer.worker.saves.detection import file_kinds
from spotwake_trainer.worker.saves.listing import Listing, Tree

# Every file is hashed each time, so the pause after an upload is this many times its length.
_PAUSE_PER_UPLOAD = 20
# Each upload is several requests, which are paid for, and a log changes all the time.
_PAUSE_FOR_LOGS_SECONDS = 30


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
        self._seen: Listing = {}
        self._stored: Listing = {}
        self._manifest = Manifest(files=[], pieces=[])
        self._overwritten: set[str] = set()
        self._moved_before: set[str] = set()
        self._caught_writing: set[str] = set()
        self._said_to_hide: set[str] = set()
        self._uploads = 0
        self._look_at = self._logs_at = 0.0

    @property
    def pieces(self) -> list[Piece]:
        return self._manifest.pieces

    def store_if_changed(self, retry: Retry) -> bool:
        """Store the files that have come to rest, and the logs. Return whether any were new."""
        if (started := time.monotonic()) < self._look_at:
            return False
        previous, entries = self._seen, self._folder_alone.listing()
        self._seen, stored = entries, False
        changed = {name for name, entry in entries.items() if self._stored.get(name) != entry}
        if changed := {name for name in changed if entries[name].kind != "folder"}:
            logs = set(filter(file_kinds.is_log, changed))
            moving = {name for name in changed if previous.get(name) != entries[name]}
            # One that is saved again between any two looks never rests, so it is taken as found.
            overdue = moving & self._moved_before if started >= self._logs_at else set()
            self._moved_before = moving
            self._overwritten |= overdue - logs
            in_flux = ((moving - overdue) | self._folder_alone.being_written()) - logs
            if changed - in_flux - logs or (logs and started >= self._logs_at):
                stored = self._store(self._folder_alone, entries, in_flux, retry)
        # A file that changed before it was copied gets another chance at the next look.
        if stored:
            self._logs_at = started + _PAUSE_FOR_LOGS_SECONDS
        pause = max(
            self._claim.timers.worker.outputs_seconds,
            _PAUSE_PER_UPLOAD * min(time.monotonic() - started, 30),
        )
        self._look_at = time.monotonic() + pause
        return stored

    def note_an_interruption(self) -> None:
        self._caught_writing |= self._tree.being_written()

    def store_at_the_end(self, retry: Retry, *, succeeded: bool, with_the_work: bool) -> Listing:
        """Store all that is there, except files that were left half-written. Return the listing."""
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
            self._store(tree, entries, torn, retry, must=True)
        return entries

    def _is_torn(self, name: str, entries: Listing) -> bool:
        entry = entries[name]
        if entry.kind != "file" or entry == self._stored.get(name) or file_kinds.is_log(name):
            return False
        path = self._tree.path_of(name)
        whole = file_kinds.is_whole(path)
        was_open = name in self._caught_writing and not file_kinds.is_text(path)
        return whole is False or (whole is None and was_open)

    def _store(
        self,
        tree: Tree,
        listed: Listing,
        left_out: Collection[str],
        retry: Retry,
        must: bool = False,
    ) -> bool:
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
        logs = set(filter(file_kinds.is_log, entries))
        try:
            capture = Capture(tree, entries, logs, overwritten=self._overwritten)
            manifest = capture.upload(blobs, prefix, self._staging, reusable)
        except snapshots.FileChangedError as changed:
            if must:
                raise
            self._overwritten.add(changed.name)
            return False
        if kept := self._stored.keys() & left_out:
            # The version that was stored last stands in for a file that is being written again.
            manifest = overlay([self._manifest, manifest])
            entries |= {name: self._stored[name] for name in kept}
        merged = self._commit(snapshots.store_manifest(blobs, prefix, manifest), retry)
        self._stored, self._manifest = entries, manifest
        hiding = {each.name for each in merged.hidden if each.later == claim.number}
        # The first at once and the rest at the end, or these would crowd out other warnings.
        if (names := sorted(hiding - self._said_to_hide)) and (must or not self._said_to_hide):
            self._said_to_hide.update(names)
            self._warn(
                "output-hidden",
                f"Attempt {claim.number} began with an empty SPOTWAKE_OUTPUT_DIR, and its "
                f"{some_of(names)} hides an earlier attempt's. `spotwake fetch --attempt` gives "
                "each; paths listed as `outputs` are restored instead",
            )
        return True

    def _commit(self, part: Snapshot, retry: Retry) -> outputs.Merged:
        """Commit this node's part, and return this node's outputs of all attempts."""
        claim, blobs = self._claim, self._claim.blobs.with_retry(retry)
        commit = partial(transitions.commit_outputs, node=claim.node, part=part)
        run = retry("commit the outputs", lambda: claim.write(commit))
        return outputs.of_one_node(blobs, run, outputs.by_attempt(run), claim.node)
