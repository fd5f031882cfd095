"""One attempt at a run: restore, run the stages, store what they left, and record the end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from azure.core.exceptions import AzureError

from spotwake import pod_environment
from spotwake.azure.errors import first_line, is_transient
from spotwake.azure.retry import Retry
from spotwake.model.run import Snapshot, now
from spotwake.model.transitions import CANCELLED, Ending
from spotwake.storage import paths, snapshots
from spotwake.storage.pruning import prune
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.ending import Exit, Fault, decide
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.heartbeat import Heartbeat
from spotwake_trainer.worker.attempt.limits import over_budget
from spotwake_trainer.worker.attempt.run_log import keeping_the_log
from spotwake_trainer.worker.attempt.stages import Stage, stages_for
from spotwake_trainer.worker.attempt.stop import WRAP_UP_SECONDS, Stop, StoppedError, StopSignal
from spotwake_trainer.worker.attempt.supervisor import Supervisor
from spotwake_trainer.worker.checkpoints.completeness import Listing, SaveDetector, listing
from spotwake_trainer.worker.checkpoints.publish import Publisher
from spotwake_trainer.worker.checkpoints.restore import restore
from spotwake_trainer.worker.claim import Claim, ReplacedError
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.process.secrets import MissingSecretError, read_secrets

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_PUBLISH_SECONDS = 0.5
_SPOT_NOTICE_SECONDS = 30


class Runner:
    """Sees one claimed attempt through. docs/architecture.md describes its threads."""

    def __init__(
        self, claim: Claim, lock_lost: Callable[[], bool], notices: Notices, config: WorkerConfig
    ) -> None:
        assert claim.run.request
        self._request = claim.run.request
        self._claim = claim
        self._lock_lost = lock_lost
        self._config = config
        self._stop = StopSignal(notices, self._causes_to_stop)
        self._folders = folders = Folders(config.scratch)
        self._saves = SaveDetector(folders.checkpoint)
        self._publisher = Publisher(claim, self._saves, folders.staging)
        self._heartbeat = Heartbeat(claim, folders, self._publisher)
        self._supervisor = Supervisor(config, folders, self._stop, self._heartbeat, self._saves)
        self._outputs: Snapshot | None = None
        self._command_ended = False

    def run(self) -> None:
        """Return once the attempt's end is in the record.

        Raises ReplacedError if another attempt has begun, and AzureError after a long outage.
        """
        claim, attempt = self._claim, self._claim.run.attempts[-1]
        heartbeat = background.Task("heartbeat", self._heartbeat.send, self._stop)
        # The log is whole before the record is final, so whoever sees the run finished has it all.
        with (
            background.repeating(heartbeat, _HEARTBEAT_SECONDS),
            keeping_the_log(self._folders.log, claim, self._stop, self._heartbeat.warn),
        ):
            log.info("Attempt %s on %s, using %s", attempt.number, attempt.node, attempt.device)
            ending = self._train()
            summary = (ending.reason or ending.outcome).splitlines()[0]
            log.info("Attempt %s: %s", attempt.number, summary)
        # What made the heartbeat fail would make this write fail too.
        last_update = self._heartbeat.update_basics if heartbeat.failed else self._heartbeat.update
        Retry()("end the attempt", lambda: claim.end(ending, self._outputs, last_update))
        # Under a notice the message must go back first, and the next attempt prunes instead.
        if claim.run.finished or not self._stop.has("notice"):
            with suppress(AzureError):
                prune(claim.blobs, claim.run, claim.number)

    def _train(self) -> Ending:
        try:
            self._heartbeat.begin("restoring")
            retry = Retry(check=self._stop.raise_if_given)
            self._heartbeat.restored = restore(self._claim, self._folders.checkpoint, retry)
            self._saves.mark_published(listing(self._folders.checkpoint))
            *preparations, command = stages_for(self._request, self._folders)
            for stage in preparations:
                ending = decide(self._run(stage), self._stop.stops)
                if ending.outcome != "succeeded":
                    return ending
            return self._run_the_command(command)
        except Exception as error:
            return decide(_fault_in(error), self._stop.stops)

    def _run(self, stage: Stage) -> Exit:
        secrets = read_secrets(self._config.secrets, self._request.secrets)
        return self._supervisor.run(
            stage, self._environment(), secrets, self._request.stall_timeout
        )

    def _run_the_command(self, stage: Stage) -> Ending:
        # Apart from publishing, so that saves count as signs of life while an upload is held up.
        watching = background.Task("watching", self._watch, self._stop)
        publishing = background.Task("publishing", self._publish, self._stop)
        with (
            background.repeating(publishing, _PUBLISH_SECONDS),
            background.repeating(watching, _PUBLISH_SECONDS),
        ):
            try:
                result = self._run(stage)
                # Decided now: a stop that comes during the uploads does not change what happened.
                ending = decide(result, self._stop.stops)
            finally:
                self._command_ended = True
                self._heartbeat.begin("saving")
        if self._claim.replaced:
            raise ReplacedError
        if ending.outcome == "succeeded":
            self._store_the_outputs()
        else:
            self._store_what_is_left(result, ending)
        return ending

    def _store_what_is_left(self, result: Exit, ending: Ending) -> None:
        """Keep what can be kept of an attempt that did not succeed. Its ending stays as it is."""
        # A node that shuts down signals the command itself, before the worker can ask.
        signalled = result.asked_to_stop or ending.outcome == "evicted"
        stopped_in_order = signalled and not result.killed
        try:
            if files := self._saves.last_save(result.code if stopped_in_order else None):
                self._publisher.publish(files, Retry(check=self._stop.raise_if_out_of_time))
            # A failed command's outputs are often its evidence.
            if ending.outcome == "failed" and listing(self._folders.output):
                self._store_the_outputs()
        except Exception as error:
            fault = _fault_in(error)
            cause = fault.reason if fault else "the upload did not fit into the notice"
            self._heartbeat.warn(f"Attempt {self._claim.number} lost its last files: {cause}")

    def _store_the_outputs(self) -> None:
        claim, folder = self._claim, self._folders.output
        folder.parent.stat()  # raises if the command has deleted the run's folders
        blobs = claim.blobs.with_retry(Retry(check=self._stop.raise_if_out_of_time))
        files = {name: folder / name for name in listing(folder)}
        self._outputs = snapshots.upload(blobs, paths.outputs(claim.run.id, claim.number), files)

    def _watch(self) -> None:
        with self._warning_of_file_errors():
            self._saves.look()
        if problem := self._saves.problem():
            self._heartbeat.warn(problem)

    def _publish(self) -> None:
        if files := self._saves.whole_save():
            retry = Retry(check=partial(self._raise_if_upload_is_useless, files))
            with self._warning_of_file_errors():
                self._publisher.publish(files, retry)
        if not self._stop.has("notice") and (refusal := self._publisher.prune_if_due()):
            self._heartbeat.warn(f"Older checkpoints could not be deleted: {refusal}")
        if self._publisher.upload_seconds > _SPOT_NOTICE_SECONDS - 2 * WRAP_UP_SECONDS:
            self._heartbeat.warn(
                "A checkpoint takes too long to upload for a 30 s eviction notice, so an eviction "
                "goes back to the last periodic one"
            )

    @contextmanager
    def _warning_of_file_errors(self) -> Iterator[None]:
        """Training is worth more than one save, and the next may well work."""
        try:
            yield
        except OSError as error:
            self._heartbeat.warn(f"A checkpoint could not be stored: {error.strerror}")

    def _raise_if_upload_is_useless(self, files: Listing) -> None:
        self._stop.raise_if_out_of_time()
        # The last save goes first, but only if it will fit; otherwise this one is the best.
        fits = 0 < 1.5 * self._publisher.upload_seconds < self._stop.seconds_to_store
        if self._command_ended and fits and self._saves.has_the_helper_saved_since(files):
            raise StoppedError

    def _causes_to_stop(self) -> Iterator[Stop]:
        run = self._claim.run
        if self._claim.replaced:
            yield Stop("replaced", "another worker has taken over")
            return
        if run.cancelling:
            yield Stop("cancel", CANCELLED)
        if self._lock_lost():
            yield Stop("lost lock", "the worker lost its lock on the message")
        if spent := over_budget(run, now()):
            yield spent

    def _environment(self) -> dict[str, str]:
        machine, folders = self._config.machine, self._folders
        return {
            pod_environment.RUN_ID: self._claim.run.id,
            pod_environment.ATTEMPT: str(self._claim.number),
            pod_environment.VM_SIZE: machine.vm_size if machine else "",
            pod_environment.INPUT_DIR: str(folders.input),
            pod_environment.CHECKPOINT_DIR: str(folders.checkpoint),
            pod_environment.OUTPUT_DIR: str(folders.output),
            pod_environment.PROGRESS_FILE: str(folders.progress),
            pod_environment.SAVE_HINTS_FILE: str(folders.save_hints),
        }


def _fault_in(error: Exception) -> Fault | None:
    """Put an error into words for the record. Raise it again if the record cannot be written."""
    if isinstance(error, ReplacedError) or is_transient(error):
        raise error
    if isinstance(error, StoppedError):
        return None
    if isinstance(error, MissingSecretError):
        return Fault(str(error), final=True)
    if isinstance(error, OSError | AzureError):  # a missing program, or a full disk
        return Fault(f"the command could not be run or its files stored: {first_line(error)}")
    log.error("The worker has a fault of its own", exc_info=error)
    return Fault(f"the worker failed ({type(error).__name__}: {first_line(error)})")
