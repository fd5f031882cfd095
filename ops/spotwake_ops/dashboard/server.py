"""This module serves the dashboard from this process, on loopback."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from spotwake.client import Client
from spotwake_ops import loopback
from spotwake_ops.dashboard.application import application


@contextmanager
def serving(client: Client, port: int) -> Iterator[str]:
    """Serve the dashboard while the block lasts, and yield its address. Port 0 is any free port."""
    token = secrets.token_hex(16)
    with loopback.serving("dashboard", lambda: application(client, token), port) as address:
        yield f"{address}{token}/"
