"""These checks tell the user when a run saves nothing, ignores its save, or keeps no outputs."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from spotwake.model.formats.manifest import WORK
from spotwake.model.group import members
from spotwake.validation import some_of
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.environment.resume_auto import seems_to_use_a_trainer
from spotwake_trainer.worker.saves.contents import is_whole
from spotwake_trainer.worker.saves.group.offers import Offers
from spotwake_trainer.worker.saves.instants.instant import Instant
from spotwake_trainer.worker.saves.instants.watcher import SaveWatcher
from spotwake_trainer.worker.saves.listing import Listing

_LARGE_BYTES = 100_000


class SaveWarnings:
    """This watches how one node's command saves and resumes, and only ever warns."""

    def __init__(
        self, claim: Claim, status: StatusReporter, saves: SaveWatcher, offers: Offers
    ) -> None:
        assert claim.run.request
        self._claim, self._request, self._status = claim, claim.run.request, status
        self._saves, self._tree, self._offers = saves, saves.tree, offers
        self._unsaved_seconds = claim.timers.worker.unsaved_seconds
        self._started = self._saved_at = self._offered_since = time.time()
        self._has_advised = False

    def start(self) -> None:
        """Begin to watch, just before the command starts."""
        has_trained = any("training" in each.activities for each in self._claim.run.attempts[:-1])
        if has_trained and not self._status.restored:
            self._advise_on_resuming()
        self._started = self._saved_at = time.time()

    def note_a_checkpoint(self) -> None:
        self._saved_at = self._offered_since = time.time()

    def check(self) -> None:
        """Make the checks that are repeated while the command runs."""
        offers = (turn.offer for turn in members.turns_of(self._claim.run))
        if not (is_offered := any(offer and offer.written for offer in offers)):
            self._offered_since = time.time()
        is_ours_to_say = not (is_offered or self._claim.node)
        self._status.warn_for_now("nothing-saved", self._why_unsaved() if is_ours_to_say else None)
        self._status.warn_for_now("saves-out-of-step", self._why_out_of_step())
        self._check_that_it_went_on()

    def check_a_save(self, save: Instant) -> None:
        for warning in self._tree.not_kept(save.capture.entries):
            self._status.warn("file-not-stored", warning)

    def check_a_success(self, largest_output: int) -> None:
        """Make the checks for a command that has exited with 0."""
        self._status.warn_for_now("nothing-saved", None)
        self._status.warn_for_now("saves-out-of-step", None)
        self._check_that_it_saved(largest_output)
        self._check_that_it_went_on()
        if self._request.resume and not self._status.progress:
            said = "`resume: auto` found no Trainer to save, so it did nothing"
            self._status.warn("resume-auto-unused", said)

    def check_the_outputs(self, stored: Listing) -> None:
        """Warn of missing outputs. Only node 0 warns, and only if no peer has stored any."""
        outputs = self._claim.run.attempts[-1].outputs
        others = [part for node, part in (outputs.parts if outputs else {}).items() if node]
        if self._claim.node or any(part.size for part in others):
            return
        work, warn = self._tree.work, self._status.warn
        # A path that the last listing had was written, even if it has been deleted since.
        changes = self._saves.changes
        used = changes.deleted_outputs | {p for p in self._tree.kept if WORK + p in changes.entries}
        if absent := [p for p in self._tree.kept if not (p in used or os.path.lexists(work / p))]:
            warn("outputs-missing", f"The command wrote nothing at {some_of(absent)} (`outputs`)")
        if any(entry.kind != "folder" for entry in stored.values()):
            return
        if left := _large_files(work, newer_than=self._started):
            warn(
                "outputs-missing",
                f"The run has no outputs from its last attempt, and {some_of(left)} in its working "
                "folder is not kept. List such paths as `outputs`",
            )
        elif not any(attempt.outputs for attempt in self._claim.run.attempts[:-1]):
            in_a_checkpoint = any(not name.startswith(WORK) for name in self._tree.listing())
            only = ", only a checkpoint" if in_a_checkpoint else ""
            warn(
                "outputs-missing",
                f"The run succeeded with no outputs{only}. To keep files, list their paths as "
                "`outputs`, or write them to SPOTWAKE_OUTPUT_DIR",
            )

    def _check_that_it_saved(self, largest_output: int) -> None:
        """Warn if the command succeeded without changing an interrupted attempt's save.

        Only node 0 warns, and only if the command has reported no progress.
        """
        restored = self._status.restored
        is_unchanged = self._saves.has_left_its_save_alone(largest_output)
        is_ours_to_say = not (self._status.progress or self._claim.node)
        if restored and restored.attempt and is_unchanged and is_ours_to_say:
            self._status.warn(
                "checkpoint-unchanged",
                f"Attempt {self._claim.number} changed nothing in the save that attempt "
                f"{restored.attempt} left when it was interrupted. If the script skips its "
                "training once that file exists, the model is half-trained: have it load the file "
                "and train on",
            )

    def _check_that_it_went_on(self) -> None:
        """Warn if a run that was started from another one has begun at step 0 all the same.

        `resume: auto` reads a save before it finds that the save is another training's.
        """
        restored = self._status.restored
        if not restored or restored.attempt or restored.step == 0:
            return
        if (progress := self._status.progress) and progress.first_step == 0 < progress.step:
            self._status.warn(
                "training-restarted",
                f"Training began at step 0, and not where {self._request.start_from} had got to. "
                "With `resume: auto`, keep the script's name, model, seed, learning rate, length "
                "and output folder as they were, or else load the weights from a run:// input",
            )

    def _why_unsaved(self) -> str | None:
        if time.time() - self._saved_at < self._unsaved_seconds:
            return None
        is_blocked = time.monotonic() - self._saves.blocked_since > self._unsaved_seconds / 5
        if self._saves.obstacle and is_blocked and not self._status.helper_is_training:
            why = self._saves.obstacle
        elif all(checkpoint.logs_only for checkpoint in self._claim.run.checkpoints):
            places = " or to its `outputs`" if self._tree.kept else ", and lists no `outputs`"
            why = f"the run has written no save to SPOTWAKE_CHECKPOINT_DIR{places}"
            self._advise_on_resuming()
        else:
            return None
        minutes = round(self._unsaved_seconds / 60)
        return (
            f"Nothing has been saved for {minutes} minutes, so an eviction would lose them: {why}"
        )

    def _why_out_of_step(self) -> str | None:
        is_overdue = time.time() - self._offered_since >= self._unsaved_seconds
        if not (is_overdue and self._offers.has_moved_on):
            return None
        return (
            "The nodes' saves do not fit together, so an eviction would lose them: node "
            f"{self._claim.node} goes on writing. Have all nodes save at the same step"
        )

    def _advise_on_resuming(self) -> None:
        if self._has_advised or self._status.progress:
            return
        self._has_advised = True
        if not self._request.resume and seems_to_use_a_trainer(self._request, self._tree.work):
            self._status.warn(
                "resume-auto-advised",
                "The run seems to use Transformers or Lightning, and has saved nothing. With "
                "`resume: auto` in its request, it is saved and resumed as it is",
            )


def _large_files(folder: Path, newer_than: float) -> list[str]:
    """Return the files that look like results, the largest first."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                status = path.lstat()
                is_new = stat.S_ISREG(status.st_mode) and status.st_mtime >= newer_than - 0.01
                if is_new and (status.st_size >= _LARGE_BYTES or is_whole(path)):
                    sizes[path.relative_to(folder).as_posix()] = status.st_size
    return sorted(sizes, key=lambda name: -sizes[name])
