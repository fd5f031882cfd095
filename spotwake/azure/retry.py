"""Riding out an outage, or a role that has not taken effect yet."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from azure.core.exceptions import AzureError

from spotwake.azure.timeouts import GaveUpError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

# Azure can take ten minutes to apply a new role.
_PATIENCE_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 15


def persist(action: str, call: Callable[[], Result]) -> Result:
    """Repeat `call` while Azure fails it, for ten minutes at most."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    pause = 1
    while True:
        try:
            return call()
        except AzureError as error:
            # A call that hangs still holds its connection, so it cannot be repeated.
            if isinstance(error, GaveUpError) or time.monotonic() + pause > deadline:
                raise
            log.warning("Cannot %s, and will try again: %s", action, error)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
