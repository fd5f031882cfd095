"""A timeline says what each part of a run's time was spent on."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, get_args

from spotwake.model.run import Attempt, Run, Snapshot, now

Kind = Literal["waiting", "starting", "useful", "redone", "saving"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Stretch:
    """A stretch is a part of a run's time that was spent on one thing."""

    kind: Kind
    start: datetime
    end: datetime
    attempt: Attempt | None

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


def timeline(run: Run, since: datetime | None = None) -> list[Stretch]:
    """Split a run's time into stretches, with no gap or overlap even where clocks disagree."""
    stretches: list[Stretch] = []

    def extend(kind: Kind, end: datetime, attempt: Attempt | None = None) -> None:
        start = stretches[-1].end if stretches else run.submitted
        if end > start:
            stretches.append(Stretch(kind, start, end, attempt))

    for attempt, kept_until in zip(run.attempts, _kept_until(run), strict=True):
        end = attempt.ended or attempt.heartbeat
        stopped = min(end, attempt.activities.get("saving", end))
        began = attempt.first_step_at or attempt.activities.get("training", stopped)
        if attempt.made_no_step:
            began = stopped
        extend("waiting", attempt.started)
        extend("starting", min(began, stopped), attempt)
        extend("useful", min(kept_until, stopped), attempt)
        extend("redone", stopped, attempt)
        extend("saving", end, attempt)
    extend("waiting", run.changed if run.finished else now())
    if since:
        return [
            replace(each, start=max(each.start, since)) for each in stretches if each.end > since
        ]
    return stretches


def spent_on(attempt: Attempt, stretches: list[Stretch]) -> dict[Kind, float]:
    """Return an attempt's seconds of each kind. A training loop that a save holds up is saving."""
    own = dict.fromkeys(KINDS, 0.0)
    for stretch in stretches:
        if stretch.attempt is attempt:
            own[stretch.kind] += stretch.seconds
    stalled = min(attempt.stalled_seconds, own["useful"])
    own["useful"] -= stalled
    own["saving"] += stalled
    return own


def _kept_until(run: Run) -> list[datetime]:
    """Return for each attempt the moment up to which its training is still part of the result."""
    horizon = _time_of(run.checkpoints[-1] if run.checkpoints else None) or run.submitted
    horizons = []
    for attempt in reversed(run.attempts):
        if "training" in attempt.activities and attempt.outcome in ("running", "succeeded"):
            horizon = attempt.heartbeat
        horizons.append(horizon)
        if horizon > attempt.started:
            resumed_from = None if attempt.ignored_the_checkpoint else attempt.restored
            horizon = _time_of(resumed_from) or run.submitted
    return horizons[::-1]


def _time_of(checkpoint: Snapshot | None) -> datetime | None:
    return checkpoint.taken if checkpoint and not checkpoint.logs_only else None
