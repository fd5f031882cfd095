"""This module decides a new run's deadline, and the runs that it waits for.

It also decides whether the run gets its message at once, or later from the controller.
"""

import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from statistics import median

from spotwake.durations import duration
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection, Offer, lane_name, queues_beside
from spotwake.model.formats.versions import FORMAT
from spotwake.model.lanes import tickets
from spotwake.model.lanes.binding import Lane
from spotwake.model.request import Request
from spotwake.model.run import Run, now
from spotwake.parallel import in_parallel
from spotwake.scheduling.controller_report import ControllerReport, Start, starts_key
from spotwake.scheduling.order import Entry
from spotwake.storage.blobs import Blobs
from spotwake.storage.controller_report import current_report
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs, UnknownRunError

log = logging.getLogger(__name__)


def check_the_deadline(offer: Offer, request: Request, queue: str) -> None:
    if request.deadline:
        check_the_fallback(offer, request, queue)
        _require_time(request, now())


def check_the_fallback(offer: Offer, request: Request, queue: str) -> None:
    if not offer.on_demand_pools:
        with_them = " that gives these `gpus`" if request.gpus else ""
        raise SpotwakeError(
            f"deadline: the queue {queue} has no on-demand pool to fall back on{with_them}. Have "
            "the stack give it `onDemandPools`, or remove the deadline."
        )


def check_the_nodes(offer: Offer, request: Request, queue: str) -> None:
    _require_nodes(request, queue, offer.workers, offer.on_demand_workers)


def place(
    runs: Runs,
    new: Sequence[Run],
    also_after: Sequence[str] = (),
    is_repeated: bool = False,
    connection: Connection | None = None,
) -> None:
    """Set new runs' deadline and awaited runs, and hold back those that get no message yet.

    Call this before the runs are stored. The controller sends a held run's message later. This
    raises SpotwakeError if the stack is of an earlier release, if a run in `after` is unknown,
    failed or cancelled, or if the controller's report shows that the queue cannot hold the nodes or
    meet the deadline.

    The runs may differ only as those of a sweep do. They await `also_after` and the unfinished runs
    in the request's `after`. With `is_repeated`, for a repeated `submit`, they await only
    `also_after`.
    """
    request, at = new[0].request, new[0].submitted
    assert request and request.queue
    report = upgraded_controllers_report(runs.blobs)
    after = [] if is_repeated else _still_to_succeed(runs, request.after)
    awaits = list(dict.fromkeys([*after, *also_after]))
    plain = [run for run in new if not run.sizes]
    if report and plain:  # someone may have changed the ScaledJob by hand
        on_demand = report.slots.get(lane_name(request.queue, "on-demand"))
        _require_nodes(request, request.queue, report.slots_for_groups(request.queue), on_demand)
    offers = connection.queues.get(request.queue) if connection else None
    counted = connection and what_the_controller_counts(runs.blobs, connection, request.queue)
    if report and request.deadline:
        for size, count in Counter(next(iter(run.sizes), None) for run in new).items():
            slots = {
                lane: report.slots.get(lane_name(request.queue, lane)) for lane in tickets.OTHER
            }
            slots |= offer.slots if size and offers and (offer := offers.size(size)) else {}
            starts = report.starts.get(starts_key(request.queue, size), [])
            _check_the_deadline_against_the_queue(request, count, slots, starts, at)
    elif not report and (awaits or request.deadline or new[0].is_gang):
        waits = "after" if set(awaits) & set(request.after) else "run://"
        warn_of_the_controller(waits if awaits else "deadline" if request.deadline else "nodes")
    elif not report and len(plain) < len(new):
        warn_of_the_controller("gpus" if request.gpus else "image")
    elif not report and counted:
        warn_of_the_controller(counted)
    # Without a controller the runs of one node get their messages now, and they start by age.
    allowed, groups = len(plain), connection.groups_in(request.queue) if connection else set()
    if counted or (report and report.kept_for.keys() & groups):
        allowed = 0
    elif report and (most := report.slots.get(request.queue)):
        oldest = unfinished.of_queue(runs.blobs, request.queue, most + 1).values()
        allowed = _messages_allowed(oldest, most, report.group_slots.get(request.queue, most))
    for run in new:
        run.awaits, run.deadline = list(awaits), _due(request, run.submitted)
    for run in plain[max(0, allowed) :]:
        tickets.close(run, "main", at)


def what_the_controller_counts(
    blobs: Blobs, connection: Connection, queue: str, also_in: Collection[str] = ()
) -> str | None:
    """Return the setting of a limit that spans queues, if one applies to a run of this queue now.

    Only the controller can count against such a limit, so it also sends the run's message.
    `also_in` names the queues that get runs at the same time.
    """
    if connection.limits.gpus_per_owner:
        return "limits.gpusPerOwner"
    others = queues_beside(queue, connection.queues, connection.pools)
    if any(other in also_in or unfinished.of_queue(blobs, other, 1) for other in others):
        shared = next(p for p in connection.queues[queue].pools if connection.pools[p].is_rationed)
        return f"pools.{connection.group_of(shared)}.maxNodes"
    return None


def upgraded_controllers_report(blobs: Blobs) -> ControllerReport | None:
    """Return the running controller's report, if any. Refuse a stack of an earlier release.

    The workers of such a stack could not read a run that this release queues.
    """
    report = current_report(blobs)
    if report and report.format < FORMAT:
        raise SpotwakeError(
            f"The stack runs an earlier spotwake, which reads format {report.format} and not "
            f"{FORMAT}. Nothing was queued. Have the stack upgraded to this release with `pulumi "
            "up`, as CHANGELOG.md describes, and try again."
        )
    return report


def warn_of_the_controller(key: str) -> None:
    log.warning("The controller is down, and `%s` needs it. See `spotwake doctor`.", key)


def _require_nodes(request: Request, queue: str, most: int | None, on_demand: int | None) -> None:
    if most and request.nodes > most:
        raise SpotwakeError(
            f"nodes: the queue {queue} can hold only {most} at once, so {request.nodes} would "
            "never come together. Ask for fewer, or have its pools' `maxNodes` and any "
            "`maxParallel` raised in the stack."
        )
    if request.deadline and on_demand and request.nodes > on_demand:
        raise SpotwakeError(
            f"deadline: the run needs {request.nodes} nodes, and the queue {queue} can hold only "
            f"{on_demand} on demand. Remove the deadline, ask for fewer `nodes`, or have "
            "`maxNodes` raised for its `onDemandPools`."
        )


def _messages_allowed(oldest: Collection[Entry], slots: int, group_slots: int) -> int:
    """Return how many runs of one node may get a message now, without asking the controller."""
    groups = [entry for entry in oldest if entry.is_gang]
    if any(not (group.pod or group.awaits) for group in groups):
        return 0
    # One message beyond the slots keeps a warm node busy, but could take a gang's slot.
    return (group_slots if groups else slots + 1) - sum(entry.nodes for entry in oldest)


def _due(request: Request, submitted: datetime) -> datetime | None:
    if isinstance(request.deadline, float | int):
        return submitted + timedelta(seconds=request.deadline)
    return request.deadline


def _still_to_succeed(runs: Runs, after: Sequence[str]) -> list[str]:
    try:
        others = in_parallel(runs.read, dict.fromkeys(after))
    except UnknownRunError as error:
        raise SpotwakeError(f"after: {error}") from None
    for other in others:
        if other.state in ("failed", "cancelled"):
            fate = "has failed" if other.state == "failed" else "was cancelled"
            raise SpotwakeError(f"after: the run {other.id} {fate}. Retry it, or leave it out.")
    return [other.id for other in others if not other.finished]


def _check_the_deadline_against_the_queue(
    request: Request,
    count: int,
    slots: Mapping[Lane, int | None],
    measured: Sequence[Start],
    at: datetime,
) -> None:
    starts = [each.seconds for each in measured]
    # A run's nodes are all in one lane, so spare slots of the two lanes do not add up.
    nodes = request.nodes
    on_demand = (slots["on-demand"] or count * nodes) // nodes
    waves = math.ceil(count / max(1, on_demand + (slots["main"] or 0) // nodes))
    _require_time(request, at, median(starts) if starts else 0, waves)
    if count > on_demand:
        log.warning(
            "Only %s of these %s runs can train on demand at once, so some may be late if Spot "
            "is short.",
            on_demand,
            count,
        )


def _require_time(request: Request, at: datetime, start: float = 0, waves: int = 1) -> None:
    due = _due(request, at)
    assert due
    if (available := (due - at).total_seconds()) <= 0:
        raise SpotwakeError(f"deadline: {due.astimezone():%Y-%m-%d %H:%M %Z} has passed.")
    runtime = request.expected_runtime or request.train_seconds or 0
    if start + waves * runtime > available:
        needs = [f"{duration(start)} to start"] if start else []
        needs += [f"{duration(runtime)} to train"] if runtime else []
        batches = f", and the queue has to train these runs in {waves} batches" if waves > 1 else ""
        raise SpotwakeError(
            f"deadline: it is {duration(available)} away, and a run needs {' and '.join(needs)}"
            f"{batches}. Give a later one."
        )
