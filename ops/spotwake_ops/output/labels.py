"""This module makes the labels that name runs beside their curves."""

from collections.abc import Sequence

from spotwake.model.run import Run
from spotwake.validation import shortened
from spotwake_ops.output.comparison import differing
from spotwake_ops.output.views import printable


def labels(runs: Sequence[Run]) -> dict[str, str]:
    """Return each run's label by its id.

    A label is the id followed by the `env` values that differ between the runs, or else by the
    run's name.
    """
    variables, found = differing(runs), {}
    for run in runs:
        env, name = (run.request.env, run.request.name) if run.request else ({}, None)
        own = [f"{key}={env[key]}" for key in variables if key in env] or filter(None, [name])
        found[run.id] = printable(" ".join([run.id, *map(shortened, own)]), "\n\t")
    return found
