"""This module reads a sweep's runs. It caches a large sweep, so sorting does not read it again."""

import time

from spotwake.client import Client
from spotwake.model.run import Run

_QUICK_SECONDS = 1
_REST_PER_SECOND_OF_READING = 10


class SweepReader:
    """A SweepReader caches the last slow sweep, for ten times as long as it took to read."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._kept: tuple[str, float, list[Run]] = ("", 0, [])

    def runs_of(self, sweep: str) -> list[Run]:
        kept_sweep, until, runs = self._kept
        if kept_sweep == sweep and time.monotonic() < until:
            return runs
        began = time.monotonic()
        runs = self._client.status_all([sweep])
        if (seconds := time.monotonic() - began) > _QUICK_SECONDS:
            self._kept = (sweep, time.monotonic() + _REST_PER_SECOND_OF_READING * seconds, runs)
        return runs
