"""One attempt at a run: restore, run the stages, store what they left, and record the end."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property

from azure.core.exceptions import AzureError

from spotwake import pod_environment
from spotwake.azure.errors import first_line, is_transient
from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.model.lanes.handover import reason_to_move
from spotwake.model.request import Request
from spotwake.model.run import now
from spotwake.model.transitions import CANCELLED, Ending, is_refusal
from spotwake.storage.snapshots.pruning import prune
from spotwake_trainer.worker.attempt import background, stages
from spotwake_trainer.worker.attempt.ending import Exit, Fault, decide
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.limits import over_budget
from spotwake_trainer.worker.attempt.preparing.package_keeper import PackageKeeper
from spotwake_trainer.worker.attempt.preparing.preparing import BadUploadError, Preparing
from spotwake_trainer.worker.attempt.preparing.together import Together
from spotwake_trainer.worker.attempt.reporting.heartbeat import Heartbeat
from spotwake_trainer.worker.attempt.reporting.run_log import keeping_the_log
from spotwake_trainer.worker.attempt.reporting.run_metrics import MetricsKeeper
from spotwake_trainer.worker.attempt.stages import Stage, StageError
from spotwake_trainer.worker.attempt.stop import Stop, StoppedError, StopSignal
from spotwake_trainer.worker.attempt.storing import Storing
from spotwake_trainer.worker.attempt.supervisor import Supervisor
from spotwake_trainer.worker.claim import Change, Claim, ReplacedError
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.environment.read_secrets import MissingSecretError, read_secrets
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.process.command import CannotRunError

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_PUBLISH_SECONDS = 0.25
_WATCH_SECONDS = 0.1
_FIRST_BACK_OFF_SECONDS, _LONGEST_BACK_OFF_SECONDS = 10, 120


def heartbeat_seconds(nodes: int) -> float:
    """All of a group write to one record, so the nodes of a large one do so less often."""
    return _HEARTBEAT_SECONDS * max(1, nodes / 16)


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
        self._heartbeat = Heartbeat(claim, folders, config)
        self._storing = self._new_storing()
        self._supervisor = Supervisor(config, folders, self._stop, self._heartbeat, self._storing)
        self._keeper = self._new_keeper()

    def run(self) -> None:
        """Return once the attempt's end is in the record.

        Raises ReplacedError if another attempt has begun, and AzureError after a long outage.
        """
        claim, attempt = self._claim, self._claim.run.attempts[-1]
        heartbeat = background.Task("heartbeat", self._heartbeat.send, self._stop)
        # The log is whole before the record is final, so whoever sees the run finished has it all.
        with (
            background.repeating(heartbeat, heartbeat_seconds(self._request.nodes)),
            keeping_the_log(self._folders.log, claim, self._stop, self._heartbeat.warn),
        ):
            node = attempt.members[claim.node].node if attempt.members else attempt.node
            log.info("Attempt %s on %s, using %s", attempt.number, node, attempt.device)
            try:
                ending = self._train()
            except BaseException:
                self._finish_keeping(wait=False)
                raise
            summary = (ending.reason or ending.outcome).splitlines()[0]
            log.info("Attempt %s: %s", attempt.number, summary)
        # What made the heartbeat fail would make this write fail too.
        last_update = self._heartbeat.update_basics if heartbeat.failed else self._heartbeat.update
        # Only once the result is safe, and only if no next attempt would be held up.
        is_over = False
        try:
            self._end(ending, last_update)
            is_over = ending.outcome == "succeeded" or claim.run.finished
        finally:
            self._finish_keeping(wait=is_over)

    def _new_keeper(self) -> PackageKeeper | None:
        return PackageKeeper(self._claim, self._config.scratch, self._stop, self._heartbeat)

    def _finish_keeping(self, *, wait: bool) -> None:
        if self._keeper:
            self._keeper.finish(wait=wait)

    def _new_storing(self) -> Storing:
        return Storing(self._claim, self._folders, self._stop, self._heartbeat)

    def _end(self, ending: Ending, last_update: Change) -> None:
        claim = self._claim
        Retry()("end the attempt", lambda: claim.end(ending, last_update))
        # Under a notice the message must go back first, and the next attempt prunes instead.
        if claim.run.finished or not self._stop.has("notice"):
            with suppress(AzureError):
                prune(claim.blobs, claim.run, claim.number)

    def _still_to_fetch(self) -> Request:
        return self._request

    def _before_the_code(self, restoring: Future[None]) -> Future[None] | None:
        """Return what must be done before the code is put into the working folder."""
        return None

    def _decide(self, result: Exit) -> Ending:
        """Say how the command has ended, before what it left is stored."""
        return decide(result, self._stop.stops)

    def _train(self) -> Ending:
        try:
            self._heartbeat.begin("restoring")
            self._get_ready()
            self._prepare()
            return self._run_the_command(stages.training(self._request, self._folders))
        except StageError as error:
            return decide(error.result, self._stop.stops)
        except Exception as error:
            return decide(_fault_in(error), self._stop.stops)

    def _get_ready(self) -> None:
        self._back_off()

    def _prepare(self) -> None:
        together = Together(self._stop, self._heartbeat.begin)
        preparing = Preparing(
            claim=self._claim,
            request=self._still_to_fetch(),
            folders=self._folders,
            together=together,
            run_stage=self._run_a_preparation,
            secrets=lambda: self._secrets.values(),
            warn=self._heartbeat.warn,
            keeper=self._keeper,
        )
        with self._supervisor.guarding(), together:
            restoring = together.start("restoring", self._storing.restore)
            preparing.start(code_after=self._before_the_code(restoring))
        preparing.finish()

    def _back_off(self) -> None:
        """After a failure, give whatever caused it time to pass. The time doubles with each."""
        earlier = self._claim.run.this_round[:-1]
        failures = [each for each in earlier if each.outcome == "failed" and not is_refusal(each)]
        if failures and failures[-1] is earlier[-1]:
            pause = min(
                _FIRST_BACK_OFF_SECONDS * 2 ** (len(failures) - 1), _LONGEST_BACK_OFF_SECONDS
            )
            end = time.monotonic() + min(
                pause, pause - (now() - failures[-1].heartbeat).total_seconds()
            )
            while time.monotonic() < end:
                self._stop.raise_if_given()
                time.sleep(0.1)

    def _run_a_preparation(self, stage: Stage, check: Callable[[], None]) -> None:
        result = self._supervisor.run(
            stage, self._environment(), self._secrets, self._request.stall_timeout, check
        )
        if decide(result, self._stop.stops).outcome != "succeeded":
            raise StageError(result)

    def _run(self, stage: Stage) -> Exit:
        secrets = self._secrets
        self._stop.raise_if_given()
        self._heartbeat.begin(stage.activity)
        if self._keeper:
            self._keeper.start()
        with self._supervisor.guarding():
            return self._supervisor.run(
                stage, self._environment(), secrets, self._request.stall_timeout
            )

    @cached_property
    def _secrets(self) -> dict[str, str]:
        return read_secrets(self._config, self._request.secrets, self._stop.raise_if_given)

    def _run_the_command(self, stage: Stage) -> Ending:
        self._storing.start()
        metrics = MetricsKeeper(self._claim, self._folders, self._stop, self._heartbeat)
        self._storing.before_a_save = metrics.store_before_a_save
        with metrics.keeping():
            result, ending = self._run_and_publish(stage, metrics)
            self._store_what_is_left(result, ending)
        return ending

    def _run_and_publish(self, stage: Stage, metrics: MetricsKeeper) -> tuple[Exit, Ending]:
        storing = self._storing
        # Apart from publishing, so that saves are still noticed while an upload is held up.
        watching = background.Task("watching", storing.watch, self._stop)
        publishing = background.Task("publishing", storing.publish, self._stop)
        with (
            background.repeating(publishing, _PUBLISH_SECONDS),
            background.repeating(watching, _WATCH_SECONDS),
        ):
            try:
                result = self._run(stage)
                # Decided now: a stop that comes during the uploads does not change what happened.
                return result, self._decide(result)
            finally:
                storing.command_ended = True
                self._heartbeat.begin("saving")
                metrics.hurry()

    def _store_what_is_left(self, result: Exit, ending: Ending) -> None:
        storing = self._storing
        if self._claim.replaced:
            raise ReplacedError
        if ending.outcome == "succeeded":
            self._heartbeat.warn_for_now(None)
            storing.store_a_success()
            self._if_possible("last save", storing.store_the_final_checkpoint)
        else:
            self._if_possible("last save", lambda: storing.store_the_last_save(result, ending))
            self._if_possible("last outputs", lambda: storing.store_the_last_outputs(ending))

    def _if_possible(self, what: str, store: Callable[[], None]) -> None:
        """Store something whose loss is a warning, and does not change how the attempt ended."""
        try:
            store()
        except Exception as error:
            fault = _fault_in(error)
            cause = fault.reason if fault else "the upload did not fit into the notice"
            self._heartbeat.warn(f"Attempt {self._claim.number} lost its {what}: {cause}")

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
        if reason := reason_to_move(run, now()):
            yield Stop("move", reason)

    def _environment(self) -> dict[str, str]:
        machine, folders = self._config.machine, self._folders
        return {
            pod_environment.RUN_ID: self._claim.run.id,
            pod_environment.ATTEMPT: str(self._claim.number),
            pod_environment.NODES: str(self._request.nodes),
            pod_environment.NODE_RANK: str(self._claim.node),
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
        return Fault(str(error), error.final)
    if isinstance(error, BadUploadError):
        return Fault(f"{stages.NOT_FETCHED} {error}", final=True)
    if isinstance(error, CannotRunError):
        return Fault(f"the command could not be run: {error}", final=True)
    if isinstance(error, OSError | AzureError | SpotwakeError):  # a full disk, say
        return Fault(f"the run's files could not be stored or restored: {first_line(error)}")
    log.error("The worker has a fault of its own", exc_info=error)
    return Fault(f"the worker failed ({type(error).__name__}: {first_line(error)})")
