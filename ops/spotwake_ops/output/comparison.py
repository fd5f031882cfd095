"""This module shows runs side by side: how their requests differ, and how far each has got."""

import math
from collections import Counter
from collections.abc import Sequence

from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.validation import shortened, suggestion
from spotwake_ops.output.views import columns, number, printable, with_warnings

_MOST_VARIABLES = 6


def table(runs: Sequence[Run], metric: str = "loss", among: Sequence[Run] = ()) -> str:
    """Return a table with a row for each run.

    It has a column for each variable that differs between the runs in `among`, which default to the
    runs that are shown.
    """
    variables = differing(among or runs)
    rows = [["ID", "STATE", "STEP", metric, *(variables or ["NAME"])]]
    for run in runs:
        value, request = run.metrics.get(metric), run.request
        step = "/".join(str(each) for each in (run.step, run.total_steps) if each is not None)
        given = [request.env.get(name) if request else None for name in variables]
        given = given or [request.name if request else None]
        state = with_warnings(shown_state(run), len(run.warnings))
        cells = [run.id, state, step, None if value is None else number(value)]
        cells += [text and shortened(text) for text in given]
        rows.append([cell or "-" for cell in cells])
    if all(run.step is None for run in among or runs):  # only the helper and `resume: auto` count
        rows = [[*row[:2], *row[3:]] for row in rows]
    return columns([[printable(cell, "\n\t") for cell in row] for row in rows])


def counts(runs: Sequence[Run]) -> str:
    states = ", ".join(
        f"{n:,} {state}" for state, n in Counter(map(shown_state, runs)).most_common()
    )
    warned = sum(bool(run.warnings) for run in runs)
    warnings = f"; {warned:,} with warnings, which `status RUN` shows" if warned else ""
    return f"{len(runs):,} run{'' if len(runs) == 1 else 's'}: {states}{warnings}"


def by_metric(runs: Sequence[Run], metric: str, descending: bool) -> list[Run]:
    """Sort the runs by a metric. Those whose value is missing or NaN come last in either order."""
    if runs and all(run.metrics.get(metric) is None for run in runs):
        known = sorted({name for run in runs for name in run.metrics})
        hint = suggestion(metric, known)
        raise SpotwakeError(f"None of these runs has reported {shortened(metric)!r}; {hint}")

    def key(run: Run) -> tuple[bool, float]:
        value = run.metrics.get(metric)
        if value is None or math.isnan(float(value)):
            return True, 0
        return False, -float(value) if descending else float(value)

    return sorted(runs, key=key)


def shown_state(run: Run) -> str:
    return "cancelling" if run.cancelling and not run.finished else run.state


def differing(runs: Sequence[Run]) -> list[str]:
    envs = [run.request.env for run in runs if run.request]
    names = dict.fromkeys(name for env in envs for name in env)
    return [name for name in names if len({env.get(name) for env in envs}) > 1][:_MOST_VARIABLES]
