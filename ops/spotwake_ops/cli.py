"""This module assembles the `spotwake` command, and turns its errors into exit codes.

The Azure SDKs are imported inside the commands, so that `--help` is quick.
"""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from spotwake.errors import SpotwakeError, UnreachableError
from spotwake_ops.commands import (
    cleaning,
    comparing,
    dashboard,
    overview,
    platform,
    results,
    runs,
    submitting,
    trying,
)
from spotwake_ops.output.console import FAILED, UNREACHABLE, say

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(trying.app)
app.add_typer(submitting.app)
app.add_typer(runs.app)
app.add_typer(results.app)
app.add_typer(comparing.app)
app.add_typer(dashboard.app)
app.add_typer(cleaning.app)
app.add_typer(overview.app)
app.add_typer(platform.app)


class _WarningHandler(logging.Handler):
    """This handler prints the client's warnings, with users' control characters escaped.

    A StreamHandler would keep the first `sys.stderr`, and so would write over a live view.
    """

    def emit(self, record: logging.LogRecord) -> None:
        from spotwake_ops.output.views import printable

        say(printable(record.getMessage()))


def main() -> None:
    gc.set_threshold(50_000)  # importing the SDKs makes many objects, and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a run's name can lie outside the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    # The SDKs log each failure that they also raise, and those are explained below.
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    logging.getLogger("spotwake").handlers = [_WarningHandler()]
    try:
        app()
    except SpotwakeError as error:
        from spotwake_ops.output.views import printable

        say(f"Error: {printable(str(error))}")
        sys.exit(UNREACHABLE if isinstance(error, UnreachableError) else FAILED)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"spotwake {metadata.version('spotwake')}")
        raise typer.Exit


@app.callback()
def _spotwake(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Train on Azure Spot GPUs, and resume after every eviction."""
