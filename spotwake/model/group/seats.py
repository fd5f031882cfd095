"""Gathering a group. A run of N nodes has N messages, and whoever holds one takes a seat.

Like those in `transitions`, these functions change the run inside a conditional write.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from spotwake.model import transitions
from spotwake.model.group import members
from spotwake.model.lanes import handover, tickets
from spotwake.model.run import Attempt, Holder, Lane, Member, Run, Seat, Turn, Wait

MOST_GIVE_BACKS = 20

_LONGEST_REST_SECONDS = 4 * 3600
# A run that asks for on-demand nodes has no time to spare.
_LONGEST_ON_DEMAND_REST = timedelta(minutes=5)
# A seat whose worker has not reported for this long is not counted on for an attempt.
_LIVE = timedelta(seconds=15)
# Members give one another up sooner. This is for when none is left to do so.
_DEAD = timedelta(minutes=1)


def rest_seconds(hold: float, given_back: int) -> float:
    """How long a run asks for no node, after it has given a partial group back this often."""
    return float(min(hold * 2 ** (given_back - 1), _LONGEST_REST_SECONDS))


def seat_of(run: Run, worker: str) -> Seat | None:
    return next((seat for seat in run.seats if seat.worker == worker), None)


def live_in(run: Run, lane: Lane, at: datetime) -> list[Seat]:
    here = (seat for seat in run.seats if seat.lane == lane and not seat.is_given_up)
    return [seat for seat in here if at - seat.heartbeat < _LIVE]


def held_until(run: Run, lane: Lane, at: datetime) -> datetime | None:
    """When the nodes that wait in this lane are given back, unless the rest has come by then."""
    live, last = live_in(run, lane, at), run.attempts[-1] if run.attempts else None
    own = last if last and last.lane == lane else None
    if not (live and run.request) or len(live) == run.nodes or (own and not own.ended):
        return None
    since = min(seat.gathering_since or seat.started for seat in live)
    if own and own.ended:
        since = max(since, own.ended)
    return since + timedelta(seconds=run.request.hold_nodes)


def take(run: Run, seat: Seat, deaths: Mapping[str, str], at: datetime) -> None:
    """Seat a worker, unless its message is not needed.

    `deaths` has the cause for those of the last attempt's pods that died by themselves.
    """
    transitions.reopen(run, seat.round, at)
    is_void = tickets.is_void(run, seat.lane, tickets.message_of(run, seat))
    if run.finished or is_void or seat.message in run.spare_messages or seat_of(run, seat.worker):
        return
    run.seats = [each for each in run.seats if each.round == run.round]
    members.blame(run, deaths, at)
    since = min((each.gathering_since or at for each in live_in(run, seat.lane, at)), default=at)
    # Being handed the same message proves that its last holder lost the lock.
    for earlier in [each for each in run.seats if each.message == seat.message]:
        leave(run, earlier.worker, at)
    taken = {each.number for each in run.seats if each.lane == seat.lane}
    if len(taken) >= run.nodes:
        run.spare_messages.append(seat.message)
    elif not run.finished:
        number = min(set(range(run.nodes)) - taken)
        place = {"number": number, "counted": at, "gathering_since": since}
        run.seats.append(seat.model_copy(update=place))
        wait(run, seat.worker, at)


def wait(run: Run, worker: str, at: datetime) -> None:
    """A heartbeat between attempts. It begins the next one, or gives up on it, when that is due."""
    if not (seat := seat_of(run, worker)):
        return
    seat.heartbeat, seat.is_given_up = at, False
    _count_the_wait(run, seat, at)
    for dead in [each for each in run.seats if at - each.heartbeat > _DEAD]:
        members.lose(run, dead.worker, at)
    if len(live := live_in(run, seat.lane, at)) < run.nodes:
        if (end := held_until(run, seat.lane, at)) and at >= end:
            _give_back(run, seat.lane, len(live), at)
        return
    tickets.note_a_message(run, seat.lane, tickets.message_of(run, seat), at)
    if run.state == "queued":
        _begin_an_attempt(run, live, at)
    elif run.attempts[-1].lane != seat.lane:
        handover.arrive(run, seat.lane, at)


def leave(run: Run, worker: str, at: datetime) -> None:
    run.seats = [seat for seat in run.seats if seat.worker != worker]
    members.lose(run, worker, at)


def _begin_an_attempt(run: Run, seats: list[Seat], at: datetime) -> None:
    seats = sorted(seats, key=lambda seat: seat.number)
    for seat in seats:
        _count_the_wait(run, seat, at)
    first = seats[0].model_dump(include=Holder.model_fields.keys() - {"started", "heartbeat"})
    group = [
        Member(**seat.model_dump(include=set(Member.model_fields)), turn=Turn()) for seat in seats
    ]
    run.given_back = 0
    attempt = Attempt(**first, number=0, started=at, heartbeat=at, members=group)
    transitions.open_attempt(run, attempt, at)


def _count_the_wait(run: Run, seat: Seat, at: datetime) -> None:
    """Add the node's time outside attempts to what the run has paid for."""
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


def _give_back(run: Run, lane: Lane, had: int, at: datetime) -> None:
    assert run.request
    run.given_back += 1
    rest = timedelta(seconds=rest_seconds(run.request.hold_nodes, run.given_back))
    if lane == "on-demand":
        rest = min(rest, _LONGEST_ON_DEMAND_REST)
    tickets.void(run, lane, at, not_before=at + rest)
    if run.state != "queued":
        return
    run.reason = f"only {had} of its {run.nodes} nodes could be had, and were given back"
    if run.given_back >= MOST_GIVE_BACKS:
        remedy = "Check the pool's quota, ask for fewer `nodes`, or retry it later"
        transitions.fail(run, f"{run.reason} {run.given_back} times in a row. {remedy}", at)
