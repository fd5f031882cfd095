"""This module chooses the metrics to draw, and downsamples their curves for the browser."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from spotwake.model.liveness import is_system_metric
from spotwake_ops.output.plots import steps_to_draw
from spotwake_ops.output.views import printable

MOST_RUNS = 20
_MOST_CHARTS_OF_A_RUN, _MOST_CHARTS_OF_SEVERAL = 12, 4


def losses_first(metrics: Iterable[str]) -> list[str]:
    """Order the metrics' names: the losses, the command's other metrics, and then the system's."""
    return sorted(
        set(metrics),
        key=lambda name: (is_system_metric(name), name != "loss", "loss" not in name.lower(), name),
    )


def as_json(curves: Mapping[str, Mapping[str, Mapping[int, float]]], search: str) -> dict[str, Any]:
    """Return a chart, with a line per run, for the first few metrics whose name has `search`."""
    known = losses_first(name for metrics in curves.values() for name in metrics)
    matching = [name for name in known if search.casefold() in name.casefold()]
    most = _MOST_CHARTS_OF_A_RUN if len(curves) == 1 else _MOST_CHARTS_OF_SEVERAL
    charts = [
        {
            "metric": printable(name, "\n\t"),
            "axis": "seconds" if is_system_metric(name) else "step",
            "lines": [_line(run, own[name]) for run, own in curves.items() if name in own],
        }
        for name in matching[:most]
    ]
    return {"charts": charts, "known": len(known), "matching": len(matching)}


def _line(run_id: str, curve: Mapping[int, float]) -> dict[str, Any]:
    steps = steps_to_draw(curve)
    values = [curve[step] if math.isfinite(curve[step]) else None for step in steps]
    return {"run": run_id, "steps": steps, "values": values}
