"""An attempt reports its progress in its heartbeats, and its events in the run's record."""

import json
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from spotwake.model import liveness, transitions
from spotwake.model.codes import WarningCode
from spotwake.model.liveness import Heartbeat, Steps, Usage
from spotwake.model.run import Activity, ResumeCheck, Run, RunWarning, Snapshot, now
from spotwake.validation import shortened
from spotwake_trainer.protocol import (
    CheckResult,
    Progress,
    probe_beside,
    resume_check_beside,
    warnings_beside,
    write_note,
)
from spotwake_trainer.worker.attempt.background import WriteThrottle
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting import save_costs
from spotwake_trainer.worker.attempt.reporting.notes import NoteFile
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.saves.publish import Upload

log = logging.getLogger(__name__)

_WARNINGS_BYTES = _PROBE_BYTES = 100_000
# The record shows this many of an attempt's first warnings, and as many of its newest.
_SHOWN_WARNINGS = 8


class StatusReporter:
    """The reporter collects the attempt's progress and warnings, and `send` stores them."""

    def __init__(
        self,
        claim: Claim,
        folders: Folders,
        config: WorkerConfig,
        is_warned: Callable[[], bool] = lambda: False,
    ) -> None:
        self._claim, self._folders, self._config = claim, folders, config
        self._is_warned = is_warned
        self._progress = NoteFile(Progress, folders.progress)
        self._resume_check = NoteFile(CheckResult, resume_check_beside(folders.progress))
        self.restored: Snapshot | None = None
        self.exit_code: int | None = None
        self.read_the_checkpoint = self.ignored_the_checkpoint = False
        self.signs_of_life = 0
        """This number grows with the command's output and its saves."""
        self.event_metrics: dict[str, float] = {}
        """This has the newest value of each scalar in the command's TensorBoard files."""
        self.usage: Usage | None = None
        self._activities: dict[Activity, datetime] = {}
        self._warnings: list[RunWarning] = []
        self._temporary: dict[WarningCode, RunWarning | None] = {}
        self._outdated: list[RunWarning] = []
        self._throttle = WriteThrottle()
        self._upload, self._saved_at = Upload(), 0.0

    @property
    def progress(self) -> Progress | None:
        return self._progress.read()

    @property
    def resume_check(self) -> CheckResult | None:
        return self._resume_check.read()

    @property
    def helper_is_training(self) -> bool:
        return bool((progress := self.progress) and not progress.done)

    @property
    def signs_from_peers(self) -> int:
        """Return the sum of the peers' `signs_of_life`, since often only one rank prints."""
        attempt = self._claim.run.attempts[self._claim.number - 1]
        peers = (each.turn for node, each in enumerate(attempt.members) if node != self._claim.node)
        return sum(turn.signs_of_life for turn in peers if turn)

    def begin(self, activity: Activity) -> None:
        self._activities.setdefault(activity, now())

    def warn(self, code: WarningCode, text: str) -> None:
        if (warning := transitions.warning_of(code, text)) not in self._warnings:
            self._warnings.append(warning)
            log.warning("%s", text)

    def warn_for_now(self, code: WarningCode, text: str | None) -> None:
        """Show a warning until another with its code replaces it, or None takes it back."""
        shown = self._temporary.get(code)
        warning = transitions.warning_of(code, text) if text else None
        if warning and not shown:
            log.warning("%s", text)
        if shown and shown != warning:
            self._outdated = [*self._outdated[-100:], shown]
        self._temporary = self._temporary | {code: warning}

    def note_a_checkpoint(self, upload: Upload, taken: float) -> None:
        training = self._activities.get("training")
        interval = max(0, taken - (self._saved_at or (training.timestamp() if training else taken)))
        self._upload, self._saved_at = upload, taken
        cost = save_costs.cost_of_an_eviction(upload, interval)
        self.warn_for_now("save-too-slow", cost)

    def send(self) -> None:
        """Store a heartbeat and any events. This is also how the attempt learns of a cancel."""
        is_steady = self._claim.is_alone and list(self._activities)[-1:] == ["training"]
        if is_steady and not self._throttle.is_due():
            return
        run = self._claim.beat(self._heartbeat(), self.add_events)
        self._throttle.note_a_write()
        fits = not self._temporary.get("save-too-slow")
        per_gb = self._config.connection.dollars_per_gb_written
        hints = save_costs.hints(run, self._upload, self._config.dollars_per_hour, fits, per_gb)
        if self._is_warned():
            hints = save_costs.after_a_warning(hints)
        # On a full disk the helper keeps the hints that it has.
        with suppress(OSError):
            write_note(self._folders.save_hints, hints)

    def add_events(self, run: Run) -> None:
        """Add to the record the attempt's activities and warnings."""
        # Node 0 writes the attempt's fields, and the others add only their warnings.
        if self._claim.node == 0:
            attempt = run.attempts[-1]
            attempt.activities, attempt.restored = dict(self._activities), self.restored
            attempt.exit_code = self.exit_code
            attempt.read_the_checkpoint = self.read_the_checkpoint
            attempt.ignored_the_checkpoint = self.ignored_the_checkpoint
            with suppress(OSError), probe_beside(self._folders.progress).open("rb") as file:
                run.probe = file.read(_PROBE_BYTES).decode(errors="replace")
            if check := self.resume_check:
                reason = check.reason and check.reason.splitlines()[0]
                attempt.resume_check = ResumeCheck(verified=check.verified, reason=reason)
        shown = list(self._warnings)
        if left_out := shown[_SHOWN_WARNINGS:-_SHOWN_WARNINGS]:
            shown[_SHOWN_WARNINGS:-_SHOWN_WARNINGS] = [transitions.MORE_WARNINGS]
        shown += filter(None, self._temporary.values())
        outdated = {*self._outdated, *left_out}.difference(shown)
        transitions.withdraw(run, outdated.__contains__)
        # The figures in `save-too-slow` differ between attempts and nodes, and the record keeps
        # one. With peers it is not replaced, or the nodes would do so with every heartbeat.
        if self._saved_at and not self._claim.has_peers:
            transitions.withdraw(run, lambda each: _is_too_slow(each) and each not in shown)
        for warning in shown:
            if not (_is_too_slow(warning) and any(map(_is_too_slow, run.coded_warnings))):
                transitions.warn(run, warning.code, warning.text)

    def add_everything(self, run: Run) -> None:
        """Add to the record the events and the newest progress, for the attempt's last write."""
        self._claim.note_progress(run, self._heartbeat())
        self.add_events(run)

    def _heartbeat(self) -> Heartbeat:
        self._pass_on_the_commands_warnings()
        progress = None if self._claim.node else self.progress
        newest = self.event_metrics | (progress.metrics if progress else {})
        metrics = {_storable(name): _in_json(value) for name, value in newest.items()}
        if len(liveness.own_metrics(self._claim.run.metrics | metrics)) > liveness.MOST_METRICS:
            self.warn(
                "metrics-incomplete",
                f"`status` and `list` have only the {liveness.MOST_METRICS} metrics with the "
                "shortest names. `spotwake tensorboard` has the others too",
            )
        return Heartbeat(
            at=now(),
            attempt=self._claim.number,
            signs_of_life=self.signs_of_life,
            steps=progress and _steps_in(progress),
            metrics=liveness.main_metrics(metrics),
            usage=self.usage,
        )

    def _pass_on_the_commands_warnings(self) -> None:
        with suppress(OSError), warnings_beside(self._folders.progress).open("rb") as file:
            for line in file.read(_WARNINGS_BYTES).splitlines(keepends=True):
                if line.endswith(b"\n"):
                    self.warn("training-code", line.decode(errors="replace").strip())


def _is_too_slow(warning: RunWarning) -> bool:
    return warning.code == "save-too-slow"


def _steps_in(progress: Progress) -> Steps:
    first_at = progress.first_step_at
    return Steps(
        first=progress.first_step,
        last=progress.step,
        total=progress.total_steps and math.ceil(progress.total_steps),
        first_at=datetime.fromtimestamp(first_at, UTC) if first_at else None,
        stalled_seconds=progress.stalled_seconds,
        seconds_left=progress.seconds_left,
    )


def _storable(name: str) -> str:
    return shortened(name.encode(errors="replace").decode())


def _in_json(value: float) -> Any:
    return value if math.isfinite(value) else json.dumps(value)
