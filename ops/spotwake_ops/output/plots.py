"""This module plots a report's timeline, and saves any plot to a file."""

import math
import warnings
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from spotwake.client.results.metric_history import Curve
from spotwake.client.results.report import Report
from spotwake.durations import duration
from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.model.timeline import KINDS, timeline
from spotwake_ops.output.views import printable

_COLOURS = dict(zip(KINDS, ("#d9d9d9", "#56b4e9", "#009e73", "#d55e00", "#e69f00"), strict=True))
_ENDINGS: dict[str, tuple[Any, str]] = {
    "evicted": ("--", "evicted"),
    "lost": (":", "lost without notice"),
}
_ON_DEMAND = "///"
_DEADLINE: dict[str, Any] = {"marker": "D", "color": "black", "linestyle": ""}
_MAX_PLOTTED_RUNS = 60
_MARKED_LOSSES = 200
_BUCKETS = 1000

MetricsByAttempt = Callable[[str], Mapping[int, Mapping[str, Curve]]]
"""This function returns a run's curves by attempt, given the run's id."""


def _label(run: Run) -> str:
    if not run.is_gang:
        return printable(run.id)
    waited = duration(sum(wait.seconds for wait in run.waits))
    return f"{printable(run.id)}\n{run.nodes} nodes, gathering {waited} in all"


def check_that_it_can_be_drawn(report: Report) -> None:
    if not find_spec("matplotlib"):
        raise SpotwakeError("--plot needs matplotlib. Install spotwake's `plot` extra.")
    if not 0 < len(report.runs) <= _MAX_PLOTTED_RUNS:
        raise SpotwakeError(
            f"--plot draws 1 to {_MAX_PLOTTED_RUNS} runs, and this report has {len(report.runs)}. "
            "Name some runs, or change --since."
        )


def plot(report: Report, metrics_of: MetricsByAttempt, file: Path) -> None:
    """Draw each run's timeline as a bar, under the loss that each of its attempts reported."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    runs = report.runs
    timelines = list(map(timeline, runs))
    start = min(run.submitted for run in runs)
    span = max((s.end - start for each in timelines for s in each), default=timedelta())
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, size = next((u for u in units if span.total_seconds() > 5 * u[1]), units[-1])

    def x(at: datetime) -> float:
        return (at - start).total_seconds() / size

    height = 0.3 + (0.4 if any(run.is_gang for run in runs) else 0.3) * len(runs)
    figure = Figure(figsize=(9, 3.4 + height), layout="constrained")
    loss, bars = figure.subplots(2, sharex=True, height_ratios=[2.6, height])
    for row, (run, stretches) in enumerate(zip(runs, timelines, strict=True)):
        for each in stretches:
            hatch = _ON_DEMAND if each.attempt and each.attempt.is_on_demand else None
            width, colour = each.seconds / size, _COLOURS[each.kind]
            bars.barh(row, width, left=x(each.start), color=colour, hatch=hatch)
        if run.deadline and run.deadline - start < 2 * span:
            bars.plot(x(run.deadline), row, **_DEADLINE)
        for curve in filter(None, (each.get("loss") for each in metrics_of(run.id).values())):
            steps = [step for step in steps_to_draw(curve) if math.isfinite(curve[step])]
            times = [x(datetime.fromtimestamp(curve.times[step], UTC)) for step in steps]
            style = ".-" if len(steps) <= _MARKED_LOSSES else "-"
            loss.plot(times, [curve[step] for step in steps], style, color=f"C{row}")
        for attempt in run.attempts:
            if attempt.ended and attempt.outcome in _ENDINGS and not attempt.moved:
                style, _ = _ENDINGS[attempt.outcome]
                bars.vlines(x(attempt.ended), row - 0.5, row + 0.5, "black", style)
                if len(runs) == 1:
                    loss.axvline(x(attempt.ended), color="black", linestyle=style, linewidth=1)
    bars.set_yticks(range(len(runs)), list(map(_label, runs)))
    bars.set_xlabel(f"{unit} since submission")
    loss.set_ylabel("loss")
    handles: list[Any] = [Patch(color=colour, label=kind) for kind, colour in _COLOURS.items()]
    for style, label in _ENDINGS.values():
        handles.append(Line2D([], [], color="black", linestyle=style, label=label))
    if "on-demand" in report.by_capacity:
        handles.append(Patch(facecolor="white", hatch=_ON_DEMAND, label="on demand"))
    if any(run.deadline for run in runs):
        handles.append(Line2D([], [], label="deadline", **_DEADLINE))
    across = 7 if len(handles) <= 7 else 5
    figure.legend(handles=handles, loc="outside upper center", ncols=across, frameon=False)
    save(figure, file)


def save(figure: Any, file: Path) -> None:
    try:
        with warnings.catch_warnings():
            # The picture itself shows which characters its font lacks.
            warnings.filterwarnings("ignore", "Glyph")
            figure.savefig(file, format=file.suffix[1:] or "png", dpi=110)
    except (OSError, ValueError) as error:
        raise SpotwakeError(f"Cannot write the plot to {file}: {error}") from None


def steps_to_draw(curve: Mapping[int, float]) -> list[int]:
    """Downsample the steps to a picture's width, keeping each bucket's extremes so spikes show."""
    steps = list(curve)
    size, kept = max(1, len(steps) // _BUCKETS), {*steps[:1], *steps[-1:]}
    for start in range(0, len(steps), size):
        bucket = steps[start : start + size]
        if finite := [step for step in bucket if math.isfinite(curve[step])]:
            kept |= {min(finite, key=curve.__getitem__), max(finite, key=curve.__getitem__)}
        kept.update([step for step in bucket if not math.isfinite(curve[step])][:1])
    return sorted(kept)
