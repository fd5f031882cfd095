"""This module formats a report as text or as JSON."""

from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any, get_args

from rich.filesize import decimal

from spotwake.accounting import bill
from spotwake.accounting.bill import Purpose, Split
from spotwake.client.results.report import Report, Usage, usage_of
from spotwake.durations import duration
from spotwake.errors import SpotwakeError
from spotwake.model.fields.times import as_seconds
from spotwake.model.run import now
from spotwake_ops.output.views import columns, printable

_LARGEST_RUNS = 3


def parse_since(text: str) -> datetime:
    try:
        if "-" in text:
            return datetime.fromisoformat(text).astimezone()
        return now() - timedelta(seconds=as_seconds(text))
    except (ValueError, OverflowError):
        raise SpotwakeError(
            f"--since {text}: give a date such as 2026-11-01, or a span such as 7d."
        ) from None


def as_json(report: Report, by: Split | None = None) -> dict[str, Any]:
    return {
        "runs": len(report.runs),
        "attempts": sum(len(run.attempts) for run in report.runs),
        "evictions": sum(len(run.evicted_attempts) for run in report.runs),
        "wall_seconds": report.wall_seconds,
        "seconds": report.seconds,
        "cost": report.cost,
        "by_capacity": {kind: asdict(usage) for kind, usage in report.by_capacity.items()},
        "gathering": asdict(report.gathering),
        "on_demand_cost": report.on_demand_cost,
        "saved": report.saved,
        "beside_the_runs": {name: asdict(usage) for name, usage in _beside(report).items()},
        "total": bill.total(report.bill),
        "unpriced": bill.unpriced(report.bill),
        **(
            {"by": {name: asdict(usage) for name, usage in _split(report, by).items()}}
            if by
            else {}
        ),
        "stored_bytes": {"total": report.stored.total, **asdict(report.stored)},
    }


def as_text(report: Report) -> str:
    wall = report.wall_seconds
    rows = [("wall time", duration(wall), "")]
    for kind, seconds in report.seconds.items():
        rows.append((f"  {kind}", duration(seconds), f"{seconds / wall:.0%}" if wall else ""))
    saved, on_demand = report.saved, report.on_demand_cost
    waited = f"nodes waited {duration(report.gathering.seconds)} for the rest of their group"
    gathering = [("  of it, gathering", dollars(report.gathering.cost), waited)]
    whose = "runs'" if report.gathering.seconds else "attempts'"
    rows += [
        ("cost", dollars(report.cost), f"estimated, for the {whose} time on their nodes"),
        *(
            (f"  {kind} nodes", dollars(usage.cost), duration(usage.seconds))
            for kind, usage in report.by_capacity.items()
            if "on-demand" in report.by_capacity
        ),
        *(gathering if report.gathering.seconds else []),
        ("on demand", dollars(on_demand), "for the useful time and one start per run"),
        ("saved", dollars(saved), f"{saved / on_demand:.0%}" if saved and on_demand else ""),
    ]
    if beside := _beside(report):
        rows += [
            (name, dollars(each.cost), duration(each.seconds)) for name, each in beside.items()
        ]
        disks = "other disks" if "spares" in beside else "disks"
        rows.append(("total", dollars(bill.total(report.bill)), f"without {disks} and storage"))
    rows += _stored(report)
    heading = "Runs: {runs}, attempts: {attempts}, evictions: {evictions}".format(**as_json(report))
    lines = [heading, columns(rows)]
    return "\n".join(lines + _unknown_prices(report))


def as_table(report: Report, by: Split) -> str:
    """Return a text table of the cost by owner, queue or pool, highest first, with a total row."""
    whole, rows = bill.total(report.bill), [(by.upper(), "TIME", "COST", "SHARE")]
    for name, usage in _split(report, by).items():
        share = f"{usage.cost / whole:.0%}" if usage.cost is not None and whole else ""
        rows.append((printable(name, "\n\t"), duration(usage.seconds), dollars(usage.cost), share))
    return "\n".join(
        [columns([*rows, ("total", "", dollars(whole), "")]), *_unknown_prices(report)]
    )


def _split(report: Report, by: Split) -> dict[str, Usage]:
    return {name: usage_of(lines) for name, lines in bill.split(report.bill, by).items()}


def _beside(report: Report) -> dict[str, Usage]:
    """Return the seconds and cost that the report's own runs do not account for, by purpose."""
    found = {
        purpose: usage_of([line for line in report.bill if line.purpose == purpose])
        for purpose in get_args(Purpose)
    }
    every_run = found.pop("runs")
    seconds = every_run.seconds - sum(each.seconds for each in report.by_capacity.values())
    if seconds >= 1:
        cost = None if every_run.cost is None else every_run.cost - (report.cost or 0)
        found = {"earlier runs": Usage(seconds, cost), **found}
    return {name: usage for name, usage in found.items() if usage.seconds}


def _unknown_prices(report: Report) -> list[str]:
    pools = bill.unpriced(report.bill)
    said = [f"The costs leave out {', '.join(pools)}, for lack of a price."] if pools else []
    if pools or report.saved is None:
        said.append("To know a price, set the pool's pricePerHour and onDemandPerHour.")
    return list(map(printable, said))


def _stored(report: Report) -> list[tuple[str, str, str]]:
    stored = report.stored
    rows = [("stored", decimal(stored.total), "")]
    rows += [(f"  {kind}", decimal(size), "") for kind, size in stored.by_kind.items() if size]
    if len(stored.by_run) > 1:
        for place, (run_id, size) in enumerate(list(stored.by_run.items())[:_LARGEST_RUNS]):
            rows.append(("" if place else "largest runs", decimal(size), printable(run_id)))
    return rows


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    sign = "-" if amount < 0 else ""
    return f"{sign}${abs(amount):,.{4 if 0 < abs(amount) < 0.1 else 2}f}"
