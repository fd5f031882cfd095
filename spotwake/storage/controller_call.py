"""A client wakes an idle controller by writing one blob, which is cheaper to poll than a list."""

from contextlib import suppress

from azure.core.exceptions import AzureError

from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


def call(blobs: Blobs) -> None:
    """Tell the controller of held runs. If that fails, it still finds them within a minute."""
    with suppress(AzureError):
        blobs.write(paths.CONTROLLER_CALL, b"")


def last_call(blobs: Blobs) -> str | None:
    """Return a value that changes with each call."""
    with suppress(MissingBlobError):
        return blobs.describe(paths.CONTROLLER_CALL).etag
    return None
