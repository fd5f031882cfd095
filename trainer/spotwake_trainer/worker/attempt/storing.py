"""What an attempt stores and when, and what it tells the user about the rest."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from spotwake.azure.retry import Retry
from spotwake.model.manifest import WORK, Manifest
from spotwake.model.transitions import Ending
from spotwake.storage.snapshots import snapshots
from spotwake.validation import some_of
from spotwake_trainer.worker.attempt.ending import Exit
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting.heartbeat import Heartbeat
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.environment.resume_auto import seems_to_use_a_trainer
from spotwake_trainer.worker.saves.detection import file_kinds
from spotwake_trainer.worker.saves.detection.completeness import Save, SaveDetector
from spotwake_trainer.worker.saves.listing import Listing, Tree
from spotwake_trainer.worker.saves.outputs import OutputStore
from spotwake_trainer.worker.saves.publish import Publisher
from spotwake_trainer.worker.saves.read_check import ReadCheck
from spotwake_trainer.worker.saves.restore import move_the_work_into_place, restore

UNSAVED_SECONDS = 300
"""After this much work without a checkpoint, the user is told why."""

# A command that was asked to stop gets this long to exit, and so to flush its logs, after a save.
_EXIT_SECONDS = 3
_LARGE_BYTES = 100_000


class Storing:
    """The checkpoint folder, the request's `outputs` and the output folder of one attempt."""

    def __init__(
        self, claim: Claim, folders: Folders, stop: StopSignal, heartbeat: Heartbeat
    ) -> None:
        assert claim.run.request
        self._claim = claim
        self._stop = stop
        self._heartbeat = heartbeat
        self._tree = Tree(folders.checkpoint, folders.work, claim.run.request.outputs)
        self.saves = SaveDetector(self._tree, self._helper_is_training, claim.node)
        output_tree = replace(self._tree, folder=folders.output)
        self._publisher, self._outputs = self._new_stores(output_tree, folders.staging)
        self._read_check: ReadCheck | None = None
        self._origin = claim.run.request.start_from
        self._inherited: Manifest | None = None
        self._started = self._saved_at = time.time()
        self._has_advised = False
        self.command_ended = False
        self.before_a_save: Callable[[], None] = lambda: None

    def _new_stores(self, output_tree: Tree, staging: Path) -> tuple[Publisher, OutputStore]:
        outputs = OutputStore(self._claim, output_tree, staging, self._heartbeat.warn)
        return Publisher(self._claim, self.saves, staging), outputs

    def restore(self) -> None:
        retry = Retry(check=self._stop.raise_if_given)
        restored = restore(self._claim, self._tree, retry, self._heartbeat.warn)
        self._heartbeat.restored = restored
        if restored and self._origin:
            blobs = self._claim.blobs.with_retry(retry)
            self._inherited = snapshots.read_manifest(blobs, restored, self._claim.node)
        # A commit goes by this, and may come before the next heartbeat.
        if restored and restored != self._claim.run.checkpoints[-1]:
            retry("note the checkpoint", self._heartbeat.send)

    def start(self) -> None:
        """Get ready for the command. The code must be in the working folder by now."""
        self._put_the_work_in_place()
        self.saves.start(restored=self._heartbeat.restored is not None)
        if self._heartbeat.restored:
            began = (each.activities.get("training") for each in self._claim.run.attempts[:-1])
            first = min((at.timestamp() for at in began if at), default=0)
            self._read_check = ReadCheck(self._tree, first)
        self._started = self._saved_at = time.time()
        if not self._heartbeat.restored and any(
            "training" in attempt.activities for attempt in self._claim.run.attempts[:-1]
        ):
            self._advise_on_resuming()

    def _put_the_work_in_place(self) -> None:
        move_the_work_into_place(self._tree, self._inherited)

    def note_an_interruption(self) -> None:
        """Remember which files are open, just before the command is signalled or killed."""
        self.saves.note_an_interruption()
        self._outputs.note_an_interruption()

    def watch(self) -> None:
        with self._warning_of_file_errors():
            self.saves.look()
        self._heartbeat.warn_for_now(self._why_nothing_is_saved())
        self._check_that_it_went_on()

    def publish(self) -> None:
        """Store whatever is new and whole, while the command runs."""
        save, stopping = self._publisher.next_save(), bool(self._stop.stops)
        with self._warning_of_file_errors():
            if stopping and not save and self._claim.run.nodes == 1:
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
            self._heartbeat.warn(f"Older checkpoints could not be deleted: {refusal}")

    def store_a_success(self) -> None:
        self._tree.folder.parent.stat()  # raises if the command has deleted the run's folders
        self._check_that_it_resumed()
        self._check_that_it_went_on()
        if (
            self._claim.run.request
            and self._claim.run.request.resume
            and not self._heartbeat.progress
        ):
            self._heartbeat.warn("`resume: auto` found no Trainer to save, so it did nothing")
        retry = Retry(check=self._stop.raise_if_out_of_time)
        stored = self._outputs.store_at_the_end(retry, succeeded=True, with_the_work=True)
        self._warn_of_missing_outputs(stored)

    def store_the_final_checkpoint(self) -> None:
        if save := self.saves.final_state():
            retry = Retry(check=self._stop.raise_if_out_of_time)
            self._publish(save, retry, reuse_outputs=True)

    def store_the_last_save(self, result: Exit, ending: Ending) -> None:
        # A node that shuts down signals the command itself, before the worker can ask.
        signalled = (result.asked_to_stop or ending.outcome == "evicted") and not result.killed
        save = self.saves.last_save(
            in_order=signalled and result.is_orderly,
            perhaps_in_order=signalled and result.is_a_wrappers,
        )
        if self.saves.obstacle:
            self._heartbeat.warn(f"Attempt {self._claim.number} lost a save: {self.saves.obstacle}")
        if save:
            self._publish(save, Retry(check=self._stop.raise_if_out_of_time))

    def store_the_last_outputs(self, ending: Ending) -> None:
        # After an eviction, the checkpoint has the state of the `outputs` that counts.
        self._outputs.store_at_the_end(
            Retry(check=self._stop.raise_if_out_of_time),
            succeeded=False,
            with_the_work=ending.outcome in ("failed", "cancelled"),
        )

    def _publish(self, save: Save, retry: Retry, reuse_outputs: bool = False) -> None:
        for warning in self._tree.not_kept(save.entries):
            self._heartbeat.warn(warning)
        if self._heartbeat.restored and not save.logs_only:
            for doubt in save.doubts:  # what holds for this save held for that one too
                self._heartbeat.warn(doubt)
        # Until it saves weights of its own, the command may still be on its way to loading them.
        new = (
            name for name, entry in save.entries.items() if entry.modified_ns / 1e9 > self._started
        )
        if any(map(file_kinds.is_weights, new)):
            self._check_that_it_resumed()
        elif self._read_check:
            self._read_check.close()  # the upload is about to move the access times on
        self.before_a_save()
        reusable = self._outputs.pieces if reuse_outputs else []
        if self._publisher.publish(save, retry, reusable) and not save.logs_only:
            self._saved_at = time.time()
            self._heartbeat.note_a_checkpoint(self._publisher.last_upload, save.moment_ns / 1e9)

    def _helper_is_training(self) -> bool:
        return bool((progress := self._heartbeat.progress) and not progress.done)

    def _check_that_it_resumed(self) -> None:
        if self._read_check and self._read_check.was_ignored():
            self._heartbeat.ignored_the_checkpoint = True
            self._heartbeat.warn(
                f"Attempt {self._claim.number} did not read the weights that were restored for it, "
                "so it has started again from step 0. Have the script load them if they are there"
            )

    def _check_that_it_went_on(self) -> None:
        """`resume: auto` reads a save before it finds that the save is another training's."""
        restored = self._heartbeat.restored
        if not restored or restored.attempt or restored.step == 0:
            return
        if (progress := self._heartbeat.progress) and progress.first_step == 0 < progress.step:
            self._heartbeat.warn(
                f"Training began at step 0, and not where {self._origin} had got to. With "
                "`resume: auto`, keep the script's name, model, seed, learning rate, length and "
                "output folder as they were, or else load the weights from a run:// input"
            )

    def _why_nothing_is_saved(self) -> str | None:
        if time.time() - self._saved_at < UNSAVED_SECONDS:
            return None
        is_blocked = time.monotonic() - self.saves.blocked_since > UNSAVED_SECONDS / 5
        if self.saves.obstacle and is_blocked and not self._helper_is_training():
            why = self.saves.obstacle
        elif all(checkpoint.logs_only for checkpoint in self._claim.run.checkpoints):
            places = " or to its `outputs`" if self._tree.kept else ", and lists no `outputs`"
            why = f"the run has written no save to SPOTWAKE_CHECKPOINT_DIR{places}"
            self._advise_on_resuming()
        else:
            return None
        minutes = round(UNSAVED_SECONDS / 60)
        return (
            f"Nothing has been saved for {minutes} minutes, so an eviction would lose them: {why}"
        )

    def _advise_on_resuming(self) -> None:
        request = self._claim.run.request
        if self._has_advised or not request or self._heartbeat.progress:
            return
        self._has_advised = True
        if not request.resume and seems_to_use_a_trainer(request, self._tree.work):
            self._heartbeat.warn(
                "The run seems to use Transformers or Lightning, and has saved nothing. With "
                "`resume: auto` in its request, it is saved and resumed as it is"
            )

    def _warn_of_missing_outputs(self, stored: Listing) -> None:
        work, kept = self._tree.work, self._tree.kept
        if absent := [path for path in kept if not os.path.lexists(work / path)]:
            self._heartbeat.warn(f"The command wrote nothing at {some_of(absent)} (`outputs`)")
        if any(entry.kind != "folder" for entry in stored.values()):
            return
        has_earlier = any(attempt.outputs for attempt in self._claim.run.attempts[:-1])
        left = _large_files(work, newer_than=self._started)
        if left:
            self._heartbeat.warn(
                f"The run has no outputs from its last attempt, and {some_of(left)} in its working "
                "folder is not kept. List such paths as `outputs`"
            )
        elif not has_earlier:
            in_a_checkpoint = any(not name.startswith(WORK) for name in self._tree.listing())
            only = ", only a checkpoint" if in_a_checkpoint else ""
            self._heartbeat.warn(
                f"The run succeeded with no outputs{only}. To keep files, list their paths as "
                "`outputs`, or write them to SPOTWAKE_OUTPUT_DIR"
            )

    def _raise_if_superseded(self, save: Save) -> None:
        self._stop.raise_if_out_of_time()
        # The last save goes first, but only if it will fit; otherwise this one is the best.
        fits = 0 < 1.5 * self._publisher.last_upload.seconds < self._stop.seconds_to_store
        if self.command_ended and fits and self.saves.has_the_helper_saved_since(save):
            raise StoppedError

    @contextmanager
    def _warning_of_file_errors(self) -> Iterator[None]:
        """Training is worth more than one save, and the next may well work."""
        try:
            yield
        except OSError as error:
            self._heartbeat.warn(f"A save or an output could not be stored: {error.strerror}")


def _may_get_more_rows(save: Save) -> bool:
    return bool(save.logs) and time.time() - save.moment_ns / 1e9 < _EXIT_SECONDS


def _large_files(folder: Path, newer_than: float) -> list[str]:
    """Return the files that look like results, the largest first."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                status = path.lstat()
                is_result = status.st_size >= _LARGE_BYTES or file_kinds.is_weights(path.name)
                if is_result and status.st_mtime >= newer_than - 0.01:
                    sizes[path.relative_to(folder).as_posix()] = status.st_size
    return sorted(sizes, key=lambda name: -sizes[name])
