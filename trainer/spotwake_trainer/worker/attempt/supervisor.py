"""The supervisor runs one stage's process until it ends, or until the stop signal ends it."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial

from spotwake.validation import shortened
from spotwake_trainer.protocol import WARNING_PREFIX, stop_request_beside
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.ending import Exit
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.limits import Watchdog
from spotwake_trainer.worker.attempt.reporting.run_log import tail_of
from spotwake_trainer.worker.attempt.reporting.status import StatusReporter
from spotwake_trainer.worker.attempt.resource_guard import DiskGuard, memory_exceeded
from spotwake_trainer.worker.attempt.stages import Stage
from spotwake_trainer.worker.attempt.stop import Stop, StopSignal
from spotwake_trainer.worker.attempt.storing import Storing
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.process import hidden_crash
from spotwake_trainer.worker.process.command import Command

log = logging.getLogger(__name__)

_SEARCHED_BYTES = 16 * 1024**2
# A node that shuts down signals the command too, and the worker's own signal can come this late.
_SIGNAL_SECONDS = 0.3


class Supervisor:
    """This runs each stage. Slow checks have their own threads, so a stop takes effect in 0.2 s."""

    def __init__(
        self,
        config: WorkerConfig,
        folders: Folders,
        stop: StopSignal,
        status: StatusReporter,
        storing: Storing,
    ) -> None:
        self._folders = folders
        self._stop = stop
        self._status = status
        self._storing = storing
        self._guard_seconds = config.connection.timers.worker.guard_seconds
        self._guards: dict[str, Callable[[], Stop | None]] = {
            "memory guard": partial(memory_exceeded, config),
            "disk guard": DiskGuard(config).exceeded,
        }

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Give the stop signal if the pod nears its limits while the block lasts."""
        with ExitStack() as guards:
            for name, exceeded in self._guards.items():
                task = background.Task(name, partial(self._guard, exceeded), self._stop)
                # The last save must not wait for a walk of the disk to finish.
                guards.enter_context(background.repeating(task, self._guard_seconds, join=False))
            yield

    def run(
        self,
        stage: Stage,
        environment: dict[str, str],
        secrets: Mapping[str, str],
        stall_timeout: float,
        check: Callable[[], None] = lambda: None,
    ) -> Exit:
        """Run the stage, and return once none of its processes is left.

        `check` is called meanwhile, and ends the stage at once by raising.
        """
        self._stop.raise_if_given()
        ready = stage.with_variables(environment, secrets, self._folders.work)
        command = Command(ready.command, ready.environment, secrets, self._folders.work)
        copy_output = partial(command.copy_output, self._folders.log)
        copier = background.start(background.Task("output", copy_output, self._stop))
        # A download prints nothing however well it goes, so that stage watches its own pace.
        watchdog = Watchdog(0 if stage.activity == "fetching" else stall_timeout, time.monotonic())
        try:
            asked_to_stop = not self._ends_by_itself(stage, command, watchdog, check)
            killed = asked_to_stop and not self._stops_in_time(stage, command)
            if killed:
                with self._interrupting(stage):
                    command.kill()
        finally:
            if stage.activity == "training":
                self._storing.saves.note_the_exit()
            code = self._status.exit_code = command.kill()
            copier.join(2)
        if stage.activity == "training" and not asked_to_stop:
            time.sleep(_SIGNAL_SECONDS)
        tail = tail_of(self._folders.log)
        if stage.activity != "training":
            self._pass_on_warnings()
        elif not asked_to_stop and code == 0:
            self._check_for_a_traceback(stage.shell_text or " ".join(stage.command))
        final = code in stage.final_codes
        return Exit(
            code,
            stage.failure,
            tail,
            asked_to_stop,
            killed,
            command.orphan_crashed,
            final,
            stage.failure_code,
        )

    def _check_for_a_traceback(self, command: str) -> None:
        if error := hidden_crash.last_error(command, tail_of(self._folders.log, _SEARCHED_BYTES)):
            self._status.warn(
                "possible-crash",
                "The command exited with 0, but a program in it may have crashed. Its output has "
                f"a traceback that ends in: {shortened(error)}",
            )

    def _pass_on_warnings(self) -> None:
        with self._folders.log.open(errors="replace") as lines:
            found = [line.strip() for line in lines if line.startswith(WARNING_PREFIX)]
        for line in found:
            self._status.warn("preparation", line.removeprefix(WARNING_PREFIX))

    def _guard(self, exceeded: Callable[[], Stop | None]) -> None:
        # A command that is already stopping may use the margin below the limit for its last save.
        if (stop := exceeded()) and not self._stop.stops:
            self._stop.give(stop)

    def _ends_by_itself(
        self, stage: Stage, command: Command, watchdog: Watchdog, check: Callable[[], None]
    ) -> bool:
        looked_at, printed_bytes = time.time(), 0
        while not command.has_ended(0.2):
            check()
            if command.output_bytes != printed_bytes:
                self._storing.printed_after = looked_at
            looked_at, printed_bytes = time.time(), command.output_bytes
            self._status.signs_of_life = command.output_bytes + self._storing.saves.changes.count
            signs = (self._status.signs_of_life, self._status.signs_from_peers)
            if stall := watchdog.stalled(time.monotonic(), self._status.progress, signs):
                self._stop.give(stall)
            if self._stop.stops:
                return False
        return True

    def _interrupting(self, stage: Stage) -> AbstractContextManager[None]:
        return self._storing.interrupting() if stage.activity == "training" else nullcontext()

    def _stops_in_time(self, stage: Stage, command: Command) -> bool:
        if self._stop.seconds_to_save <= 0:
            return False
        log.info("Asking the command to save and stop: %s", self._stop.stops[0].reason)
        self._status.begin("saving")
        with self._interrupting(stage):
            with suppress(OSError):  # a full disk must not keep the signal from the command
                stop_request_beside(self._folders.progress).touch()
            command.ask_to_stop()
        asked = time.monotonic()
        while self._stop.seconds_to_save > 0:
            if command.has_ended(0.05):
                if not command.has_survivors():
                    return True
                # Leftover processes may never end, so half of a notice is kept for the upload.
                if time.monotonic() - asked > self._stop.seconds_to_store:
                    break
                time.sleep(0.05)
        log.warning("The command did not stop in time; the previous checkpoint stands")
        return False
