"""One attempt at a run: restore, run the command, publish, and record how it ended."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from azure.core.exceptions import AzureError

from spotwake import pod_environment
from spotwake.azure.retry import persist
from spotwake.model.run import Run, Snapshot
from spotwake.storage import snapshots
from spotwake.storage.logs import LogWriter
from spotwake_trainer import protocol
from spotwake_trainer.worker.attempt.claim import Claim, Ending, ReplacedError
from spotwake_trainer.worker.attempt.heartbeat import Account, save_hints
from spotwake_trainer.worker.attempt.limits import Room, Watchdog, spent
from spotwake_trainer.worker.attempt.stages import Stage, stages_for
from spotwake_trainer.worker.checkpoints.pruning import prune
from spotwake_trainer.worker.checkpoints.publish import QUIET_SECONDS, Checkpoints, listing
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.node.eviction_notices import Notices
from spotwake_trainer.worker.process.command import Command
from spotwake_trainer.worker.process.secrets import MissingSecretError, read_secrets
from spotwake_trainer.worker.queue.message_lock import Delivery

log = logging.getLogger(__name__)

_REPORT_SECONDS = 2
_PUBLISH_SECONDS = 0.5
_SPOT_NOTICE_SECONDS = 30
# Of a notice, this much is kept back to record the attempt's end and release the message.
_WRAP_UP_SECONDS = 4
_SAVE_SECONDS = 120
_SHORT_SAVE_SECONDS = 5
_SIGNAL_SECONDS = 0.3
_RESTLESS_SECONDS = 600
_LOG_TAIL_BYTES = 2000


class _AbandonedError(Exception):
    """A transfer was broken off on purpose."""


class Training:
    def __init__(
        self, claim: Claim, delivery: Delivery, notices: Notices, config: WorkerConfig
    ) -> None:
        assert claim.run.request
        self._request = claim.run.request
        self._claim = claim
        self._delivery = delivery
        self._notices = notices
        self._config = config
        self._folder = folder = Path(tempfile.mkdtemp(prefix="run-", dir=config.scratch))
        for name in ("checkpoint", "output", "input", "work"):
            (folder / name).mkdir()
        self._log = folder / "log"
        self._log.touch()
        self._log_writer = LogWriter(claim.store, claim.run.id, claim.number, self._log)
        self._checkpoints = Checkpoints(claim, folder / "checkpoint", folder / "staging")
        self._account = Account()
        self._replaced = threading.Event()
        self._command_ended = threading.Event()
        self._overran = False
        self._prune_due = claim.number > 1  # an evicted attempt has no time for it
        self._outputs: Snapshot | None = None

    def run(self) -> None:
        """Returns once the attempt's end is in the record."""
        with self._logging_to_the_run(), self._every(_REPORT_SECONDS, self._report):
            attempt = self._claim.run.attempts[-1]
            log.info("Attempt %s on %s, using %s", attempt.number, attempt.node, attempt.device)
            ending = self._train()
            summary = (ending.reason or ending.outcome).splitlines()[0]
            log.info("Attempt %s: %s", attempt.number, summary)
        # Before the record, so that whoever sees the run finished can read its whole log.
        with suppress(AzureError):
            self._log_writer.flush()
        persist("end the attempt", lambda: self._claim.end(ending, self._outputs, self._note))
        if self._claim.run.finished or not self._notices.notice:
            with suppress(AzureError):
                prune(self._claim)

    def _train(self) -> Ending:
        try:
            self._account.begin("restoring")
            self._account.restored = persist(
                "restore the checkpoint", lambda: self._checkpoints.restore(self._unless_stopped)
            )
            *preparations, command = stages_for(self._request, self._folder)
            for step in preparations:
                if ending := self._run(step):
                    return ending
            return self._run_command(command)
        except _AbandonedError:
            return self._interruption() or Ending("lost")
        except MissingSecretError as error:
            return Ending("failed", str(error), final=True)
        except (OSError, UnicodeError) as error:
            # A missing program, a full disk, a file name that is not text: these would recur.
            return Ending("failed", f"the command could not be run or its files stored: {error}")

    def _run_command(self, step: Stage) -> Ending:
        with self._every(_PUBLISH_SECONDS, self._publish):
            try:
                ending = self._run(step)
            finally:
                self._command_ended.set()
                self._account.begin("saving")
        if self._replaced.is_set():
            raise ReplacedError
        try:
            if ending:
                in_order = self._interruption() and not self._overran
                code = self._account.exit_code if in_order else None
                persist(
                    "store the checkpoint",
                    lambda: self._checkpoints.publish_last(code, self._while_there_is_time),
                )
            # A failed command's outputs are often its evidence.
            if not ending or (ending.outcome == "failed" and listing(self._folder / "output")):
                self._outputs = persist("store the outputs", self._upload_outputs)
        except _AbandonedError:
            log.warning("The upload did not fit into the notice; the previous checkpoint stands")
            return ending or self._interruption() or Ending("lost")
        return ending or Ending("succeeded")

    def _run(self, step: Stage) -> Ending | None:
        """None if it succeeded. One that was asked to stop never has, whatever its exit code."""
        if ending := self._interruption():
            return ending
        self._account.begin(step.activity)
        command = Command(
            step.command,
            {**step.environment, **self._environment()},
            read_secrets(self._config.secrets, self._request.secrets),
            self._folder / "work",
            self._log,
        )
        try:
            # A download has timeouts of its own, and prints nothing however well it goes.
            patience = 0 if step.activity == "fetching" else self._request.stall_timeout
            ending = self._supervise(command, Watchdog(patience, time.monotonic()))
        finally:
            code = self._account.exit_code = command.kill()
        if not ending and step.activity == "training":
            # A node that shuts down signals the command too, and its exit then proves nothing.
            # The worker's own signal can come a moment later.
            time.sleep(_SIGNAL_SECONDS)
        if ending or (code == 0 and not self._notices.notice):
            return ending
        cause = f"exit code {code}" + (", killed, most often for memory" if code == 137 else "")
        return self._interruption() or Ending("failed", f"{step.failure} {cause}\n{self._tail()}")

    def _supervise(self, command: Command, watchdog: Watchdog) -> Ending | None:
        room = Room(self._config)
        while not command.has_ended(0.2):
            if ending := room.exceeded():
                return ending
            if ending := self._interruption():
                self._stop(command, ending, _SAVE_SECONDS)
                return ending
            signs = (command.output_bytes, hash(frozenset(self._checkpoints.seen.items())))
            if ending := watchdog.stalled(time.monotonic(), self._progress(), signs):
                self._stop(command, ending, _SHORT_SAVE_SECONDS)
                return Ending("failed", f"{ending.reason}\n{self._tail()}")
        return None

    def _stop(self, command: Command, ending: Ending, seconds: float) -> None:
        log.info("Asking the command to save and stop: %s", ending.reason)
        self._account.begin("saving")
        self._checkpoints.ask_for_a_save(command.ask_to_stop)
        asked = time.monotonic()
        while not self._replaced.is_set():
            if command.has_ended(0.05):
                if not command.is_outlived():
                    return
                # Half of the notice at most: what it left may never end, and an upload must follow.
                seconds = min(seconds, self._notices.seconds_left)
                time.sleep(0.05)
            # Looked up each time: a Preempt event can cut short the time that SIGTERM gave.
            out_of_time = self._notices.seconds_left < _WRAP_UP_SECONDS
            allowed = _SHORT_SAVE_SECONDS if self._delivery.lock_lost else seconds
            if out_of_time or time.monotonic() - asked > allowed:
                log.warning("The command did not stop in time; the previous checkpoint stands")
                self._overran = True
                return

    def _interruption(self) -> Ending | None:
        if self._claim.run.cancelling:
            return Ending("cancelled", "cancelled on request")
        if notice := self._notices.notice:
            return Ending("evicted", f"evicted ({notice.cause})")
        if self._replaced.is_set() or self._delivery.lock_lost:
            return Ending("lost", "the worker lost its lock on the message")
        return spent(self._claim.run)

    def _unless_stopped(self) -> None:
        if self._interruption():
            raise _AbandonedError

    def _while_there_is_time(self) -> None:
        if self._notices.seconds_left < _WRAP_UP_SECONDS:
            raise _AbandonedError

    def _publish(self) -> None:
        checkpoints = self._checkpoints

        def unless_outdated() -> None:
            # The last save goes first, but only if it will fit; otherwise this one is the best.
            fits = 0 < 1.5 * checkpoints.upload_seconds < self._notices.seconds_left
            if self._command_ended.is_set() and fits and checkpoints.is_outdated_by_the_helper():
                raise _AbandonedError
            self._while_there_is_time()

        with suppress(_AbandonedError):
            self._prune_due |= checkpoints.publish_if_whole(unless_outdated)
        if self._prune_due and not self._notices.notice:
            prune(self._claim)
            self._prune_due = False
        if checkpoints.upload_seconds > _SPOT_NOTICE_SECONDS - 2 * _WRAP_UP_SECONDS:
            self._warn(
                "A checkpoint takes too long to upload for a 30 s eviction notice, so an eviction "
                "goes back to the last periodic one"
            )
        since = checkpoints.unpublished_since
        if since and time.monotonic() - since > _RESTLESS_SECONDS:
            self._warn(
                "Nothing was published for ten minutes: the checkpoint folder must be left alone, "
                f"with no file open, for {QUIET_SECONDS} s. Keep logs elsewhere"
            )

    def _warn(self, warning: str) -> None:
        if warning not in self._account.warnings:
            self._account.warnings.append(warning)
            log.warning(warning)

    def _environment(self) -> dict[str, str]:
        machine = self._config.machine
        return {
            pod_environment.RUN_ID: self._claim.run.id,
            pod_environment.ATTEMPT: str(self._claim.number),
            pod_environment.VM_SIZE: machine.vm_size if machine else "",
            pod_environment.INPUT_DIR: str(self._folder / "input"),
            pod_environment.CHECKPOINT_DIR: str(self._folder / "checkpoint"),
            pod_environment.OUTPUT_DIR: str(self._folder / "output"),
            pod_environment.PROGRESS_FILE: str(self._folder / "progress.json"),
            pod_environment.SAVE_HINTS_FILE: str(self._folder / "save_hints.json"),
        }

    def _progress(self) -> protocol.Progress | None:
        return protocol.read_note(protocol.Progress, self._folder / "progress.json")

    def _note(self, run: Run) -> None:
        self._account.progress = self._progress()
        self._account.write_to(run)

    def _report(self) -> None:
        self._claim.report(self._note)
        self._log_writer.flush()
        note = save_hints(self._claim.run, self._checkpoints.upload_seconds)
        protocol.write_note(self._folder / "save_hints.json", note)

    def _upload_outputs(self) -> Snapshot:
        folder, prefix = self._folder / "output", f"{self._claim.prefix}outputs/"
        files = {name: folder / name for name in listing(folder)}
        return snapshots.upload(self._claim.store, prefix, files, (), self._while_there_is_time)

    def _tail(self) -> str:
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - _LOG_TAIL_BYTES))
            return file.read().decode(errors="replace").strip()

    @contextmanager
    def _every(self, seconds: float, task: Callable[[], None]) -> Iterator[None]:
        """Repeat a task in the background. Training goes on while storage is out of reach."""
        done = threading.Event()

        def repeat() -> None:
            last_error = None
            while not done.wait(seconds):
                try:
                    task()
                    last_error = None
                except ReplacedError:
                    self._replaced.set()
                    return
                except (AzureError, OSError, UnicodeError) as error:
                    if type(error) is not last_error:
                        log.warning("Cannot write to storage, and will keep trying: %s", error)
                    last_error = type(error)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def _logging_to_the_run(self) -> Iterator[None]:
        handler = logging.FileHandler(self._log, encoding="utf-8", errors="replace")
        handler.setFormatter(logging.Formatter("[spotwake] %(message)s"))
        logger = logging.getLogger("spotwake_trainer")
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            handler.close()
