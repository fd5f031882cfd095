"""The runner does one node's share of an attempt: it restores, trains, stores and reports."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

from azure.core.exceptions import AzureError

from spotwake import pod_environment
from spotwake.azure.errors import first_line, is_transient
from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.model.codes import WarningCode
from spotwake.model.lanes.handover import reason_to_move
from spotwake.model.run import Ending, now
from spotwake.model.transitions import CANCELLED
from spotwake_trainer.worker.attempt import background, stages
from spotwake_trainer.worker.attempt.ending import Exit, Fault, decide
from spotwake_trainer.worker.attempt.group.peers import Peers
from spotwake_trainer.worker.attempt.limits import over_budget
from spotwake_trainer.worker.attempt.preparing.kept_disk import KeptDisk
from spotwake_trainer.worker.attempt.preparing.package_keeper import PackageKeeper
from spotwake_trainer.worker.attempt.preparing.preparing import BadUploadError, Preparing
from spotwake_trainer.worker.attempt.preparing.task_group import TaskGroup
from spotwake_trainer.worker.attempt.reporting.run_log import keeping_the_log
from spotwake_trainer.worker.attempt.reporting.run_metrics import MetricsKeeper
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.reporting.usage import UsageMonitor
from spotwake_trainer.worker.attempt.stages import Stage, StageError
from spotwake_trainer.worker.attempt.stop import Stop, StoppedError, StopSignal
from spotwake_trainer.worker.attempt.storing import Storing
from spotwake_trainer.worker.attempt.supervisor import Supervisor
from spotwake_trainer.worker.claim import Change, Claim, ReplacedError
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.environment.read_secrets import MissingSecretError, read_secrets
from spotwake_trainer.worker.environment.resume_auto import seed_of
from spotwake_trainer.worker.inputs import working_folder
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.process.command import CannotRunError

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.1
_LONGEST_BACK_OFF_SECONDS = 120


class Runner:
    """A runner runs one attempt on one node, until its claim ends.

    Heartbeats, the log, saves, metrics and the guards each have a thread. One that fails gives the
    stop signal, unless it is only for metrics or stored packages. An outage is retried instead.
    """

    def __init__(
        self,
        claim: Claim,
        lock_lost: Callable[[], bool],
        notices: Notices,
        config: WorkerConfig,
        disk: KeptDisk,
    ) -> None:
        assert claim.run.request
        self._request, self._timers = claim.run.request, claim.timers.worker
        self._claim, self._lock_lost, self._config, self._disk = claim, lock_lost, config, disk
        self._stop = stop = StopSignal(notices, self._causes_to_stop)
        self._folders = folders = disk.new_folders()
        self._status = status = StatusReporter(claim, folders, config, lambda: notices.is_warned)
        self._peers = Peers(claim, stop, status, folders.log)
        self._storing = Storing(claim, folders, stop, status)
        self._supervisor = Supervisor(config, folders, stop, status, self._storing)
        self._keeper = self._new_keeper()

    def run(self) -> None:
        """Run the attempt, and return once this node's verdict is in the record.

        Raises ReplacedError if the node is no longer a member, and AzureError after a long outage.
        """
        is_over = False
        try:
            with self._peers.keeping_in_touch():
                ending, last_update = self._train_and_report()
                self._end(ending, last_update)
            is_over = ending.outcome == "succeeded" or self._claim.run.finished
        finally:
            self._storing.close()
            # Wait for the package upload only after the verdict, and only if no attempt follows.
            if self._keeper:
                self._keeper.finish(wait=is_over)

    def _train_and_report(self) -> tuple[Ending, Change]:
        """Run the attempt. Return its ending here, and the change to make in its last write."""
        claim, status, attempt = self._claim, self._status, self._claim.run.attempts[-1]
        heartbeat = background.Task("heartbeat", status.send, self._stop)
        warn = partial(status.warn, "log-incomplete")
        # The log is whole before the record is final, so whoever sees the run finished has it all.
        with (
            background.repeating(heartbeat, self._timers.heartbeat_seconds),
            keeping_the_log(self._folders.log, claim, self._stop, warn),
        ):
            node = attempt.members[claim.node].node
            log.info("Attempt %s on %s, using %s", attempt.number, node, attempt.device)
            ending = self._train()
            summary = (ending.reason or ending.outcome).splitlines()[0]
            log.info("Attempt %s: %s", attempt.number, summary)
        # What made the heartbeat fail would make the last write fail too.
        return ending, status.add_events if heartbeat.failed else status.add_everything

    def _new_keeper(self) -> PackageKeeper | None:
        return PackageKeeper(self._claim, self._config.scratch, self._stop, self._status)

    def _end(self, ending: Ending, last_update: Change) -> None:
        def must_leave() -> bool:
            return self._stop.has("notice") or self._stop.has("lost lock")

        verdict = self._peers.verdict(ending)
        Retry()("end the attempt", lambda: self._claim.end(verdict, last_update, must_leave))

    def _train(self) -> Ending:
        try:
            self._status.begin("restoring")
            self._disk.take_back(self._folders)
            self._back_off()
            self._prepare()
            variables = self._peers.wait_until_ready(self._config)
            self._storing.start()
            resumes = self._storing.resume_from is not None
            stage = stages.training(self._request, self._folders, resumes)
            return self._run_the_command(replace(stage, environment=variables | stage.environment))
        except StageError as error:
            return decide(error.result, self._stop.stops)
        except Exception as error:
            return decide(_fault_in(error), self._stop.stops)

    def _prepare(self) -> None:
        tasks = TaskGroup(self._stop, self._status.begin)
        kept = {"inputs": dict[str, str]()} if self._disk.has_the_inputs else {}
        preparing = Preparing(
            claim=self._claim,
            request=self._request.model_copy(update=kept),
            folders=self._folders,
            tasks=tasks,
            run_stage=self._run_a_preparation,
            secrets=lambda: self._secrets.values(),
            warn=partial(self._status.warn, "packages"),
            keeper=self._keeper,
        )
        with self._supervisor.guarding(), tasks:
            tasks.start("restoring", self._storing.restore)
            preparing.start()
        preparing.finish()
        for name in self._request.placed_inputs:
            working_folder.place(name, self._folders.input, self._folders.work)
        if self._claim.has_peers:  # only then does this node stay for another attempt
            self._disk.note_the_inputs(self._folders)

    def _back_off(self) -> None:
        """Sleep if the previous attempt failed. The delay doubles with each failure."""
        earlier = self._claim.run.this_round[:-1]
        failures = [each for each in earlier if each.outcome == "failed"]
        if failures and failures[-1] is earlier[-1]:
            pause = min(
                self._timers.first_back_off_seconds * 2 ** (len(failures) - 1),
                _LONGEST_BACK_OFF_SECONDS,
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
        self._status.begin(stage.activity)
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
        metrics = MetricsKeeper(self._claim, self._folders, self._stop, self._status)
        self._storing.before_a_save = metrics.store_before_a_save
        with metrics.keeping():
            result, ending = self._run_and_publish(stage, metrics)
            self._store_what_is_left(result, ending)
        return ending

    def _run_and_publish(self, stage: Stage, metrics: MetricsKeeper) -> tuple[Exit, Ending]:
        storing = self._storing
        # Watching has its own thread, so that saves are still noticed during a slow upload.
        watching = background.Task("watching", storing.watch, self._stop)
        publishing = background.Task("publishing", storing.publish, self._stop)
        usage = UsageMonitor(
            self._claim, self._config, self._stop, self._status, metrics.add_a_system_sample
        )
        with (
            background.repeating(publishing, self._timers.publish_seconds) as publish_now,
            storing.listening(publish_now),
            background.repeating(watching, _WATCH_SECONDS),
        ):
            try:
                with usage.measuring():
                    result = self._run(stage)
                # Decided now: a stop that comes during the uploads does not change what happened.
                return result, self._peers.decide(result)
            finally:
                storing.command_ended = True
                self._status.begin("saving")
                metrics.hurry()

    def _store_what_is_left(self, result: Exit, ending: Ending) -> None:
        storing = self._storing
        if self._claim.replaced:
            raise ReplacedError
        if ending.outcome == "succeeded":
            storing.store_a_success()
            # If this upload fails, the attempt does not count as a success.
            storing.store_the_final_checkpoint()
        else:
            self._if_possible(
                "save-lost", "last save", lambda: storing.store_the_last_save(result, ending)
            )
            self._if_possible(
                "output-lost", "last outputs", lambda: storing.store_the_last_outputs(ending)
            )

    def _if_possible(self, code: WarningCode, what: str, store: Callable[[], None]) -> None:
        """Call `store`, and turn its failure into a warning that leaves the ending unchanged."""
        try:
            store()
        except Exception as error:
            fault = _fault_in(error)
            cause = fault.reason if fault else "the upload did not fit into the notice"
            self._status.warn(code, f"Attempt {self._claim.number} lost its {what}: {cause}")

    def _causes_to_stop(self) -> Iterator[Stop]:
        run = self._claim.run
        if self._claim.replaced:
            yield Stop("replaced", "another worker has taken over", "replaced")
            return
        if run.cancelling:
            yield Stop("cancel", CANCELLED, "cancelled")
        if self._lock_lost():
            yield Stop("lost lock", "the worker lost its lock on the message", "lock-lost")
        if (check := self._status.resume_check) and check.stops_the_run:
            yield Stop("wrong resume", check.reason or "", "resume-differs")
        if spent := over_budget(run, now()):
            yield spent
        if reason := reason_to_move(run, now()):
            yield Stop("move", reason, "moved")
        yield from self._peers.causes_to_stop()

    def _environment(self) -> dict[str, str]:
        machine, folders = self._config.machine, self._folders
        return {
            pod_environment.RUN_ID: self._claim.run.id,
            pod_environment.ATTEMPT: str(self._claim.number),
            pod_environment.SEED: seed_of(self._claim.run),
            pod_environment.NODES: str(self._request.nodes),
            pod_environment.NODE_RANK: str(self._claim.node),
            pod_environment.VM_SIZE: machine.vm_size if machine else "",
            pod_environment.INPUT_DIR: str(folders.input),
            pod_environment.CHECKPOINT_DIR: str(folders.checkpoint),
            pod_environment.RESUME_FROM: str(self._storing.resume_from or ""),
            pod_environment.OUTPUT_DIR: str(folders.output),
            pod_environment.ALLOW_INEXACT_RESUME: str(int(self._request.allow_inexact_resume)),
            pod_environment.PROGRESS_FILE: str(folders.progress),
            pod_environment.SAVE_HINTS_FILE: str(folders.save_hints),
        }


def _fault_in(error: Exception) -> Fault | None:
    """Return the error as a fault, or None for a stop. Re-raise an outage or ReplacedError."""
    if isinstance(error, ReplacedError) or is_transient(error):
        raise error
    if isinstance(error, StoppedError):
        return None
    if isinstance(error, MissingSecretError):
        return Fault(str(error), "secret-missing", error.final)
    if isinstance(error, BadUploadError):
        return Fault(f"{stages.NOT_FETCHED} {error}", "fetch-failed", final=True)
    if isinstance(error, CannotRunError):
        return Fault(f"the command could not be run: {error}", "command-not-run", final=True)
    if isinstance(error, OSError | AzureError | SpotwakeError):  # a full disk, say
        reason = f"the run's files could not be stored or restored: {first_line(error)}"
        return Fault(reason, "storage-failed")
    log.error("The worker has a fault of its own", exc_info=error)
    return Fault(
        f"the worker failed ({type(error).__name__}: {first_line(error)})", "worker-failed"
    )
