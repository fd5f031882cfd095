"""This module adds up where the time and the money of runs went."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from spotwake.accounting.bill import Line, of_run, saved, total
from spotwake.model.connection import Connection
from spotwake.model.run import Run
from spotwake.model.timeline import KINDS, Kind, spent_on, timeline
from spotwake.storage.sizes import Stored


@dataclass(frozen=True)
class Usage:
    """A Usage is an amount of time on nodes, with its cost."""

    seconds: float
    """The seconds are added up over the nodes."""
    cost: float | None


@dataclass(frozen=True)
class Report:
    """A Report holds the time, the cost and the stored size of some runs."""

    runs: list[Run]
    wall_seconds: float
    seconds: dict[Kind, float]
    """The seconds of all kinds add up to the wall time."""
    cost: float | None
    """This is the cost in US dollars of the runs' nodes with a known price, or None if none has."""
    on_demand_cost: float | None
    """This is what the useful time, and one start for each run, would have cost on demand."""
    saved: float | None
    """This is `on_demand_cost` minus `cost`, for the nodes whose two prices are both known."""
    by_capacity: dict[str, Usage] = field(default_factory=dict)
    """The keys are `spot` and `on-demand`. A kind of node that was not used has no entry."""
    gathering: Usage = Usage(0, 0)
    """This part of the cost is for nodes that waited for the rest of their group."""
    stored: Stored = field(default_factory=Stored)
    """The size is that of the named runs or, if none was named, of all that the platform stores."""
    bill: list[Line] = field(default_factory=list)
    """If no run was named, this also has the base cost, and all other time of the nodes."""


def report(runs: Sequence[Run], connection: Connection) -> Report:
    seconds, wall = dict.fromkeys(KINDS, 0.0), 0.0
    for run in runs:
        stretches = timeline(run)
        wall += (stretches[-1].end - run.submitted).total_seconds() if stretches else 0
        seconds["waiting"] += sum(each.seconds for each in stretches if not each.attempt)
        for attempt in run.attempts:
            for kind, amount in spent_on(attempt, stretches).items():
                seconds[kind] += amount
    lines = [line for run in runs for line in of_run(run, connection)]
    on_demand = [line.on_demand_cost for line in lines if line.on_demand_cost is not None]
    by_capacity = {
        kind: [line for line in lines if line.is_on_demand == (kind == "on-demand")]
        for kind in ("spot", "on-demand")
    }
    return Report(
        runs=list(runs),
        wall_seconds=wall,
        seconds=seconds,
        cost=total(lines),
        on_demand_cost=sum(on_demand, 0.0) if on_demand or not lines else None,
        saved=saved(lines),
        by_capacity={kind: usage_of(own) for kind, own in by_capacity.items() if own},
        gathering=usage_of([line for line in lines if line.is_gathering]),
        bill=lines,
    )


def usage_of(lines: Sequence[Line]) -> Usage:
    return Usage(sum(line.seconds for line in lines), total(lines))
