"""This module keeps a restored checkpoint if the command ignores it or empties its logs."""

import time
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model import transitions
from spotwake.model.formats.manifest import decoded
from spotwake.model.restoring import holds_a_save
from spotwake.model.run import KeptBecause, Run, Snapshot
from spotwake.validation import some_of
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.capture import Capture
from spotwake_trainer.worker.saves.instants.watcher import SaveWatcher
from spotwake_trainer.worker.saves.listing import TICK_SECONDS, Listing
from spotwake_trainer.worker.saves.restored_files import (
    EmptiedCheck,
    ReadCheck,
    path_of_the_newest_save,
)


class Resuming:
    """This finds the save for one node's command, and detects if the command restarts instead."""

    def __init__(self, claim: Claim, status: StatusReporter, saves: SaveWatcher) -> None:
        self._claim, self._status, self._saves, self._tree = claim, status, saves, saves.tree
        self._reads = ReadCheck(self._tree, {}, {})
        self._tables = EmptiedCheck(self._tree, {}, [])
        self._started = time.time()
        self.path: Path | None = None

    @property
    def began(self) -> float:
        """Return the Unix time of the command's start, less the resumed save's training seconds."""
        before = None if self._status.ignored_the_checkpoint else self._status.restored
        return self._started - (before.trained_seconds if before else 0)

    def start(self, entries: Listing) -> None:
        """Begin to watch the restored entries, just before the command starts."""
        self._started = time.time()
        if not (restored := self._status.restored):
            return
        earlier = (each.activities.get("training") for each in self._claim.run.attempts[:-1])
        first = min((at.timestamp() for at in earlier if at), default=0) if restored.attempt else 0
        # An older file came with the code, and may be the script itself.
        since_ns = (first - TICK_SECONDS) * 1e9
        written = {name: each for name, each in entries.items() if each.modified_ns > since_ns}
        self._reads = ReadCheck(self._tree, written, entries)
        if holds_a_save(self._claim.run, restored):
            habits = restored.parts.get(0, restored).habits
            self.path = path_of_the_newest_save(self._tree, written or entries, habits)
        own = (part.habits for part in self._claim.own_parts([restored]) if part.habits)
        logs = [decoded(name) for habits in own for name in habits.logs]
        self._tables = EmptiedCheck(self._tree, written, logs)

    def look(self) -> None:
        self._status.read_the_checkpoint = self._reads.look()

    def check(self, capture: Capture, retry: Retry) -> None:
        """Check for an ignored save and emptied logs, before an upload changes access times."""
        self._check_that_it_resumed(capture, retry)
        self._check_the_logs(capture, retry)
        self._reads.stop_watching({n for n, file in capture.files.items() if not file.is_a_copy})

    def close(self) -> None:
        self._reads.stop_watching()

    def _check_that_it_resumed(self, capture: Capture, retry: Retry) -> None:
        status, was_ignored = self._status, self._status.ignored_the_checkpoint
        has_begun_anew = self._reads.has_begun_anew(capture.entries, self._saves.changes.growing)
        self.look()
        # One rank can load the save for all, so only node 0 can tell that none has.
        is_ignored = (has_begun_anew or was_ignored) and not self._claim.node
        status.ignored_the_checkpoint = is_ignored = is_ignored and not status.read_the_checkpoint
        said = (
            f"Attempt {self._claim.number} did not read the save that was restored for it, so it "
            "has started again from step 0. Have the script load it if it is there, or give the "
            "flag that makes it do so as `resume_args`"
        )
        status.warn_for_now("checkpoint-ignored", said if is_ignored else None)
        if is_ignored != was_ignored:
            self._keep(status.restored if is_ignored else None, "ignored", retry)

    def _check_the_logs(self, capture: Capture, retry: Retry) -> None:
        """If the command has emptied a log, keep the last checkpoint that has its old rows."""
        if not (emptied := self._tables.emptied_in(capture)):
            return
        newest = self._claim.run.checkpoints[-1]
        holder = newest if newest.attempt == self._claim.number else self._status.restored
        assert holder
        self._status.warn(
            "log-begun-anew",
            f"Attempt {self._claim.number} began {some_of(sorted(map(self._tree.shown, emptied)))} "
            f"anew. `spotwake fetch --checkpoint {holder.number}` has the earlier rows; open such "
            "a file for appending to keep them in one",
        )
        self._keep(holder, "emptied", retry)
        self._tables.forget(emptied)

    def _keep(self, checkpoint: Snapshot | None, because: KeptBecause, retry: Retry) -> None:
        """Write the attempt's events to the record, and exempt any `checkpoint` from pruning."""

        def keep(run: Run) -> None:
            self._status.add_events(run)
            if checkpoint:
                transitions.keep_checkpoint(run, checkpoint, because)

        retry("keep a checkpoint", lambda: self._claim.write(keep))
