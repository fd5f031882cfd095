"""This module follows runs in a live view on a terminal, or with a line per change in a pipe."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from spotwake.client import Client
from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake_ops.output import comparison, views
from spotwake_ops.output.console import FAILED, INTERRUPTED, TIMED_OUT, say

_REPEAT_SECONDS = 30
_LOG_LINES = 5
# Most of the lines that are read may be redraws of one progress bar.
_LOG_LINES_READ = 200
_SHOWN_FIRST = ("running", "failed", "queued", "succeeded", "cancelled")


def follow(client: Client, run_id: str, timeout: float | None) -> Run:
    shown, shown_at, warned = None, 0.0, set()
    with _view(f"The run goes on; `spotwake cancel {run_id}` would stop it.") as current:
        console = current.console
        for run in client.watch(run_id, timeout):
            phase = client.phase(run)
            line = views.one_line(run, phase)
            news = (phase.text, len(run.attempts))
            overdue = not console.is_terminal and time.monotonic() - shown_at > _REPEAT_SECONDS
            if news != shown or overdue:
                console.print(Text(line))
                shown, shown_at = news, time.monotonic()
            for warning in run.warnings:
                if warning not in warned:
                    warned.add(warning)
                    console.print(Text(views.printable(f"warning: {warning}")))
            if console.is_terminal:
                current.update(_cropped([line, *_end_of_the_log(client, run)], console))
    return run


def follow_all(client: Client, ids: Sequence[str], timeout: float | None) -> list[Run]:
    shown, reported = None, set()
    with _view(f"The runs go on; `spotwake cancel {' '.join(ids)}` would stop them.") as current:
        console = current.console
        for runs in client.watch_all(ids, timeout):
            for run in runs:
                if run.state == "failed" and run.id not in reported:
                    reported.add(run.id)
                    why = (run.reason or "").partition("\n")[0]
                    console.print(Text(views.printable(f"{run.id} failed: {why}")))
            counts = comparison.counts(runs)
            if console.is_terminal:
                rows = comparison.table(_runs_that_fit(runs, console.height - 3), among=runs)
                current.update(_cropped([*rows.splitlines(), counts], console))
            elif counts != shown:
                console.print(Text(shown := counts))
    return runs


def exit_unless_succeeded(runs: Sequence[Run]) -> None:
    if going := [run.id for run in runs if not run.finished]:
        which = f"the run {going[0]} goes" if len(going) == 1 else f"{len(going):,} runs go"
        say(f"Time is up; {which} on.")
        raise typer.Exit(TIMED_OUT)
    if any(run.state != "succeeded" for run in runs):
        raise typer.Exit(FAILED)


@contextmanager
def _view(on_ctrl_c: str) -> Iterator[Live]:
    console = Console(stderr=True, force_terminal=sys.stderr.isatty(), soft_wrap=True)
    try:
        with Live(console=console, transient=True, redirect_stdout=False) as current:
            yield current
    except KeyboardInterrupt:
        say(f"Stopped following. {on_ctrl_c}")
        raise typer.Exit(INTERRUPTED) from None


def _runs_that_fit(runs: Sequence[Run], room: int) -> list[Run]:
    chosen = {run.id for run in sorted(runs, key=lambda run: _SHOWN_FIRST.index(run.state))[:room]}
    return [run for run in runs if run.id in chosen]


def _cropped(lines: Sequence[str], console: Console) -> Text:
    """Crop lines to the terminal's width, since the next update would not erase one that wraps."""
    texts = [Text(line.expandtabs()) for line in lines]
    for text in texts:
        text.truncate(console.width - 1, overflow="ellipsis")
    return Text("\n").join(texts)


def _end_of_the_log(client: Client, run: Run) -> list[str]:
    if run.state != "running":
        return []
    log = b""
    with suppress(SpotwakeError):  # the view can do without the log
        log = b"".join(client.logs(run.id, node=0, attempt=len(run.attempts), tail=_LOG_LINES_READ))
    # Drop the colours, and keep only the last redraw of each line, as a terminal would.
    drawn = (line.rstrip("\r") for line in log.decode(errors="replace").split("\n"))
    lines = [Text.from_ansi(line.rpartition("\r")[2]).plain for line in drawn]
    return [f"  {views.printable(line)}" for line in lines if line.strip()][-_LOG_LINES:]
