"""A run of N nodes has N messages, and a worker that holds one takes a seat: a place in the run.

N seats begin an attempt. Like those in `transitions`, these functions change the run inside a
conditional write.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from spotwake.model import liveness, transitions
from spotwake.model.group import members
from spotwake.model.lanes import handover, tickets
from spotwake.model.lanes.binding import Binding, Lane
from spotwake.model.run import Attempt, Holder, Member, Run, Seat, Turn

MOST_GIVE_BACKS = 20

_LONGEST_REST_SECONDS = 4 * 3600
# A run that asks for on-demand nodes has no time to spare.
_LONGEST_ON_DEMAND_REST = timedelta(minutes=5)


def rest_seconds(hold: float, given_back: int) -> float:
    """Return a gang's back-off: `hold` seconds, doubled each further time it gave nodes back."""
    return float(min(hold * 2 ** (given_back - 1), _LONGEST_REST_SECONDS))


def seat_of(run: Run, worker: str) -> Seat | None:
    return next((seat for seat in run.seats if seat.worker == worker), None)


def held_until(run: Run, lane: Lane, at: datetime) -> datetime | None:
    """Return when a partial group in this lane gives its nodes back, or None if none is waiting."""
    live, last = liveness.live_seats(run, lane, at), run.attempts[-1] if run.attempts else None
    own = last if last and last.lane == lane else None
    if not (live and run.request) or len(live) == run.nodes or (own and not own.ended):
        return None
    since = min(seat.gathering_since or seat.started for seat in live)
    if own and own.ended:
        since = max(since, own.ended)
    return since + timedelta(seconds=run.request.hold_nodes)


def take(run: Run, seat: Seat, deaths: Mapping[str, str], at: datetime) -> None:
    """Give a worker a place in the run, unless its message is not needed.

    The last worker to come begins an attempt. `deaths` has the cause for those of the last
    attempt's pods that died by themselves.
    """
    transitions.reopen(run, seat.round, at)
    is_void = tickets.is_void(run, seat.lane, tickets.message_of(run, seat))
    if run.finished or is_void or seat.message in run.spare_messages or seat_of(run, seat.worker):
        return
    tickets.unseat_those_of_other_bindings(run, seat.lane, seat.binding)
    members.blame(run, deaths, at)
    live = liveness.live_seats(run, seat.lane, at)
    if earlier := _seat_to_take_over(run, seat, at):
        leave(run, earlier.worker, at)
    # The time without any node is not paid for, and so does not count towards `hold_nodes`.
    held = [_held_by(run, each) for each in run.seats if each.lane == seat.lane]
    resumed = at - timedelta(seconds=max([run.held_seconds.get(seat.lane, 0), *held]))
    since = min((each.gathering_since or at for each in live), default=resumed)
    taken = {each.number for each in run.seats if each.lane == seat.lane}
    if len(taken) >= run.nodes:
        run.spare_messages.append(seat.message)
    elif not run.finished:
        number = min(set(range(run.nodes)) - taken)
        place = {"number": number, "counted": at, "heartbeat": at, "gathering_since": since}
        run.seats.append(seat.model_copy(update=place))
        wait(run, seat.worker, at)


def wait(run: Run, worker: str, at: datetime) -> None:
    """Record a waiting worker's heartbeat, and begin an attempt if every node has a live worker.

    If the run has waited too long for the others, it gives its nodes back. `at` is the moment of
    the worker's newest heartbeat, so that waiting alone changes no record.
    """
    if not (seat := seat_of(run, worker)):
        return
    liveness.note_alive(run, seat, at)
    seat.is_given_up = False
    for dead in [each for each in run.seats if liveness.is_dead(each.heartbeat, at)]:
        members.lose(run, dead.worker, at)
    if len(live := liveness.live_seats(run, seat.lane, at)) < run.nodes:
        if (end := held_until(run, seat.lane, at)) and at >= end:
            _give_back(run, seat.lane, len(live), at)
        return
    tickets.note_a_message(run, seat.lane, tickets.message_of(run, seat), at)
    if run.state == "queued":
        _begin_an_attempt(run, live, at)
    elif run.attempts[-1].lane != seat.lane:
        handover.close_if_unwanted(run, seat.lane, at)


def leave(run: Run, worker: str, at: datetime) -> None:
    if (own := seat_of(run, worker)) and (held := _held_by(run, own)):
        run.held_seconds[own.lane] = max(held, run.held_seconds.get(own.lane, 0))
    run.seats = [seat for seat in run.seats if seat.worker != worker]
    members.lose(run, worker, at)


def call_back(run: Run, binding: Binding, at: datetime) -> None:
    """Void the run's messages in a spare lane that has been freed, so that it gets new ones.

    A live attempt in that lane is left to end first.
    """
    lane, last = binding.lane, run.attempts[-1] if run.state == "running" else None
    is_training = last and last.lane == lane and not liveness.is_dead(last.heartbeat, at)
    if run.finished or is_training or tickets.binding_of(run, lane) not in (None, binding):
        return
    for seat in [each for each in run.seats if each.lane == lane]:
        leave(run, seat.worker, at)
    tickets.void(run, lane, at, tickets.resting_until(run, lane))


def _held_by(run: Run, seat: Seat) -> float:
    """Return for how long the worker's partial group had waited at its last heartbeat."""
    last, since = run.attempts[-1] if run.attempts else None, seat.gathering_since or seat.started
    if last and last.lane == seat.lane:
        since = max(since, last.ended or seat.heartbeat)
    return max(0, (seat.heartbeat - since).total_seconds()) if run.is_gang else 0


def _seat_to_take_over(run: Run, new: Seat, at: datetime) -> Seat | None:
    """Return the place in the run that a new worker takes from an earlier one, if any.

    Being handed the same message proves that the earlier worker lost its lock. A further message
    proves nothing, and is a spare unless a worker of the full lane is dead.
    """
    here = [seat for seat in run.seats if seat.lane == new.lane]
    same = [seat for seat in here if seat.message == new.message]
    dead = [seat for seat in here if liveness.is_dead(seat.heartbeat, at)]
    return next(iter(same or (dead if len(here) >= run.nodes else [])), None)


def _begin_an_attempt(run: Run, seats: list[Seat], at: datetime) -> None:
    seats = sorted(seats, key=lambda seat: seat.number)
    for seat in seats:
        liveness.count_the_wait(run, seat, at)
    first = seats[0].model_dump(include=Holder.model_fields.keys() - {"started", "heartbeat"})
    group = [
        Member(**seat.model_dump(include=set(Member.model_fields)), turn=Turn()) for seat in seats
    ]
    run.given_back, run.held_seconds = 0, {}
    attempt = Attempt(**first, number=0, started=at, heartbeat=at, members=group)
    transitions.open_attempt(run, attempt, at)


def _give_back(run: Run, lane: Lane, had: int, at: datetime) -> None:
    assert run.request
    run.given_back += 1
    run.held_seconds.pop(lane, None)
    rest = timedelta(seconds=rest_seconds(run.request.hold_nodes, run.given_back))
    if lane == "on-demand":
        rest = min(rest, _LONGEST_ON_DEMAND_REST)
    tickets.void(run, lane, at, not_before=at + rest)
    if run.state != "queued":
        return
    run.code = "nodes-unavailable"
    run.reason = (
        f"it got only {had} of its {run.nodes} nodes within `hold_nodes`, and gave them back"
    )
    if run.given_back >= MOST_GIVE_BACKS:
        remedy = "Check the pool's quota, ask for fewer `nodes`, or retry it later"
        reason = f"{run.reason} {run.given_back} times in a row. {remedy}"
        transitions.fail(run, run.code, reason, at)
