"""This module decides what one node of an attempt restores and stores, and when."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.run import Ending
from spotwake_trainer.protocol import Hole, is_the_helpers, probe_beside
from spotwake_trainer.worker.attempt.ending import Exit
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting.save_warnings import SaveWarnings
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.resuming import Resuming
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.group.deleted_folders import DeletedFolders
from spotwake_trainer.worker.saves.group.offers import Offers
from spotwake_trainer.worker.saves.instants import declarations
from spotwake_trainer.worker.saves.instants.instant import Instant
from spotwake_trainer.worker.saves.instants.watcher import SaveWatcher
from spotwake_trainer.worker.saves.listing import Tree
from spotwake_trainer.worker.saves.memory_files import MemoryFile
from spotwake_trainer.worker.saves.outputs import OutputStore
from spotwake_trainer.worker.saves.publish import Publisher
from spotwake_trainer.worker.saves.restore import Restored, put_in_place, restore

# A command that was asked to stop gets this long to exit, and so to flush its logs, after a save.
_EXIT_SECONDS = 6


class Storing:
    """This stores one node's checkpoint folder, its output folder and the request's `outputs`.

    Every node is given the files of all nodes, and stores only those that it has written itself.
    """

    def __init__(
        self, claim: Claim, folders: Folders, stop: StopSignal, status: StatusReporter
    ) -> None:
        assert claim.run.request
        self._claim, self._stop, self._status = claim, stop, status
        self._tree = tree = Tree(folders.checkpoint, folders.work, claim.run.request.outputs)
        quiet_seconds = claim.timers.worker.quiet_seconds
        self.saves = SaveWatcher(
            tree, folders.staging, lambda: status.helper_is_training, quiet_seconds
        )
        self._offers = Offers(claim, self.saves)
        self._publisher = Publisher(claim, self.saves, self._offers)
        output_tree = replace(tree, folder=folders.output)
        self._outputs = OutputStore(claim, output_tree, folders.staging, status.warn)
        self._warnings = SaveWarnings(claim, status, self.saves, self._offers)
        self._deleted = DeletedFolders(tree, claim.node)
        self._restored: Restored | None = None
        self._newest = claim.run.checkpoints[-1:]
        self._noted_print = 0.0
        self._progress_file = folders.progress
        self._resuming = Resuming(claim, status, self.saves)
        self.command_ended = False
        self.printed_after = 0.0
        """The command's latest output came after this Unix time."""
        self.before_a_save: Callable[[], None] = lambda: None

    def restore(self) -> None:
        claim, retry = self._claim, Retry(check=self._stop.raise_if_given)
        self._restored = restore(claim, self._tree, retry, self._status.warn)
        if self._restored:
            self._status.restored = self._restored.checkpoint
            # A commit needs the restored checkpoint in the record, and may precede a heartbeat.
            if self._status.restored != claim.run.checkpoints[-1]:
                retry("note the checkpoint", self._status.send)

    def start(self) -> None:
        """Get ready for the command. The code must be in the working folder by now."""
        entries = put_in_place(self._claim, self._tree, self._restored)
        self._restored = None  # the manifest of many files is large
        parts = self._claim.own_parts(filter(None, [self._status.restored]))
        self.saves.start(entries.keys(), parts[0].habits if parts else None)
        self._deleted.report(entries)
        self._resuming.start(entries)
        self._warnings.start()
        if self._claim.run.probe:
            probe_beside(self._progress_file).write_text(self._claim.run.probe)

    @property
    def resume_from(self) -> Path | None:
        """Return the path of the restored save, if the command should load one."""
        return self._resuming.path

    @contextmanager
    def listening(self, after_a_save: Callable[[], None]) -> Iterator[None]:
        """Listen for the helper's messages about its saves while the block lasts."""

        def answer(event: str, taken: float) -> None:
            with self._warning_of_file_errors():
                self.saves.hear_from_the_helper(event, taken)
            after_a_save()

        def take(file: int, memory: int, holes: list[Hole]) -> bool:
            # A command that goes on may load the save again, and needs all of it on the disk.
            path = Path(f"/proc/self/fd/{file}").readlink()
            if is_taken := bool(self._stop.stops and self._tree.name_of(path)):
                taken = MemoryFile(file, memory, holes)
                self._tree.in_memory[taken.inode] = taken
            return is_taken

        with declarations.listening(self._progress_file, answer, take):
            yield

    def close(self) -> None:
        """Close the restored files and free the save's shared memory, for the next attempt."""
        self._resuming.close()
        self._tree.in_memory.clear()

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Pause the command while the block signals it, and record its half-written files."""
        with self.saves.interrupting():
            self._outputs.note_an_interruption(self.saves.changes)
            yield

    def watch(self) -> None:
        """Look for a new save in the folders, and for a new checkpoint in the record."""
        if (newest := self._claim.run.checkpoints[-1:]) != self._newest:
            self._newest = newest
            # The write of any node can have committed it, and so have made older parts useless.
            if self._claim.has_peers:
                self._publisher.prune_due = True
            if newest and not newest[0].logs_only:
                self._warnings.note_a_checkpoint()
        with self._warning_of_file_errors():
            self.saves.look()
        if self.printed_after != self._noted_print:
            self._noted_print = self.printed_after
            self.saves.note_a_print()
        self._resuming.look()
        alive_at = max(self.printed_after, self.saves.changes.written_at)
        if alive_at != self._offers.alive_at and not self._stop.stops:
            self._offers.alive_at = alive_at
        self._warnings.check()

    def publish(self) -> None:
        """Store whatever is new and whole, while the command runs."""
        stops = self._stop.stops
        if any(stop.cause == "wrong resume" for stop in stops):
            return
        save = self._offers.next_save()
        with self._warning_of_file_errors():
            if save and self._may_get_more_rows(save):
                self._publisher.start_ahead(save, Retry(check=self._stop.raise_if_out_of_time))
            elif save:
                self._publish(save, Retry(check=partial(self._raise_if_superseded, save)))
            # The last save goes ahead of the outputs, which are stored again after it.
            until_stopped = Retry(check=self._stop.raise_if_given)
            if not stops and self._outputs.store_if_changed(until_stopped):
                self._publisher.prune_due = True
        may_prune = self._publisher.prune_due and not self._stop.has("notice")
        if may_prune and (refusal := self._publisher.prune_if_due()):
            self._status.warn(
                "pruning-failed", f"Older checkpoints could not be deleted: {refusal}"
            )

    def store_a_success(self) -> None:
        self._tree.folder.parent.stat()  # raises if the command has deleted the run's folders
        retry = Retry(check=self._stop.raise_if_out_of_time)
        self._deleted.leave_out_for_good(self._claim.run)
        stored = self._outputs.store_at_the_end(retry, succeeded=True, with_the_work=True)
        self._warnings.check_the_outputs(stored)

    def store_the_final_checkpoint(self) -> None:
        save = self.saves.final_state()
        self._warnings.check_a_success(self._outputs.largest_new_bytes)
        if save:
            retry = Retry(check=self._stop.raise_if_out_of_time)
            self._publish(save, retry, reuse_outputs=True)
        self._offers.command_ended = "in order"

    def store_the_last_save(self, result: Exit, ending: Ending) -> None:
        if self._stop.has("wrong resume"):
            return
        # The ranks here can save because another node's were asked, before this worker asks.
        verdicts = filter(None, (turn.verdict for turn in members.turns_of(self._claim.run)))
        if asked := [each.at for each in verdicts if not each.is_abrupt]:
            self.saves.note_the_request_to_stop(min(asked).timestamp())
        # A node that shuts down signals the command itself, before the worker can ask.
        signalled = (result.asked_to_stop or ending.outcome == "evicted") and not result.killed
        save = self.saves.last_save(
            in_order=signalled and result.is_orderly,
            perhaps_in_order=signalled and result.is_a_wrappers,
        )
        if why := self.saves.obstacle:
            self._status.warn("save-lost", f"Attempt {self._claim.number} lost a save: {why}")
        if save:
            self._publish(save, Retry(check=self._stop.raise_if_out_of_time))
        was_asked = bool(self._stop.stops) and self._stop.stops[0].allows_a_save
        self._offers.command_ended = "in order" if was_asked and not result.killed else "otherwise"

    def store_the_last_outputs(self, ending: Ending) -> None:
        # After an eviction, the `outputs` paths are stored only as part of the checkpoint.
        self._outputs.store_at_the_end(
            Retry(check=self._stop.raise_if_out_of_time),
            succeeded=False,
            with_the_work=ending.outcome in ("failed", "cancelled"),
        )

    def _publish(self, save: Instant, retry: Retry, reuse_outputs: bool = False) -> None:
        self._resuming.check(save.capture, retry)
        self._publisher.began = self._resuming.began
        self._warnings.check_a_save(save)
        self.before_a_save()
        if self.saves.was_taken_on_request(save) and not save.logs_only:
            self._outputs.note_a_save_on_request()
        # A script does not write again the outputs that came before the save that it resumes from.
        if not reuse_outputs and self._outputs.store_the_closed_files(retry):
            self._publisher.prune_due = True
        save = replace(save, logs_only=save.logs_only and not self._status.read_the_checkpoint)
        if self._claim.has_peers:
            save = self._deleted.applied_to(save, self._claim.run)
        reusable = self._outputs.pieces if reuse_outputs else []
        if self._publisher.publish(save, retry, reusable) and not save.logs_only:
            self._status.note_a_checkpoint(self._publisher.last_upload, save.moment)

    def _may_get_more_rows(self, save: Instant) -> bool:
        """Return whether the command is about to exit after this save, and to flush its files."""
        has_own_files = not all(map(is_the_helpers, save.capture.entries))
        is_recent = save.rest.follows and time.time() - save.rest.follows.ended < _EXIT_SECONDS
        is_the_last = save.is_the_helpers and self.saves.was_taken_on_request(save)
        return bool(has_own_files and is_recent and is_the_last)

    def _raise_if_superseded(self, save: Instant) -> None:
        """Raise StoppedError if time is up, or if a newer, last save waits and fits in the time.

        A node with peers gives way to the newer save only if it is being evicted itself.
        """
        self._stop.raise_if_out_of_time()
        # A node that stays has time for both saves, but an evicted peer may store only this one.
        if self._claim.has_peers and not self._stop.has("notice"):
            return
        fits = 0 < 1.5 * self._publisher.last_upload.seconds < self._stop.seconds_to_store
        newest = self.saves.whole_save()
        if self.command_ended and fits and newest and newest.moment > save.moment:
            raise StoppedError

    @contextmanager
    def _warning_of_file_errors(self) -> Iterator[None]:
        """Turn an OSError into a warning, so that one failed save does not stop the training."""
        try:
            yield
        except OSError as error:
            self._status.warn(
                "file-not-stored", f"A save or an output could not be stored: {error.strerror}"
            )
