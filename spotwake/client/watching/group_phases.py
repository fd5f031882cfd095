"""What a run of several nodes waits for, as far as that differs from a run of one."""

from datetime import datetime

from spotwake.client.watching import nodes, phases
from spotwake.client.watching.phases import Phase
from spotwake.model.connection import Connection, lane_name
from spotwake.model.group import members, seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Run
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.scheduling.deadlines import lanes_for
from spotwake.validation import some_of


def recorded_phase(run: Run, at: datetime) -> Phase | None:
    if silent := nodes.silent(run, at):
        names = some_of([members.named(run.attempts[-1], node) for node in silent], 3)
        return Phase("evicted", f"no sign of life from {names}", min(silent.values()))
    return (_gathering(run, at) or _resting(run, at)) if run.state == "queued" else None


def too_large(
    run: Run, queue: str, connection: Connection, report: ControllerReport | None
) -> Phase | None:
    """The stack can have changed since the run was submitted."""
    name = lane_name(queue, phases.likely_lane(run))
    # A connection file can be out of date, so it does not count against the controller's word.
    most = report.slots_for_groups(name) if report else None
    if not most and tickets.is_held(run) and name in connection.lanes:
        most = connection.lanes[name].workers
    if not most or most >= run.nodes:
        return None
    text = (
        f"it needs {run.nodes} nodes, and the queue now holds only {most}; have `maxNodes` or "
        "`maxParallel` raised, or cancel it"
    )
    return Phase("blocked", text, run.changed)


def _gathering(run: Run, at: datetime) -> Phase | None:
    if not (live := nodes.gathered(run, at)):
        return None
    until = seats.held_until(run, live[0].lane, at)
    text = f"has {len(live)} of its {run.nodes} nodes"
    text += f", held until {until:%H:%M} UTC" if until else ""
    if run.this_round and not run.given_back:
        text = f"{phases.recorded_phase(run, at).text}; {text}"
    since = max(run.changed, min(seat.started for seat in live))
    return Phase("gathering", text, since, until=until)


def _resting(run: Run, at: datetime) -> Phase | None:
    ends = {lane: tickets.resting_until(run, lane) for lane in lanes_for(run.capacity, None)}
    rests = [(end, lane) for lane, end in ends.items() if end and end > at]
    if not (rests and tickets.is_held(run)):
        return None
    until, lane = min(rests)
    text = f"{run.reason or 'its nodes were given back'}; asking again at {until:%H:%M} UTC"
    return Phase("resting", text, run.tickets[lane].at, until=until)
