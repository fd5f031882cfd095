"""What an attempt tells the run's record while it lasts."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from spotwake.model.run import Activity, Reading, Run, Snapshot, now
from spotwake_trainer.protocol import Progress, SaveHints
from spotwake_trainer.worker.attempt.claim import warn

_KEPT_READINGS = 120
# Until a run has lived longer, its node is taken to last about this long.
_LEAST_LIFE_SECONDS = 60


@dataclass
class Account:
    activities: dict[Activity, datetime] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    restored: Snapshot | None = None
    progress: Progress | None = None
    exit_code: int | None = None

    def begin(self, activity: Activity) -> None:
        self.activities.setdefault(activity, now())

    def write_to(self, run: Run) -> None:
        attempt = run.attempts[-1]
        attempt.activities, attempt.restored = dict(self.activities), self.restored
        attempt.exit_code = self.exit_code
        for warning in self.warnings:
            warn(run, warning)
        if not (progress := self.progress):
            return
        attempt.first_step, attempt.last_step = progress.first_step, progress.step
        attempt.stalled_seconds = progress.stalled_seconds
        if progress.first_step_at:
            attempt.first_step_at = datetime.fromtimestamp(progress.first_step_at, UTC)
        run.step, run.total_steps = progress.step, progress.total_steps
        run.seconds_left = progress.seconds_left
        if progress.loss is not None:
            run.loss = progress.loss
            reading = Reading(at=now(), attempt=attempt.number, step=run.step, loss=run.loss)
            _add(run, reading)


def _add(run: Run, reading: Reading) -> None:
    """The record stays small: the longer the run, the further apart its readings."""
    if run.losses:
        last = run.losses[-1]
        spacing = sum(attempt.seconds for attempt in run.attempts) / _KEPT_READINGS
        too_soon = (reading.at - last.at).total_seconds() < spacing or last.step == reading.step
        if too_soon and last.attempt == reading.attempt:
            return
    run.losses.append(reading)
    if len(run.losses) > 2 * _KEPT_READINGS:
        run.losses = run.losses[::2]


def save_hints(run: Run, upload_seconds: float) -> SaveHints:
    """Any eviction might have come without notice, so they all count."""
    ends = 1 + sum(attempt.outcome in ("evicted", "lost") for attempt in run.attempts)
    life = sum(attempt.seconds for attempt in run.attempts) / ends
    return SaveHints(max(life, _LEAST_LIFE_SECONDS), upload_seconds)
