"""This module decides what one node of an attempt restores and stores, and when."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from spotwake.azure.retry import Retry
from spotwake.model.group import members
from spotwake.model.manifest import Manifest
from spotwake.model.run import Ending
from spotwake.storage.snapshots import snapshots
from spotwake_trainer.worker.attempt.ending import Exit
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting.save_warnings import SaveWarnings
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.saves.detection.completeness import Save, SaveDetector
from spotwake_trainer.worker.saves.listing import Tree
from spotwake_trainer.worker.saves.offers import Offers
from spotwake_trainer.worker.saves.outputs import OutputStore
from spotwake_trainer.worker.saves.publish import Publisher
from spotwake_trainer.worker.saves.restore import move_the_work_into_place, restore

# A command that was asked to stop gets this long to exit, and so to flush its logs, after a save.
_EXIT_SECONDS = 3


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
        self.saves = SaveDetector(
            tree, lambda: status.helper_is_training, claim.node, quiet_seconds
        )
        self._offers = Offers(claim, self.saves)
        self._publisher = Publisher(claim, self.saves, self._offers, folders.staging)
        output_tree = replace(tree, folder=folders.output)
        self._outputs = OutputStore(claim, output_tree, folders.staging, status.warn)
        self._warnings = SaveWarnings(claim, status, self.saves, self._offers)
        self._restored = self._own = Manifest(files=[], pieces=[])
        self._newest = claim.run.checkpoints[-1:]
        self.command_ended = False
        self.before_a_save: Callable[[], None] = lambda: None

    def restore(self) -> None:
        claim, retry = self._claim, Retry(check=self._stop.raise_if_given)
        restored = self._status.restored = restore(claim, self._tree, retry, self._status.warn)
        if not restored:
            return
        blobs = claim.blobs.with_retry(retry)
        self._restored = snapshots.read_manifest(blobs, restored, claim.node)
        for part in claim.own_parts([restored]):
            self._own = snapshots.read_manifest(blobs, part)
        # A commit goes by this, and may come before the next heartbeat.
        if restored != claim.run.checkpoints[-1]:
            retry("note the checkpoint", self._status.send)

    def start(self) -> None:
        """Get ready for the command. The code must be in the working folder by now."""
        request = self._claim.run.request
        is_inherited = self._status.restored and request and request.start_from
        move_the_work_into_place(self._tree, self._restored if is_inherited else None)
        self._leave_out_other_nodes_files()
        self.saves.start(restored=self._status.restored is not None)
        self._offers.start()
        self._warnings.start()

    def close(self) -> None:
        """Let go of the restored weights, which would fill the disk of a node that stays."""
        self._warnings.stop_watching_reads()

    def note_an_interruption(self) -> None:
        """Remember which files are open, just before the command is signalled or killed."""
        self.saves.note_an_interruption()
        self._outputs.note_an_interruption()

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
        self._offers.note(self.saves.resumable, self.saves.looked_at)
        self._warnings.check()

    def publish(self) -> None:
        """Store whatever is new and whole, while the command runs."""
        save, stopping = self._publisher.next_save(), bool(self._stop.stops)
        with self._warning_of_file_errors():
            if stopping and not save:
                in_time = Retry(check=self._stop.raise_if_out_of_time)
                self._publisher.start_ahead(in_time, lambda: not self.command_ended)
                save = self._publisher.next_save()
            if save and not (stopping and _may_get_more_rows(save)):
                self._publish(save, Retry(check=partial(self._raise_if_superseded, save)))
            # The last save goes ahead of the outputs, which are stored again after it.
            until_stopped = Retry(check=self._stop.raise_if_given)
            if not stopping and self._outputs.store_if_changed(until_stopped):
                self._publisher.prune_due = True
        if not self._stop.has("notice") and (refusal := self._publisher.prune_if_due()):
            self._status.warn(
                "pruning-failed", f"Older checkpoints could not be deleted: {refusal}"
            )

    def store_a_success(self) -> None:
        self._tree.folder.parent.stat()  # raises if the command has deleted the run's folders
        self._warnings.check_a_success()
        retry = Retry(check=self._stop.raise_if_out_of_time)
        stored = self._outputs.store_at_the_end(retry, succeeded=True, with_the_work=True)
        self._warnings.check_the_outputs(stored)

    def store_the_final_checkpoint(self) -> None:
        self._take_a_last_look()
        if save := self.saves.final_state():
            retry = Retry(check=self._stop.raise_if_out_of_time)
            self._publish(save, retry, reuse_outputs=True)
        self._offers.command_ended = "in order"

    def store_the_last_save(self, result: Exit, ending: Ending) -> None:
        self._take_a_last_look()
        # The ranks here can save because another node's were asked, before this worker asks.
        verdicts = filter(None, (turn.verdict for turn in members.turns_of(self._claim.run)))
        if asked := [each.at for each in verdicts if not each.is_abrupt]:
            self.saves.note_the_request_to_stop(int(min(asked).timestamp() * 1e9))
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
        # After an eviction, the checkpoint has the state of the `outputs` that counts.
        self._outputs.store_at_the_end(
            Retry(check=self._stop.raise_if_out_of_time),
            succeeded=False,
            with_the_work=ending.outcome in ("failed", "cancelled"),
        )

    def _leave_out_other_nodes_files(self) -> None:
        entries = self._tree.listing()
        restored, own = ({e.name for e in each.entries} for each in (self._restored, self._own))
        # Node 0 alone stores what came with the code, or a stale copy could hide its newer one.
        foreign = (entries.keys() if self._claim.node else restored) - own
        self._tree.foreign.update({name: entries[name] for name in foreign & entries.keys()})

    def _take_a_last_look(self) -> None:
        self._offers.note(self.saves.state_of(self._tree.listing()), time.time())

    def _publish(self, save: Save, retry: Retry, reuse_outputs: bool = False) -> None:
        self._warnings.check_a_save(save)
        self.before_a_save()
        reusable = self._outputs.pieces if reuse_outputs else []
        if self._publisher.publish(save, retry, reusable) and not save.logs_only:
            self._status.note_a_checkpoint(self._publisher.last_upload, save.moment_ns / 1e9)

    def _raise_if_superseded(self, save: Save) -> None:
        """Break an upload off if the command's last save is waiting, and will fit in the time."""
        self._stop.raise_if_out_of_time()
        # A node that stays has time for both saves, and an evicted peer may have for only this.
        if self._claim.has_peers and not self._stop.has("notice"):
            return
        fits = 0 < 1.5 * self._publisher.last_upload.seconds < self._stop.seconds_to_store
        if self.command_ended and fits and self.saves.has_the_helper_saved_since(save):
            raise StoppedError

    @contextmanager
    def _warning_of_file_errors(self) -> Iterator[None]:
        """Turn a file's error into a warning. Training is worth more than one save."""
        try:
            yield
        except OSError as error:
            self._status.warn(
                "file-not-stored", f"A save or an output could not be stored: {error.strerror}"
            )


def _may_get_more_rows(save: Save) -> bool:
    return bool(save.logs) and time.time() - save.moment_ns / 1e9 < _EXIT_SECONDS
