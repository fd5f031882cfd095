"""What an attempt tells the run's record while it lasts."""

import json
import logging
import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from spotwake.model import transitions
from spotwake.model.run import Activity, Reading, Run, Snapshot, now
from spotwake.validation import shortened
from spotwake_trainer.protocol import Progress, read_note, warnings_beside, write_note
from spotwake_trainer.worker.attempt.background import Thrift
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.reporting import save_costs
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.config import WorkerConfig
from spotwake_trainer.worker.saves.publish import Upload

log = logging.getLogger(__name__)

_KEPT_READINGS = 120
_MOST_METRICS = 100
_WARNINGS_BYTES = 100_000
# The record shows this many of an attempt's first warnings, and as many of its newest.
_SHOWN_WARNINGS = 8
_SHORTEST_LOCK_FOR_THRIFT = 30


class Heartbeat:
    """Collects what the attempt has to report, and writes it to the record with each beat."""

    def __init__(self, claim: Claim, folders: Folders, config: WorkerConfig) -> None:
        self._claim = claim
        self._folders = folders
        self._activities: dict[Activity, datetime] = {}
        self._warnings: list[str] = []
        self.restored: Snapshot | None = None
        self.exit_code: int | None = None
        self.ignored_the_checkpoint = False
        self._config, self._thrift = config, Thrift()
        self._upload, self._saved_at = Upload(), 0.0
        self.event_metrics: dict[str, float] = {}
        """The newest of each scalar in the command's TensorBoard files."""
        self._passing: dict[str, str | None] = {}
        self._passed: list[str] = []

    @property
    def progress(self) -> Progress | None:
        return read_note(Progress, self._folders.progress)

    def begin(self, activity: Activity) -> None:
        self._activities.setdefault(activity, now())

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)
            log.warning("%s", warning)

    def warn_for_now(self, warning: str | None, topic: str = "unsaved") -> None:
        """Show a warning until another on its topic replaces it, or None takes it back."""
        shown = self._passing.get(topic)
        if warning and not shown:
            log.warning("%s", warning)
        if shown and shown != warning:
            self._passed = [*self._passed[-100:], shown]
        self._passing = self._passing | {topic: warning}

    def note_a_checkpoint(self, upload: Upload, taken: float) -> None:
        began = (
            self._activities["training"].timestamp() if "training" in self._activities else taken
        )
        interval, progress = max(0, taken - (self._saved_at or began)), self.progress
        self._upload, self._saved_at = upload, taken
        self.warn_for_now(
            save_costs.cost_of_an_eviction(upload, progress, interval), save_costs.TOO_LARGE
        )

    def send(self) -> None:
        """Write to the record. The reply is also how the attempt learns of a cancel."""
        # The members of a group hear of each other only through the record.
        is_steady = self._claim.run.nodes == 1 and list(self._activities)[-1:] == ["training"]
        # A spare message takes over from a worker that has been silent for as long as a lock lasts.
        if (
            is_steady
            and self._config.lock_seconds >= _SHORTEST_LOCK_FOR_THRIFT
            and not self._thrift.is_due()
        ):
            return
        run = self._claim.write(self.update)
        self._thrift.note_it_done()
        fits = not self._passing.get(save_costs.TOO_LARGE)
        hints = save_costs.hints(run, self._upload, self._config.dollars_per_hour, fits)
        # On a full disk the helper keeps the hints that it has.
        with suppress(OSError):
            write_note(self._folders.save_hints, hints)

    def update_basics(self, run: Run) -> None:
        """Add to the record what the worker knows by itself."""
        # Of a group, node 0 speaks for the attempt, and the others add only their warnings.
        if self._claim.node == 0:
            attempt = run.attempts[-1]
            attempt.activities, attempt.restored = dict(self._activities), self.restored
            attempt.exit_code = self.exit_code
            attempt.ignored_the_checkpoint = self.ignored_the_checkpoint
        shown = list(self._warnings)
        if left_out := shown[_SHOWN_WARNINGS:-_SHOWN_WARNINGS]:
            shown[_SHOWN_WARNINGS:-_SHOWN_WARNINGS] = [transitions.MORE_WARNINGS]
        transitions.withdraw(run, [*self._passed, *left_out])
        # Its figures differ between attempts and nodes. One stays, and only while it holds.
        too_large = self._passing.get(save_costs.TOO_LARGE)
        if too_large or (self._saved_at and run.nodes == 1):
            same_kind = [each for each in run.warnings if each.startswith(save_costs.TOO_LARGE)]
            transitions.withdraw(run, set(same_kind) - {too_large or ""})
        for warning in filter(None, [*shown, *self._passing.values()]):
            transitions.warn(run, warning)

    def update(self, run: Run) -> None:
        """Add that, and the progress that the command has reported."""
        self._pass_on_the_commands_warnings()
        progress = None if self._claim.node else self.progress
        self._add_metrics(run, self.event_metrics | (progress.metrics if progress else {}))
        self.update_basics(run)
        if not progress:
            return
        attempt = run.attempts[-1]
        attempt.first_step, attempt.last_step = progress.first_step, progress.step
        attempt.stalled_seconds = progress.stalled_seconds
        if progress.first_step_at:
            attempt.first_step_at = datetime.fromtimestamp(progress.first_step_at, UTC)
        run.step, run.total_steps = progress.step, progress.total_steps
        run.seconds_left = attempt.seconds_left = progress.seconds_left
        if progress.loss is None and "loss" in progress.metrics:
            run.loss = None
        if progress.loss is not None:
            run.loss = progress.loss
            reading = Reading(at=now(), attempt=attempt.number, step=run.step, loss=run.loss)
            _add_reading(run, reading)

    def _add_metrics(self, run: Run, newest: dict[str, float]) -> None:
        run.metrics |= {_storable(name): _in_json(value) for name, value in newest.items()}
        if len(run.metrics) > _MOST_METRICS:
            # A script's main metrics have shorter names than those for each layer or class.
            shortest = sorted(run.metrics, key=lambda name: (len(name), name))[:_MOST_METRICS]
            run.metrics = {name: run.metrics[name] for name in shortest}
            self.warn(
                f"`status` and `list` have only the {_MOST_METRICS} metrics with the shortest "
                "names. `spotwake tensorboard` has the others too"
            )

    def _pass_on_the_commands_warnings(self) -> None:
        with suppress(OSError), warnings_beside(self._folders.progress).open("rb") as file:
            for line in file.read(_WARNINGS_BYTES).splitlines(keepends=True):
                if line.endswith(b"\n"):
                    self.warn(line.decode(errors="replace").strip())


def _storable(name: str) -> str:
    return shortened(name.encode(errors="replace").decode())


def _in_json(value: float) -> Any:
    return value if math.isfinite(value) else json.dumps(value)


def _add_reading(run: Run, reading: Reading) -> None:
    """Keep a loss for the plot. The longer the run, the further apart those that are kept."""
    if run.losses:
        last = run.losses[-1]
        spacing = sum(attempt.seconds for attempt in run.attempts) / _KEPT_READINGS
        too_soon = (reading.at - last.at).total_seconds() < spacing or last.step == reading.step
        if too_soon and last.attempt == reading.attempt:
            return
    run.losses.append(reading)
    if len(run.losses) > 2 * _KEPT_READINGS:
        run.losses = run.losses[::2]
