"""This module reads a stack's current queues, prices and limits, given only its addresses."""

import logging
import time

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError

from spotwake.azure.errors import explain, is_closed_network, is_outage
from spotwake.azure.resource_manager import ResourceManager
from spotwake.errors import SpotwakeError
from spotwake.model.connection import Connection, SettingsAddress
from spotwake.model.formats import published
from spotwake.storage.blobs import Blobs

log = logging.getLogger(__name__)

_FRESH_SECONDS = 60
_ANEW = "If the stack was deployed anew, get a new connection file."
_STORAGE_API = "2024-01-01"


def address_in(file: Connection) -> SettingsAddress:
    """Return the settings container's address. For an older file, derive it from the runs' URL."""
    beside = f"{file.container_url.rpartition('/')[0]}/{published.CONTAINER}"
    return file.settings or SettingsAddress(url=beside)


class StackSettings:
    """`StackSettings` reads what the stack has published, from the container that `blobs` opens."""

    def __init__(self, file: Connection, credential: TokenCredential, blobs: Blobs) -> None:
        self._file, self._credential, self._blobs = file, credential, blobs
        self._known, self._fresh_until = file, 0.0

    def recent(self) -> Connection:
        """Return the settings, cached for a minute, or the last known ones if reading fails.

        Stored runs stay readable in this way after their stack has gone.
        """
        if time.monotonic() >= self._fresh_until:
            try:
                self._refresh()
            except AzureError as error:
                log.debug("Cannot read the stack's settings: %s", error)
        return self._known

    def now(self) -> Connection:
        """Read the settings anew and return them, for a call that must not act on stale ones."""
        try:
            self._refresh()
        except AzureError as error:
            # An earlier release's file has the settings itself, and its stack may publish none.
            if is_outage(error) or not self._file.queues:
                raise SpotwakeError(
                    f"Cannot read the stack's settings: {explain(error)}"
                    + ("" if is_outage(error) else f" {_ANEW}")
                ) from error
            log.warning(
                "Cannot read the stack's settings, so those in the connection file count. %s", _ANEW
            )
        if not self._known.queues:
            raise SpotwakeError("The stack has published no settings. Run `pulumi up --refresh`.")
        return self._known

    def _refresh(self) -> None:
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        try:
            metadata = self._blobs.container_metadata()
        except AzureError as error:
            if not (is_closed_network(error) and (container := address_in(self._file).id)):
                raise
            manager = ResourceManager(self._file.cluster.resource_manager, self._credential)
            metadata = manager.call("GET", container, _STORAGE_API)["properties"].get(
                "metadata", {}
            )
        self._known = published.decode(metadata) or self._known
