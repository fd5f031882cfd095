"""`spotwake report` and `spotwake tensorboard` compare runs by their costs and their curves."""

import signal
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import AsJson, ConnectionFile, RunIds, Stack, open_client
from spotwake_ops.output.console import print_json, say

if TYPE_CHECKING:
    from spotwake.client import Client
    from spotwake.client.results.report import Report

app = typer.Typer()


@app.command()
def report(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")] = None,
    since: Annotated[
        str | None,
        typer.Option(help="In place of RUN: a date, or a span such as 7d. Default: 30d."),
    ] = None,
    by: Annotated[
        Literal["owner", "queue", "pool"] | None,
        typer.Option(case_sensitive=False, help="Split the cost in this way."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Draw one run's timeline, or several runs' losses by step, as PNG, SVG or PDF.",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With --plot: draw this by step. It can be repeated."),
    ] = None,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="With --plot: draw a timeline of several runs.")
    ] = False,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Show where the time went, what it cost, and what Spot saved.

    A run's time is split into waiting, starting, useful training, training that was redone, and
    saving. Its cost is its share of its nodes at the pool's price, and includes the time for which
    nodes were held while others were missing. The saving compares that with the useful time and one
    start on demand. Prices come from the pool's settings, or else from Azure's retail list, which
    is cached for a day.

    Without an id, the report also counts the nodes' time for booting, pulling images and idling,
    and the stack's base cost. Booting is an estimate of up to 15 minutes, since Azure does not say
    when billing began. All is priced at today's prices. GPU nodes' disks, stored runs, traffic and
    logs are not counted, nor is the idle time of a node that came and went while the controller was
    down.

    --plot needs the `plot` extra, and draws up to 60 runs and 12 metrics.

    The report also shows what is stored. Without an id that is the whole container, and otherwise
    those runs' files, which other runs may share. With --json, stored_bytes.by_run has each run's
    own bytes.
    """
    from spotwake_ops.output import plots, report_view

    if ids and since:
        raise SpotwakeError("Give either runs or --since, and not both.")
    if (metric or timeline) and not plot:
        raise SpotwakeError("--metric and --timeline say what to draw. Add --plot FILE.")
    if metric and timeline:
        raise SpotwakeError("Give either --metric or --timeline, and not both.")
    start = report_view.parse_since(since or "30d")
    client = open_client(stack, connection)
    found = client.report(ids or None, since=start)
    if plot:
        plots.check_that_it_can_be_drawn(found)
        if metric or (ids and len(found.runs) > 1 and not timeline):
            _plot_by_step(client, found, metric or [], plot)
        else:
            plots.plot(found, client.metrics_by_attempt, plot)
    if as_json:
        print_json(report_view.as_json(found, by))
    else:
        print(report_view.as_table(found, by) if by else report_view.as_text(found))


def _plot_by_step(client: "Client", found: "Report", asked: list[str], file: Path) -> None:
    from spotwake_ops.output import curve_plots, plots
    from spotwake_ops.output.labels import labels

    curves = next(client.watch_metrics([run.id for run in found.runs]))
    if metrics := curve_plots.chosen_metrics(curves, asked):
        curve_plots.plot(curves, labels(found.runs), metrics, file)
    else:
        say("None of these runs has reported a metric, so the plot shows their timeline.")
        plots.plot(found, client.metrics_by_attempt, file)


@app.command()
def tensorboard(
    ids: RunIds,
    port: Annotated[
        int, typer.Option(min=0, max=65535, show_default=False, help="Default: any free port.")
    ] = 0,
    stack: Stack = None,
    connection: ConnectionFile = None,
) -> None:
    """Show runs' metrics in TensorBoard, live and across attempts, until Ctrl-C.

    This needs the `tensorboard` extra, and writes no file. It listens on 127.0.0.1, where anyone
    who is signed in to this machine can open it, and draws up to 5,000 values of each curve.
    """
    if not find_spec("tensorboard"):
        raise SpotwakeError("TensorBoard is not installed. Install spotwake's `tensorboard` extra.")
    from spotwake_ops.board import provider, server
    from spotwake_ops.output.labels import labels

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    client = open_client(stack, connection)
    data = provider.CurvesProvider(labels(client.status_all(ids)), " ".join(ids))
    with server.serving(data, port) as address:
        updates = client.watch_metrics(ids)
        data.curves = next(updates)
        if not any(data.curves.values()):
            say("No metric has been reported so far.")
        say("TensorBoard serves this machine only. Ctrl-C ends it, and no run.")
        print(address, flush=True)
        for data.curves in updates:
            pass
        threading.Event().wait()
