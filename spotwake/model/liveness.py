"""This module alone decides whether a worker is alive.

A worker that has joined a run writes a heartbeat at least every 6 s, outside the run's record.
Whoever reads the record merges the heartbeats into it, so that what it says of its workers and its
progress is up to date. Heartbeats grant nothing: only the record says which workers may write.
"""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import AwareDatetime, BaseModel

from spotwake.model.lanes.binding import Lane
from spotwake.model.run import Metrics, Run, Seat, Turn, Wait
from spotwake.model.timers import Timers

SILENT = timedelta(seconds=Timers().silent_seconds)
"""A worker that has written no heartbeat for this long no longer counts as live.

It is marked as lost this soon only with other evidence, or by a peer that has watched throughout.
"""
DEAD = timedelta(minutes=1)
"""A worker that has written no heartbeat for this long counts as dead, with no other evidence."""

MOST_METRICS = 100
"""The record has this many of the command's own metrics. System metrics do not count."""
GPU_IDLE_SECONDS = "gpu_idle_seconds"

# A command's own metrics can begin with `system/` too, so this matches whole names.
_SYSTEM_METRIC = re.compile(
    r"system/(?:node-(?P<node>\d+)/)?"
    rf"(?P<name>(?:gpu\d+/)?memory_(?:gib|percent)|gpu\d+/use_percent|{GPU_IDLE_SECONDS})"
)


class Steps(BaseModel, frozen=True):
    """This is how far the command has trained, as the helper or `resume: auto` counts it."""

    first: int
    last: int
    total: int | None = None
    first_at: AwareDatetime | None = None
    stalled_seconds: float = 0
    seconds_left: float | None = None


class GpuUsage(NamedTuple):
    """This is what the command uses of one GPU. A figure that NVML does not give is None."""

    use_percent: float | None
    memory_gib: float | None
    memory_percent: float | None


class Usage(BaseModel, frozen=True):
    """This is the newest sample of what the command uses of its node."""

    memory_gib: float
    memory_percent: float
    gpus: list[GpuUsage] = []
    gpu_idle_seconds: float | None = None
    """None of the node's GPUs has worked for this long. It is None if one cannot be read."""


class Heartbeat(BaseModel, frozen=True):
    """A heartbeat is one worker's newest sign of life, with the progress of its command."""

    at: AwareDatetime
    attempt: int | None = None
    """This is the attempt that the other fields describe. A worker that waits has none."""
    signs_of_life: int = 0
    """This number grows with the command's output and its saves."""
    steps: Steps | None = None
    metrics: Metrics = {}
    usage: Usage | None = None


def is_silent(heartbeat: datetime, at: datetime) -> bool:
    return at - heartbeat >= SILENT


def is_dead(heartbeat: datetime, at: datetime) -> bool:
    return at - heartbeat >= DEAD


def live_seats(run: Run, lane: Lane, at: datetime) -> list[Seat]:
    """Return the run's workers in this lane that are neither silent nor marked as lost."""
    here = (seat for seat in run.seats if seat.lane == lane and not seat.is_given_up)
    return [seat for seat in here if not is_silent(seat.heartbeat, at)]


def apply(run: Run, heartbeats: Mapping[str, Heartbeat]) -> None:
    """Bring the run up to date with those heartbeats of its workers that are newer."""
    for seat in run.seats:
        if (heartbeat := heartbeats.get(seat.worker)) and heartbeat.at > seat.heartbeat:
            note_alive(run, seat, heartbeat.at)
            note_progress(run, seat.worker, heartbeat)


def note_alive(run: Run, seat: Seat, at: datetime) -> None:
    """Record that this worker of the run was alive at the moment `at`."""
    seat.heartbeat = max(seat.heartbeat, at)
    count_the_wait(run, seat, at)
    if turn_of(run, seat.worker):
        run.attempts[-1].heartbeat = max(run.attempts[-1].heartbeat, at)


def count_the_wait(run: Run, seat: Seat, at: datetime) -> None:
    """Add the node's time outside attempts, up to this moment, to what the run has paid for."""
    last, since = run.attempts[-1] if run.attempts else None, seat.counted
    if last and any(member.worker == seat.worker for member in last.members):
        since = max(since, last.ended or at)
    if at > since:
        kind = (run.round, seat.lane, seat.machine)
        found = [each for each in run.waits if (each.round, each.lane, each.machine) == kind]
        if not found:
            found = [Wait(round=run.round, lane=seat.lane, machine=seat.machine)]
            run.waits += found
        found[0].seconds += (at - since).total_seconds()
        seat.counted = at


def note_progress(run: Run, worker: str, heartbeat: Heartbeat) -> None:
    """Copy a worker's progress into the run, unless it is done with the attempt in question."""
    if heartbeat.attempt != len(run.attempts) or not (turn := turn_of(run, worker)):
        return
    attempt = run.attempts[-1]
    turn.signs_of_life = heartbeat.signs_of_life
    node = [member.worker for member in attempt.members].index(worker)
    # A node's system metrics are replaced as a whole, so that none outlasts its command.
    system = {
        name: value for name, value in run.metrics.items() if _node_of(name) not in (None, node)
    }
    system |= system_metrics(heartbeat.usage, node) if heartbeat.usage else {}
    run.metrics = main_metrics(own_metrics(run.metrics | heartbeat.metrics)) | system
    if steps := heartbeat.steps:
        attempt.first_step, attempt.last_step = steps.first, steps.last
        attempt.first_step_at = steps.first_at or attempt.first_step_at
        attempt.stalled_seconds = steps.stalled_seconds
        run.step, run.total_steps = steps.last, steps.total
        run.seconds_left = attempt.seconds_left = steps.seconds_left


def main_metrics(metrics: Metrics, most: int = MOST_METRICS) -> Metrics:
    """Keep the metrics with the shortest names. Those for each layer or class have longer ones."""
    if len(metrics) <= most:
        return metrics
    return {name: metrics[name] for name in sorted(metrics, key=lambda n: (len(n), n))[:most]}


def system_metrics(usage: Usage, node: int) -> dict[str, float]:
    """Return the figures of a node's sample, under their names as metrics of the run."""
    figures = usage.model_dump(exclude={"gpus"})
    for number, gpu in enumerate(usage.gpus):
        figures |= {f"gpu{number}/{name}": value for name, value in gpu._asdict().items()}
    prefix = f"system/node-{node}/" if node else "system/"
    return {prefix + name: value for name, value in figures.items() if value is not None}


def is_system_metric(name: str) -> bool:
    return _node_of(name) is not None


def own_metrics(metrics: Metrics) -> Metrics:
    """Return the metrics that the command has reported, without those that a worker measures."""
    return {name: value for name, value in metrics.items() if not is_system_metric(name)}


def usage_of(run: Run, node: int) -> dict[str, float]:
    """Return a node's newest system metrics, by their names without the prefix and the node."""
    return {
        found["name"]: float(value)
        for name, value in run.metrics.items()
        if (found := _SYSTEM_METRIC.fullmatch(name)) and int(found["node"] or 0) == node
    }


def _node_of(metric: str) -> int | None:
    """Return the node that a system metric describes, or None for any other metric."""
    return int(found["node"] or 0) if (found := _SYSTEM_METRIC.fullmatch(metric)) else None


def turn_of(run: Run, worker: str) -> Turn | None:
    """Return the worker's state in the open attempt, unless it has none or is done with it."""
    members = run.attempts[-1].members if run.state == "running" else []
    turn = next((member.turn for member in members if member.worker == worker), None)
    return turn if turn and not turn.is_done else None
