"""`spotwake delete` removes finished runs."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import AsJson, ConnectionFile, RunIds, Stack, open_client
from spotwake_ops.output.console import FAILED, print_json, say

app = typer.Typer()

_REASONS_SHOWN = 10


@app.command()
def delete(
    ids: RunIds,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Delete finished runs for good, with their checkpoints, outputs, logs and metrics.

    Code, inputs, packages and copied checkpoints go too, unless another run has them, and the id is
    free again. A run is kept while it is unfinished, or while another that has not succeeded reads
    it through run:// or waits for it. The others are deleted all the same, and the exit code is
    then 1. If one id is unknown, nothing is deleted. A damaged run is deleted if you name it, and
    so is one whose `submit` broke off over an hour ago. Repeat an interrupted delete to remove the
    remaining files.

    Each deletion reads every stored request, so name many runs in one command. While a damaged
    run's needs are unknown, all shared uploads are kept, with a warning that names the run.
    """
    from rich.filesize import decimal

    from spotwake_ops.output.views import printable

    client = open_client(stack, connection)
    done = client.delete(ids, dry_run=not yes)
    if done.runs and not yes:
        _ask(done.runs)
        # Delete only the runs that were shown, and no others of the sweep that have finished since.
        asked, done = done, client.delete(done.runs)
        done = replace(done, kept=asked.kept | done.kept)
    if as_json:
        print_json(asdict(done))
    if done.runs:
        say(f"Deleted {_counted(done.runs)}, which freed {decimal(done.freed)}.")
    for run_id, why in list(done.kept.items())[:_REASONS_SHOWN]:
        say(printable(f"Kept {run_id}, since {why}."))
    if len(done.kept) > _REASONS_SHOWN:
        say(f"Kept {len(done.kept) - _REASONS_SHOWN:,} more; --json lists them all.")
    for warning in done.warnings:
        say(printable(f"Warning: {warning}"))
    if done.kept:
        raise typer.Exit(FAILED)


def _ask(ids: list[str]) -> None:
    try:
        agrees = typer.confirm(
            f"Delete {_counted(ids)}, with all checkpoints, outputs and logs?", err=True
        )
    except typer.Abort:  # Ctrl-C, or no input
        say("")
        agrees = False
    if not agrees:
        raise SpotwakeError("Nothing was deleted. Answer y, or give --yes.")


def _counted(ids: list[str]) -> str:
    from spotwake.validation import some_of
    from spotwake_ops.output.views import printable

    return printable(
        f"the run {ids[0]}" if len(ids) == 1 else f"{len(ids):,} runs ({some_of(ids)})"
    )
