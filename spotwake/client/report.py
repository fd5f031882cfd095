"""Where runs' time and money went."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from spotwake.azure import prices
from spotwake.model.connection import Connection
from spotwake.model.run import Attempt, Run, Snapshot, now

Kind = Literal["waiting", "starting", "useful", "redone", "saving"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Stretch:
    """A part of a run's time that was spent on one thing."""

    kind: Kind
    start: datetime
    end: datetime
    attempt: Attempt | None

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


@dataclass(frozen=True)
class Report:
    """The time and cost of some runs."""

    runs: list[Run]
    wall_seconds: float
    seconds: dict[Kind, float]
    """These add up to the wall time."""
    cost: float | None
    """US dollars for the time that attempts held a node. None if a price is unknown."""
    on_demand_cost: float | None
    """What the useful time and one start for each run would have cost on demand."""

    @property
    def saved(self) -> float | None:
        if self.cost is None or self.on_demand_cost is None:
            return None
        return self.on_demand_cost - self.cost


def timeline(run: Run) -> list[Stretch]:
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
    return stretches


def _kept_until(run: Run) -> list[datetime]:
    """For each attempt, the time up to which its training is still part of the result."""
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


def report(runs: Sequence[Run], connection: Connection) -> Report:
    seconds = dict.fromkeys(KINDS, 0.0)
    wall = 0.0
    paid: list[float | None] = []
    on_demand: list[float | None] = []
    for run in runs:
        stretches = timeline(run)
        wall += (stretches[-1].end - run.submitted).total_seconds() if stretches else 0
        seconds["waiting"] += sum(each.seconds for each in stretches if not each.attempt)
        for attempt in run.attempts:
            own = _split(attempt, stretches)
            for kind, amount in own.items():
                seconds[kind] += amount
            needed = own["useful"] + (own["starting"] if attempt.number == 1 else 0)
            paid.append(_cost(connection, attempt, sum(own.values()), as_it_ran=True))
            on_demand.append(_cost(connection, attempt, needed, as_it_ran=False))
    return Report(list(runs), wall, seconds, _total(paid), _total(on_demand))


def _split(attempt: Attempt, stretches: list[Stretch]) -> dict[Kind, float]:
    own = dict.fromkeys(KINDS, 0.0)
    for stretch in stretches:
        if stretch.attempt is attempt:
            own[stretch.kind] += stretch.seconds
    stalled = min(attempt.stalled_seconds, own["useful"])
    own["useful"] -= stalled
    own["saving"] += stalled
    return own


def _cost(
    connection: Connection, attempt: Attempt, seconds: float, as_it_ran: bool
) -> float | None:
    if not (machine := attempt.machine):
        return None
    spot = machine.spot and as_it_ran
    hourly = prices.hourly(connection, machine.pool, machine.vm_size, spot=spot)
    return None if hourly is None else hourly * machine.share * seconds / 3600


def _total(costs: list[float | None]) -> float | None:
    return None if None in costs else sum(filter(None, costs), 0.0)
