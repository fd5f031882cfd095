"""A bill is a list of lines, each of which is some paid time with its owner and its purpose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from spotwake.accounting import sessions
from spotwake.accounting.sessions import Session
from spotwake.azure import prices
from spotwake.model.connection import Connection
from spotwake.model.run import Machine, Run, is_on_demand
from spotwake.model.summary import Summary
from spotwake.model.timeline import spent_on, timeline
from spotwake.storage.blobs import Blobs

Purpose = Literal["runs", "booting", "pulling", "idle", "warming", "spares", "base"]
Split = Literal["owner", "queue", "pool"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Line:
    """A line prices time on one node, the spare nodes' disks or the fixed cost, in US dollars."""

    purpose: Purpose = "runs"
    seconds: float
    cost: float | None
    """The cost is None if the price is unknown."""
    on_demand_cost: float | None = 0
    """The same result would have cost this much on demand, where nothing is trained twice."""
    owner: str | None = None
    queue: str | None = None
    pool: str | None = None
    node: str | None = None
    share: float = 1
    is_on_demand: bool = False
    is_gathering: bool = False


def may_have_cost_since(run: Summary, since: datetime | None) -> bool:
    return not since or run.changed >= since or run.state in ("queued", "running")


def of_run(run: Run, connection: Connection, since: datetime | None = None) -> list[Line]:
    """Return a line for each node of each attempt, and for the nodes that were held outside one."""
    queue = run.request.queue if run.request else None
    stretches, lines = timeline(run, since), []
    for attempt in run.attempts:
        own = spent_on(attempt, stretches)
        needed = own["useful"] + (own["starting"] if attempt.number == 1 else 0)
        for member in attempt.members:
            line = _line(connection, member.machine, sum(own.values()), needed)
            kind = is_on_demand(attempt.lane, member.machine)
            lines.append(replace(line, node=member.node, is_on_demand=kind))
    # Waits have no dates, so they count for the period in which the run was submitted.
    for wait in run.waits if not since or run.submitted >= since else []:
        line = _line(connection, wait.machine, wait.seconds)
        # A lone node waits only for a retry or a handover.
        kind = is_on_demand(wait.lane, wait.machine)
        lines.append(replace(line, is_on_demand=kind, is_gathering=run.is_gang))
    return [replace(line, owner=run.owner, queue=queue) for line in lines if line.seconds]


def beside_the_runs(
    blobs: Blobs,
    connection: Connection,
    of_runs: Iterable[Line],
    since: datetime | None,
    first_run: datetime | None,
) -> list[Line]:
    """Return the lines for nodes' time outside runs, for spare nodes' disks and the fixed cost.

    `of_runs` has the runs' lines, whose time is subtracted. The fixed cost counts from `first_run`
    or the first node. Nothing before `since` is counted.
    """
    found, at = sessions.all_of(blobs), blobs.clock.now()
    lines = list(_of_nodes(found, connection, of_runs, since))
    # A deallocated node keeps its disk, so disks are billed from when the first spare was ready.
    if warmed := min((each.ready for each in found if each.is_warming), default=None):
        seconds = _seconds(warmed, at, since) if connection.spare_disks_per_hour else 0
        cost = connection.spare_disks_per_hour * seconds / 3600
        lines.append(Line(purpose="spares", seconds=seconds, cost=cost))
    # The stack has existed at least since its first run or node.
    if began := min(filter(None, [first_run, *(each.ready for each in found)]), default=None):
        seconds = _seconds(began, at, since)
        cost = connection.base_per_hour * seconds / 3600
        lines.append(Line(purpose="base", seconds=seconds, cost=cost))
    return [line for line in lines if line.seconds]


def total(lines: Iterable[Line]) -> float | None:
    """Add up the costs that are known. The total is None only if none of them is."""
    costs = [line.cost for line in lines]
    return None if costs and set(costs) == {None} else sum(filter(None, costs), 0.0)


def saved(lines: Sequence[Line]) -> float | None:
    """Return how much less the nodes cost than on demand, as far as both prices are known."""
    nodes = [line for line in lines if line.purpose != "base"]
    known = [
        line.on_demand_cost - line.cost
        for line in nodes
        if line.cost is not None and line.on_demand_cost is not None
    ]
    return sum(known, 0.0) if known or not nodes else None


def unpriced(lines: Iterable[Line]) -> list[str]:
    """Return the pools whose time a total leaves out."""
    return sorted({line.pool or "unrecorded nodes" for line in lines if line.cost is None})


def split(lines: Iterable[Line], by: Split) -> dict[str, list[Line]]:
    """Group the lines by the field `by`, or by purpose if that is unset, highest cost first."""
    groups = defaultdict[str, list[Line]](list)
    for line in lines:
        unnamed = "(unknown)" if line.purpose == "runs" else f"({line.purpose})"
        groups[getattr(line, by) or unnamed].append(line)
    return dict(sorted(groups.items(), key=lambda group: -(total(group[1]) or 0)))


def _of_nodes(
    found: Iterable[Session],
    connection: Connection,
    of_runs: Iterable[Line],
    since: datetime | None,
) -> Iterator[Line]:
    # A run's waits name no node, so their time is subtracted from any of the pool's nodes.
    held = defaultdict[str | None, float](float)
    for line in of_runs:
        held[line.node or line.pool] += line.seconds * line.share
    by_node = defaultdict[tuple[str, str, str, bool], list[Session]](list)
    for session in found:
        by_node[session.node, session.pool, session.vm_size, session.spot].append(session)
    for (node, pool, vm_size, spot), every in by_node.items():
        own = [each for each in every if not each.is_warming]
        free = sum(_seconds(each.ready, each.until, since) for each in own)
        for holder in (node, connection.group_of(pool)):
            taken = min(free, held[holder])
            free, held[holder] = free - taken, held[holder] - taken
        pulling = sum(each.pull_seconds for each in own if not since or each.ready >= since)
        booting = sum(_seconds(each.booted, each.ready, since) for each in own)
        spent: dict[Purpose, float] = {"booting": booting, "pulling": min(free, pulling)}
        spent["idle"] = free - spent["pulling"]
        spent["warming"] = sum(_seconds(e.booted, e.until, since) for e in every if e.is_warming)
        machine = Machine(pool=pool, vm_size=vm_size, spot=spot, share=1)
        for purpose, seconds in spent.items():
            if seconds:
                line = _line(connection, machine, seconds)
                yield replace(line, purpose=purpose, node=node, is_on_demand=not spot)


def _line(
    connection: Connection, machine: Machine | None, seconds: float, needed: float = 0
) -> Line:
    if not machine:
        return Line(seconds=seconds, cost=None, on_demand_cost=None)

    def cost(seconds: float, spot: bool) -> float | None:
        hourly = prices.hourly(connection, machine.pool, machine.vm_size, spot=spot)
        return None if hourly is None else hourly * machine.share * seconds / 3600

    return Line(
        seconds=seconds,
        cost=cost(seconds, machine.spot),
        on_demand_cost=cost(needed, spot=False),
        pool=connection.group_of(machine.pool),
        share=machine.share,
    )


def _seconds(start: datetime, end: datetime, since: datetime | None) -> float:
    return max(0, (end - max(start, since or start)).total_seconds())
