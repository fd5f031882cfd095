"""This module builds an overview from what is stored, so that a submitter can have one too."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from spotwake.accounting import month, sessions
from spotwake.accounting.sessions import Session
from spotwake.client import sweeps
from spotwake.client.watching import phases
from spotwake.client.watching.overview_parts import Health, Node, Overview, Pool, Tenant, Waiting
from spotwake.client.watching.phases import Phase
from spotwake.model import liveness
from spotwake.model.connection import Connection
from spotwake.model.lanes import tickets
from spotwake.model.run import Run
from spotwake.scheduling.controller_report import STALE_AFTER, ControllerReport
from spotwake.storage.controller_report import last_report
from spotwake.storage.records import unfinished
from spotwake.storage.records.runs import Runs

_MOST_WAITING = 10


def overview(
    runs: Runs, connection: Connection, phases_of: Callable[[Sequence[Run]], list[Phase]]
) -> Overview:
    blobs = runs.blobs
    report, at = last_report(blobs), blobs.clock.now()
    entries = {run: e for own in unfinished.by_queue(blobs).values() for run, e in own.items()}
    active = [run for run, entry in entries.items() if entry.may_have_workers]
    queued = sorted(
        (run for run in entries if not entries[run].pod), key=lambda r: entries[r].since
    )
    read = sweeps.read_all(runs, list(dict.fromkeys(active + queued[:_MOST_WAITING])))
    found = [run for run in read if run and not run.finished]
    waiting = [run for run in found if phases.is_waiting(run, at)]
    unread = len(entries) - len(read)
    shown = sorted(waiting, key=lambda run: run.changed)[:_MOST_WAITING]
    # A dead controller leaves sessions open, so stale ones do not count as nodes that are up.
    up = [each for each in sessions.open_ones(blobs).values() if at - each.until < STALE_AFTER]
    return Overview(
        at=at,
        pools=list(_pools(connection, found, up, at)),
        waiting=list(map(_waiting, shown, phases_of(shown))),
        waiting_count=len(waiting) + unread,
        controller=_health(report, at),
        month=month.stored(blobs),
    )


def _pools(
    connection: Connection, runs: Sequence[Run], up: Sequence[Session], at: datetime
) -> Iterator[Pool]:
    by_name = {each.node: each for each in up}
    pool_of = {each.node: connection.group_of(each.pool) for each in up}
    tenants = defaultdict[str, list[Tenant]](list)
    for run in runs:
        phase, name = phases.recorded_phase(run, at).name, run.request and run.request.name
        for seat in (each for lane in tickets.OTHER for each in liveness.live_seats(run, lane, at)):
            if seat.machine:
                pool_of[seat.node] = connection.group_of(seat.machine.pool)
                offer = connection.pools.get(seat.machine.pool)
                gpus = round(seat.machine.share * offer.gpus) if offer else None
                tenant = Tenant(id=run.id, name=name, owner=run.owner, gpus=gpus, phase=phase)
                tenants[seat.node].append(tenant)

    def node(name: str) -> Node:
        session = by_name.get(name)
        is_pulling = session and session.is_pulling
        return Node(
            name=name,
            state="busy" if tenants[name] else "starting" if is_pulling else "idle",
            since=session.ready if session else None,
            runs=tenants[name],
        )

    for group, offer in {
        connection.group_of(n): each for n, each in connection.pools.items()
    }.items():
        yield Pool(
            name=group,
            vm_size=offer.vm_size,
            spot=offer.spot,
            gpus=offer.gpus,
            max_nodes=offer.max_nodes,
            nodes=[node(name) for name in sorted(pool_of) if pool_of[name] == group],
        )


def _waiting(run: Run, phase: Phase) -> Waiting:
    return Waiting(
        id=run.id,
        name=run.request.name if run.request else None,
        owner=run.owner,
        queue=run.request.queue if run.request else None,
        since=run.changed if run.state == "queued" else run.attempts[-1].heartbeat,
        phase=phase.name,
        why=phase.text,
    )


def _health(report: ControllerReport | None, at: datetime) -> Health:
    if not report:
        return Health(is_running=False, last_report=None, faults=[], paused={})
    return Health(
        is_running=at - report.at < STALE_AFTER,
        last_report=report.at,
        faults=report.faults,
        paused=dict.fromkeys(report.paused, "paused by an operator")
        | {lane: pause.text for lane, pause in report.auto_pauses.items()},
    )
