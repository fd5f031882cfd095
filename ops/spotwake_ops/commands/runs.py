"""These commands show, wait for, cancel and retry runs."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import (
    AsJson,
    ConnectionFile,
    RunIds,
    Stack,
    one_or_all,
    open_client,
)
from spotwake_ops.output.console import print_json, say

if TYPE_CHECKING:
    from spotwake.client import Client
    from spotwake.model.run import Run

app = typer.Typer()


@app.command()
def status(
    ids: RunIds, stack: Stack = None, connection: ConnectionFile = None, as_json: AsJson = False
) -> None:
    """Show what a run is doing or waiting for, and its attempts; or a table of several."""
    client = open_client(stack, connection)
    _show(client, one_or_all(ids, client.status, client.status_all), as_json)


@app.command()
def wait(
    ids: RunIds,
    timeout: Annotated[float | None, typer.Option(min=0, help="In seconds. Default: none.")] = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Wait for runs. Exits 0 if all succeeded, 1 if not, 3 on --timeout, 4 if out of reach.

    On a terminal this shows a live view, and in a pipe a line for each change. It carries on
    through an hour in which storage is out of reach. A run of a sweep that cannot be read, or that
    was deleted before it was seen to end, counts as failed.
    """
    from spotwake_ops.output import live

    client = open_client(stack, connection)
    found = one_or_all(
        ids,
        lambda run_id: live.follow(client, run_id, timeout),
        lambda ids: live.follow_all(client, ids, timeout),
    )
    _show(client, found, as_json)
    live.exit_unless_succeeded(found if isinstance(found, list) else [found])


@app.command("list")
def list_runs(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Only these runs or sweeps.")
    ] = None,
    state: Annotated[
        Literal["queued", "running", "succeeded", "failed", "cancelled"] | None,
        typer.Option(case_sensitive=False),
    ] = None,
    owner: Annotated[str | None, typer.Option(help="Part of a sign-in name, or `me`.")] = None,
    name: Annotated[str | None, typer.Option(help="Part of the request's name.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Not just the newest 20.")] = False,
    sort: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="Sort by this metric's newest value, lowest first."),
    ] = None,
    descending: Annotated[bool, typer.Option("--descending", help="Highest first.")] = False,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first or by a metric.

    --sort compares all runs that ids or filters name, or else the newest 20. Runs with NaN or no
    value come last. A run whose record cannot be read is shown as unreadable.
    """
    from spotwake_ops.output import views

    if descending and not sort:
        raise SpotwakeError("--descending needs a metric, as in --sort accuracy.")
    if ids and (owner or name):
        raise SpotwakeError("Give either ids or --owner and --name, and not both.")
    client, limit = open_client(stack, connection), None if everything else 20
    if ids:
        named = [run for run in client.status_all(ids) if state in (None, run.state)]
        _compare(named, sort, descending, limit, as_json)
        return
    # The best run of all that match is wanted, and not only the best of the newest.
    is_searched = sort and (state or owner or name)
    runs = client.list(state=state, owner=owner, name=name, limit=None if is_searched else limit)
    if sort:
        _compare(client.read(runs), sort, descending, limit, as_json)
        if len(runs) == limit and not is_searched:
            say(f"Only the newest {limit} were compared; --all compares every run.")
        return
    if as_json:
        print_json([run.model_dump(mode="json") for run in runs])
    elif runs:
        print(views.table(runs))
    for run in runs:
        if run.problem:
            say(views.printable(f"Warning: {run.problem}"))
    if not runs:
        say("No run matches." if state or owner or name else "There are no runs yet.")
    elif len(runs) == limit:
        say(f"These are the newest {limit}; --all lists the rest.")


@app.command()
def cancel(
    ids: RunIds, stack: Stack = None, connection: ConnectionFile = None, as_json: AsJson = False
) -> None:
    """Stop runs. A running one saves first, so `retry` can take it up again.

    A queued run never trains, and no further node is asked for on its behalf. If one id is unknown,
    nothing is changed.
    """
    client = open_client(stack, connection)
    _show(client, one_or_all(ids, client.cancel, client.cancel_all), as_json)


@app.command()
def retry(
    ids: RunIds,
    queue: Annotated[str | None, typer.Option(help="Move the runs to this queue.")] = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Queue failed or cancelled runs again, from their last checkpoints.

    The run gets its retries, max_runtime and max_cost anew. --queue also takes a run from a queue
    that has been removed.
    """
    client = open_client(stack, connection)
    one, every = partial(client.retry, queue=queue), partial(client.retry_all, queue=queue)
    _show(client, one_or_all(ids, one, every), as_json)


def _show(client: "Client", found: "Run | list[Run]", as_json: bool) -> None:
    from spotwake_ops.output import comparison, views

    if not isinstance(found, list):
        phase = client.phase(found)
        if as_json:
            print_json(views.as_json(found, phase))
        else:
            print(views.in_full(found, phase))
    elif as_json:
        print_json([run.model_dump(mode="json") for run in found])
    else:
        print(comparison.table(found))
        say(comparison.counts(found))


def _compare(
    runs: "list[Run]", metric: str | None, descending: bool, limit: int | None, as_json: bool
) -> None:
    from spotwake_ops.output import comparison

    shown = (comparison.by_metric(runs, metric, descending) if metric else runs)[:limit]
    if as_json:
        print_json([run.model_dump(mode="json") for run in shown])
    elif shown:
        print(comparison.table(shown, metric or "loss"))
    if not shown:
        say("No run matches.")
    elif len(shown) < len(runs):
        say(f"These are the first {len(shown)} of {len(runs):,}; --all lists the rest.")
