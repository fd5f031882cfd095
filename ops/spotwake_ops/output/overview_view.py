"""This module formats an overview as one screen of text."""

from collections.abc import Iterator
from datetime import datetime

from spotwake.client.watching.overview_parts import Overview, Pool
from spotwake.durations import duration
from spotwake_ops.output.report_view import dollars
from spotwake_ops.output.views import columns, printable


def as_text(overview: Overview) -> str:
    parts = [_pool(pool, overview.at) for pool in overview.pools]
    parts += [_waiting(overview), "\n".join(map(_cell, [*_controller(overview), _month(overview)]))]
    return "\n\n".join(parts)


def _pool(pool: Pool, at: datetime) -> str:
    kind = "Spot" if pool.spot else "on demand"
    heading = f"{pool.name} ({pool.vm_size}, {kind}): {len(pool.nodes)} of {pool.max_nodes} nodes"
    rows = []
    for node in pool.nodes:
        up = f"up {_ago(node.since, at)}" if node.since else ""
        if not node.runs:
            rows.append(["", node.name, up, node.state, "", "", "", ""])
        for run in node.runs:
            gpus = f"{run.gpus} GPU{'s' * (run.gpus > 1)}" if run.gpus else ""
            rows.append(
                ["", node.name, up, run.phase, gpus, run.id, run.owner or "", run.name or ""]
            )
    return _table(heading, rows)


def _waiting(overview: Overview) -> str:
    count, shown = overview.waiting_count, overview.waiting
    heading = f"Waiting: {count:,} run{'s' * (count > 1)}" if count else "No run is waiting."
    heading += f", of which these {len(shown)} have waited longest" if count > len(shown) else ""
    rows = [
        ["", run.id, run.owner or "", run.queue or "", _ago(run.since, overview.at), run.why]
        for run in shown
    ]
    return _table(heading, rows)


def _controller(overview: Overview) -> Iterator[str]:
    health = overview.controller
    if not health.last_report:
        yield "Controller: has never reported; run `spotwake doctor`"
    elif not health.is_running:
        silence = _ago(health.last_report, overview.at)
        yield f"Controller: DOWN for {silence}, so idle nodes are not shown; run `spotwake doctor`"
    else:
        yield f"Controller: {'running, with faults' if health.faults else 'healthy'}"
    yield from (f"  {fault}" for fault in health.faults)
    yield from (f"  {lane} is {why}" for lane, why in health.paused.items())


def _month(overview: Overview) -> str:
    if not (month := overview.month):
        return "This month: not added up yet; `spotwake report --since DATE` does it now"
    without = f", without {', '.join(month.unpriced)} for lack of a price" if month.unpriced else ""
    saved = f"{dollars(abs(month.saved))} {'saved against' if month.saved >= 0 else 'more than'}"
    return (
        f"{month.since:%B}: {dollars(month.cost)} spent{without}; {saved} on demand "
        f"(as of {_ago(month.at, overview.at)} ago)"
    )


def _table(heading: str, rows: list[list[str]]) -> str:
    return "\n".join(filter(None, [_cell(heading), columns([list(map(_cell, r)) for r in rows])]))


def _cell(text: str) -> str:
    return printable(text, "\n\t")


def _ago(moment: datetime, at: datetime) -> str:
    return duration(max(0, (at - moment).total_seconds()))
