"""This module plots runs' metrics by step."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spotwake.client.results.curves import Curves
from spotwake.errors import SpotwakeError
from spotwake.model.liveness import is_system_metric
from spotwake.validation import shortened, some_of, suggestion
from spotwake_ops.output import plots
from spotwake_ops.output.console import say
from spotwake_ops.output.views import printable

_MOST_PANELS, _DEFAULT_PANELS = 12, 4
_MARKED_VALUES = 50
_STYLES = ("-", "--", ":", "-.", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)))


def chosen_metrics(curves: Curves, asked: Sequence[str]) -> list[str]:
    """Return the metrics to plot: those that were asked for, or by default the losses."""
    known = sorted({name for each in curves.values() for name in each})
    if len(asked := list(dict.fromkeys(asked))) > _MOST_PANELS:
        raise SpotwakeError(f"A plot has room for {_MOST_PANELS} metrics. Give fewer --metric.")
    if unknown := [name for name in asked if name not in known]:
        hint = suggestion(unknown[0], known)
        raise SpotwakeError(f"None of these runs has reported {shortened(unknown[0])!r}; {hint}")
    if asked:
        return asked
    losses = [name for name in known if "loss" in name.casefold()]
    own = [name for name in known if not is_system_metric(name)]
    chosen = sorted(losses or own, key=len)[:_DEFAULT_PANELS]
    if others := [name for name in known if name not in chosen]:
        say(printable(f"--metric can also draw {some_of(others, 10)}.", "\n"))
    return chosen


def plot(curves: Curves, labels: Mapping[str, str], metrics: Sequence[str], file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    across = 1 if len(metrics) == 1 else 2
    down = math.ceil(len(metrics) / across)
    texts = [
        textwrap.fill(label + ("" if curves[run].keys() & metrics else " (no values)"), 110)
        for run, label in labels.items()
    ]
    columns = max(1, min(4, len(texts), 120 // (max(map(len, texts)) + 8)))
    rows = math.ceil(sum(text.count("\n") + 1 for text in texts) / columns)
    height = (4.5 if across == 1 else 3.4 * down) + 0.22 * rows
    figure = Figure(figsize=(11, height), layout="constrained")
    styles: list[dict[str, Any]] = [
        {"color": f"C{index % 10}", "linestyle": _STYLES[index // 10]}
        for index in range(len(labels))
    ]
    has_gaps = False
    for number, metric in enumerate(metrics, 1):
        panel = figure.add_subplot(down, across, number)
        panel.set_title(shortened(printable(metric, "\n\t")), parse_math=False)
        panel.set_xlabel("seconds" if is_system_metric(metric) else "step")
        panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        panel.grid(alpha=0.3)
        for run, style in zip(labels, styles, strict=True):
            has_gaps |= _draw(panel, curves[run].get(metric, {}), style)
    handles = [Line2D([], [], **style) for style in styles]
    if has_gaps:
        handles.append(Line2D([], [], color="black", marker="x", linestyle=""))
        texts.append("NaN or infinite")
    legend = figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    plots.save(figure, file)


def _draw(panel: Any, curve: Mapping[int, float], style: dict[str, Any]) -> bool:
    """Draw one curve, and return whether it has values that are not finite.

    Those values are marked along the panel's top edge.
    """
    steps = plots.steps_to_draw(curve)
    values = [curve[step] if math.isfinite(curve[step]) else math.nan for step in steps]
    marker = "o" if len(steps) <= _MARKED_VALUES else ""
    panel.plot(steps, values, marker=marker, markersize=3, linewidth=1.2, **style)
    if gaps := [step for step in steps if not math.isfinite(curve[step])]:
        edge = {"transform": panel.get_xaxis_transform(), "clip_on": False}
        panel.plot(gaps, [1] * len(gaps), "x", color=style["color"], **edge)
    return bool(gaps)
