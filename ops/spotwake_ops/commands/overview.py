"""This command shows the whole platform on one screen."""

import time
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import AsJson, ConnectionFile, Stack, open_client
from spotwake_ops.output.console import print_json, say

if TYPE_CHECKING:
    from spotwake.client import Client

app = typer.Typer()

_PAUSE_SECONDS = 5


@app.command()
def overview(
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep it up to date until Ctrl-C.")
    ] = False,
    stack: Stack = None,
    connection: ConnectionFile = None,
    as_json: AsJson = False,
) -> None:
    """Show each pool's nodes and their runs, what waits and why, and the month's spend.

    This needs no access to the cluster. Nodes without a run are up to a minute old, and the month's
    spend, in UTC, up to five minutes. With --watch --json, each overview is one line.
    """
    from spotwake_ops.output import overview_view

    client = open_client(stack, connection)
    if watch:
        _watch(client, as_json)
    if as_json:
        print_json(client.overview().model_dump(mode="json"))
    else:
        print(overview_view.as_text(client.overview()))


def _watch(client: "Client", as_json: bool) -> NoReturn:
    """Print an overview every few seconds. Retry failed reads, except for the first one."""
    from rich.console import Console

    from spotwake_ops.output import overview_view
    from spotwake_ops.output.views import printable

    seen = client.overview()
    while True:
        if as_json:
            print(seen.model_dump_json(), flush=True)
        else:
            Console().clear()
            print(overview_view.as_text(seen), end="\n\n", flush=True)
        while True:
            time.sleep(_PAUSE_SECONDS)
            try:
                seen = client.overview()
                break
            except SpotwakeError as error:
                say(printable(f"{error} Trying again."))
