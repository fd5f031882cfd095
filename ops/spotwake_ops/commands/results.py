"""`spotwake logs`, `files` and `fetch` get what runs have written."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import (
    AsJson,
    ConnectionFile,
    RunId,
    RunIds,
    Stack,
    one_or_all,
    open_client,
)
from spotwake_ops.output.console import FAILED, print_json, say

app = typer.Typer()

_NUMBER = "--checkpoint-number"


@app.command()
def logs(
    ids: RunIds,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
    tail: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Begin with the last N lines.")
    ] = None,
    attempt: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Print only this attempt's output.")
    ] = None,
    node: Annotated[
        int | None,
        typer.Option(min=0, metavar="K", help="Print only this node's output, unchanged."),
    ] = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
) -> None:
    """Print the output of all of a run's attempts. Several runs come one after another.

    With several nodes, each line begins with [node K], and one beyond 1 MiB is broken. --tail
    counts for each node, and each redraw of a progress bar counts as a line.
    """
    client = open_client(stack, connection)

    def print_one(run_id: str) -> None:
        empty = True
        for chunk in client.logs(run_id, follow, node=node, attempt=attempt, tail=tail):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            empty = False
        if empty and tail != 0:
            say(f"Nothing is logged yet. See `spotwake status {run_id}`.")

    def print_all(ids: list[str]) -> None:
        for place, run in enumerate(client.status_all(ids)):
            print("\n" * bool(place) + f"==> {run.id} <==", flush=True)
            if len(run.attempts) >= (attempt or 0):
                print_one(run.id)

    one_or_all(ids, print_one, print_all)


@app.command()
def files(
    run_id: RunId,
    checkpoint: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="List all files of this checkpoint.")
    ] = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """List a run's outputs, and its checkpoints with the numbers that name them.

    Checkpoints are numbered from 1 as they were stored, and one that --from copied has 0. Some stay
    beyond keep_checkpoints, up to ten for each of these reasons: passed-over (two attempts failed
    soon after restoring it), ignored (a restart did not load it) and emptied (the command went on
    to empty one of its files).

    With --json, outputs maps each file's name to its bytes. checkpoints lists them oldest first,
    each with number, attempt, step, taken, kept_because and files. A map that is damaged is null.
    """
    from spotwake.validation import some_of
    from spotwake_ops.output import file_lists

    client = open_client(stack, connection)
    stored = client.files(run_id)
    if checkpoint is not None:
        chosen = [each for each in stored.checkpoints if each.number == checkpoint]
        if not chosen:
            numbers = some_of([str(each.number) for each in stored.checkpoints[::-1]]) or "none"
            raise SpotwakeError(
                f"The run {run_id} has no checkpoint {checkpoint}. It has {numbers}."
            )
        stored = replace(stored, checkpoints=chosen)
    if as_json:
        print_json(file_lists.as_json(stored))
    elif checkpoint is None:
        print(file_lists.as_text(stored))
    else:
        print(file_lists.table("FILE", stored.checkpoints[0].files))


class _FetchCommand(TyperCommand):
    """This command lets the flag `--checkpoint` take a number, which Typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for at, word in enumerate(args):
            if word.startswith("--checkpoint="):
                args[at] = word.replace("--checkpoint", _NUMBER, 1)
            elif word == "--checkpoint" and re.fullmatch(r"-?\d+", "".join(args[at + 1 : at + 2])):
                numbered = [*args[:at], _NUMBER, *args[at + 1 :]]
                given, _, _ = self.make_parser(ctx).parse_args(list(numbered))
                # In `fetch RUN --checkpoint 3`, the number is the only folder that is named.
                if isinstance(given.get("ids"), tuple) and given["ids"]:
                    args[at] = _NUMBER
        return super().parse_args(ctx, args)


@app.command(cls=_FetchCommand)
def fetch(
    ids: RunIds,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    attempt: Annotated[
        int | None,
        typer.Option(
            min=1, help="Fetch only this attempt's outputs. Default: all, and later files win."
        ),
    ] = None,
    checkpoint: Annotated[
        bool,
        typer.Option(
            "--checkpoint",
            help="The newest checkpoint, and not the outputs. `--checkpoint N` takes an older one, "
            "by its number in `spotwake files`.",
        ),
    ] = False,
    number: Annotated[int | None, typer.Option(_NUMBER, min=0, hidden=True)] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="A file, a folder, or a pattern such as '*.json'."),
    ] = None,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's outputs into a folder. With several runs, each gets a subfolder.

    This works on a run in any state, and puts all the files into the folder or none. --only takes
    patterns as in .gitignore, and can be repeated. If a running run deletes a checkpoint in
    mid-download, this begins again with the newest, up to three times in all. Among several runs,
    one that has no files is left out, and the exit code is then 1.

    If a path in `outputs` and a file in SPOTWAKE_OUTPUT_DIR have the same name, the second goes
    under a folder called SPOTWAKE_OUTPUT_DIR. Of several nodes' files that have one name and
    differ, the lowest node's keeps the name, and the others go under node-K/.
    """
    from spotwake_ops.output import progress
    from spotwake_ops.output.views import printable

    client, failed = open_client(stack, connection), []

    def fetch_one(run_id: str, into: Path = folder) -> list[Path]:
        with progress.shown("Fetching") as shown:
            files = client.fetch(
                run_id,
                into,
                attempt=attempt,
                checkpoint=checkpoint if number is None else number,
                only=only or (),
                progress=shown,
            )
        say(f"Fetched {len(files)} file{'' if len(files) == 1 else 's'} into {into}")
        return files

    def fetch_all(ids: list[str]) -> list[Path]:
        files = []
        for run in client.status_all(ids):
            try:
                files += fetch_one(run.id, folder / run.id)
            except SpotwakeError as error:  # one run that has nothing must not hold up the rest
                failed.append(run.id)
                say(printable(f"Left out {run.id}: {error}"))
        return files

    files = one_or_all(ids, fetch_one, fetch_all)
    if as_json:
        print_json({"files": list(map(str, files))})
    if failed:
        raise typer.Exit(FAILED)
