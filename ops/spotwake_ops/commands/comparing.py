"""The commands that compare runs: their costs, and their curves."""

from pathlib import Path
from typing import Annotated

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import AsJson, ConnectionFile, Stack, open_client
from spotwake_ops.output.console import print_json

app = typer.Typer()


@app.command()
def report(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    since: Annotated[
        str | None,
        typer.Option(help="In place of RUN: a date, or a span such as 7d. Default: 30d."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a timeline, as PNG, SVG or PDF.")
    ] = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Show where the time went, what it cost, and what Spot saved."""
    from spotwake_ops.output import plots, report_view

    if ids and since:
        raise SpotwakeError("Give either runs or --since, and not both.")
    start = report_view.moment(since or "30d")
    found = open_client(stack, connection).report(ids or None, since=start)
    if plot:
        plots.plot(found, plot)
    if as_json:
        print_json(report_view.as_json(found))
    else:
        print(report_view.as_text(found))
