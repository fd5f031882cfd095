"""`spotwake submit` queues a run or a sweep."""

import textwrap
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from spotwake_ops.commands.options import (
    AsJson,
    Changes,
    ConnectionFile,
    RequestFile,
    Stack,
    open_client,
)
from spotwake_ops.output.console import print_json, say

app = typer.Typer()


@app.command()
def submit(
    file: RequestFile = None,
    run_id: Annotated[
        str | None, typer.Option("--id", help="Choose the id, which makes repeating this safe.")
    ] = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="RUN[@N]",
            help="Go on from that run's newest checkpoint, or its checkpoint N, and with its "
            "request if there is no file.",
        ),
    ] = None,
    changes: Changes = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="A run for each combination of env values."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be sent.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Wait, as `wait` does.")] = False,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Queue a run, or a grid of runs, and print the ids.

    A grid makes a sweep of up to 2,000 runs, whose ids are the sweep's id and a number. --grid
    gpus=... and --grid image=... also set those keys of the request. Another request or another
    grid is refused under an --id that is in use.
    """
    from spotwake.client.reading.request_file import sweep
    from spotwake.model.fields.run_ids import check_run_id
    from spotwake_ops.commands import request_input
    from spotwake_ops.output import comparison, live, progress, views

    # Connect only when needed, so that a mistake in the file is found with no platform.
    connect = cache(lambda: open_client(stack, connection))
    changes, default = changes or [], Path("run.yaml")
    if start_from is not None:
        # An empty variable in a script must not turn this into a run from step 0.
        origin = check_run_id(start_from.partition("@")[0])
        changes = [*changes, f"start_from={start_from}"]
    if start_from and not file and not default.exists():
        request = request_input.reuse(connect().status(origin), changes)
    else:
        request = request_input.read(file or default, changes)
    requests = sweep(request, grid) if grid else [request]
    client = connect()
    if dry_run:
        request_input.show_plan(client.plan(requests), as_json)
        return
    with progress.shown("Uploading") as shown:
        runs = client.submit_sweep(requests, run_id, progress=shown)
    ids, whole = [run.id for run in runs], runs[0].sweep
    if as_json:
        print_json({"ids": ids, "sweep": whole} if grid else {"id": ids[0]})
    else:
        print("\n".join(ids), flush=True)
    if whole:
        say(f"These runs are the sweep {whole}, which `wait`, `list` and `cancel` take as one.")
    if follow and len(ids) == 1:
        run = live.follow(client, ids[0], None)
        # The end of the log has the error, and it was erased along with the live view.
        if run.state == "failed" and (tail := (run.reason or "").partition("\n")[2]):
            say(views.printable(textwrap.indent("\n".join(tail.splitlines()[-10:]), "    ")))
        live.exit_unless_succeeded([run])
    elif follow:
        runs = live.follow_all(client, [whole] if whole else ids, None)
        say(f"{comparison.table(runs)}\n{comparison.counts(runs)}")
        live.exit_unless_succeeded(runs)
