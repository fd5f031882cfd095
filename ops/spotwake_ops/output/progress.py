"""This module shows a transfer's progress as a bar on a terminal, or occasional lines in a pipe."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.filesize import decimal

from spotwake.client.submitting.uploads import Progress
from spotwake_ops.output.console import say
from spotwake_ops.output.views import printable

LINE_SECONDS = 10


@contextmanager
def shown(verb: str) -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _lines(verb)
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(compact=True),
    )
    console, tasks = Console(stderr=True), dict[str, bars.TaskID]()
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as view:

        def update(what: str, done: int, total: int) -> None:
            if what not in tasks:
                tasks[what] = view.add_task(printable(f"{verb} {what}"))
            view.update(tasks[what], completed=done, total=total)

        yield update


def _lines(verb: str) -> Progress:
    said_at = time.monotonic()

    def update(what: str, done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= LINE_SECONDS:
            said_at = time.monotonic()
            say(printable(f"{verb} {what}: {decimal(done)} of {decimal(total)}"))

    return update
