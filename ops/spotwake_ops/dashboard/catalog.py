"""This module caches the list of all runs, which takes too long to read anew for each page."""

import threading
import time
from dataclasses import dataclass

from spotwake.client import Client
from spotwake.errors import SpotwakeError
from spotwake.model.summary import Summary

NEWEST = 25
_PATIENCE_SECONDS = 0.2
_LEAST_REST_SECONDS = 5
_REST_PER_SECOND_OF_READING = 10


@dataclass(frozen=True)
class Listing:
    """A listing has the runs that are known so far."""

    runs: list[Summary]
    is_complete: bool
    """Until all runs have been listed once, a listing has only the newest."""
    problem: str | None
    """This says why the last try to list all runs failed."""


class Catalog:
    """A Catalog reads the newest runs on each call, and all runs now and then, in a thread."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._all: list[Summary] | None = None
        self._problem: str | None = None
        self._due = 0.0
        self._is_reading = threading.Lock()

    def listing(self) -> Listing:
        newest = self._client.list(limit=NEWEST)
        if time.monotonic() >= self._due and self._is_reading.acquire(blocking=False):
            reader = threading.Thread(target=self._read_all, name="catalog", daemon=True)
            reader.start()
            reader.join(_PATIENCE_SECONDS)
        known = self._all
        runs = {run.id: run for run in [*(known or []), *newest]}
        return Listing(list(runs.values()), known is not None, self._problem)

    def _read_all(self) -> None:
        began = time.monotonic()
        try:
            self._all, self._problem = self._client.list(limit=None), None
        except SpotwakeError as error:
            self._problem = str(error)
        finally:
            rest = _REST_PER_SECOND_OF_READING * (time.monotonic() - began)
            self._due = time.monotonic() + max(_LEAST_REST_SECONDS, rest)
            self._is_reading.release()
