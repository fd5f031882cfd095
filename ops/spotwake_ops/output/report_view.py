"""Format a report as text or as JSON."""

from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from rich.filesize import decimal

from spotwake.client.results.report import Report
from spotwake.durations import duration
from spotwake.errors import SpotwakeError
from spotwake.model.request import as_seconds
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


def as_json(report: Report) -> dict[str, Any]:
    attempts = [attempt for run in report.runs for attempt in run.attempts]
    outcomes = [attempt.outcome for attempt in attempts if not attempt.moved]
    return {
        "runs": len(report.runs),
        "attempts": len(attempts),
        "evictions": outcomes.count("evicted") + outcomes.count("lost"),
        "wall_seconds": report.wall_seconds,
        "seconds": report.seconds,
        "cost": report.cost,
        "by_capacity": {kind: asdict(usage) for kind, usage in report.by_capacity.items()},
        "gathering": asdict(report.gathering),
        "on_demand_cost": report.on_demand_cost,
        "saved": report.saved,
        "stored_bytes": {"total": report.stored.total, **asdict(report.stored)},
    }


def as_text(report: Report) -> str:
    wall = report.wall_seconds
    rows = [("wall time", duration(wall), "")]
    for kind, seconds in report.seconds.items():
        rows.append((f"  {kind}", duration(seconds), f"{seconds / wall:.0%}" if wall else ""))
    saved, on_demand = report.saved, report.on_demand_cost
    waited = f"nodes waited {duration(report.gathering.seconds)} for the rest of their group"
    gathering = [("  of it, gathering", _dollars(report.gathering.cost), waited)]
    whose = "runs'" if report.gathering.seconds else "attempts'"
    rows += [
        ("cost", _dollars(report.cost), f"estimated, for the {whose} time on their nodes"),
        *(
            (f"  {kind} nodes", _dollars(usage.cost), duration(usage.seconds))
            for kind, usage in report.by_capacity.items()
            if "on-demand" in report.by_capacity
        ),
        *(gathering if report.gathering.seconds else []),
        ("on demand", _dollars(on_demand), "for the useful time and one start per run"),
        ("saved", _dollars(saved), f"{saved / on_demand:.0%}" if saved and on_demand else ""),
    ]
    rows += _stored(report)
    heading = "Runs: {runs}, attempts: {attempts}, evictions: {evictions}".format(**as_json(report))
    lines = [heading, columns(rows)]
    if saved is None:
        lines.append("To know a price, set the pool's pricePerHour and onDemandPerHour.")
    return "\n".join(lines)


def _stored(report: Report) -> list[tuple[str, str, str]]:
    stored = report.stored
    rows = [("stored", decimal(stored.total), "")]
    rows += [(f"  {kind}", decimal(size), "") for kind, size in stored.by_kind.items() if size]
    if len(stored.by_run) > 1:
        for place, (run_id, size) in enumerate(list(stored.by_run.items())[:_LARGEST_RUNS]):
            rows.append(("" if place else "largest runs", decimal(size), printable(run_id)))
    return rows


def _dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    sign = "-" if amount < 0 else ""
    return f"{sign}${abs(amount):,.{4 if 0 < abs(amount) < 0.1 else 2}f}"
