"""`spotwake dashboard` shows the platform and its runs in a browser."""

import signal
import sys
import threading
from importlib.util import find_spec
from typing import Annotated

import typer

from spotwake.errors import SpotwakeError
from spotwake_ops.commands.options import ConnectionFile, Stack, open_client
from spotwake_ops.output.console import say

app = typer.Typer()


@app.command()
def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, show_default=False, help="Default: any free port.")
    ] = 0,
    stack: Stack = None,
    connection: ConnectionFile = None,
) -> None:
    """Serve the overview, the runs and the sweeps as web pages on this machine, until Ctrl-C.

    This needs the `dashboard` extra. It reads with your own sign-in, and writes nothing. It listens
    on 127.0.0.1 under an address with a random token, refuses any other Host or Origin, and loads
    nothing from another host. On a remote machine, forward its port with ssh -L.

    The pages renew themselves every few seconds. A run's page has each node's last 1,000 lines of
    log, the first 200 files, and 12 metrics at a time. Each renewal downloads the metrics whole, so
    `spotwake tensorboard` is cheaper for very long runs. With 10,000 runs, an older run's row can
    be a minute or two behind.
    """
    if not (find_spec("flask") and find_spec("plotly")):
        raise SpotwakeError(
            "The dashboard needs Flask and Plotly. Install spotwake's `dashboard` extra."
        )
    from spotwake_ops.dashboard import server

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    client = open_client(stack, connection)
    client.leave_abandoned_runs()  # the dashboard only reads
    client.list(limit=1)  # a sign-in that fails is mended in the terminal, so it is reported here
    with server.serving(client, port) as address:
        say("The dashboard serves this machine only, at a secret address. Ctrl-C ends it.")
        print(address, flush=True)
        threading.Event().wait()
