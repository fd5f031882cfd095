"""This module downloads an input from Blob Storage, in ranges that can be fetched at once."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from azure.core.exceptions import AzureError

from spotwake.azure.credentials import sign_in
from spotwake.azure.errors import is_outage
from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.labels import DATA_READER
from spotwake.storage.blobs import PIECE_BYTES, Blob, open_container
from spotwake.storage.limits import Limits
from spotwake_trainer.worker.inputs.places import Download, places_of

_LACKS_A_ROLE = "AuthorizationPermissionMismatch"


def downloads(account: str, source: str, folder: Path, limits: Limits) -> Iterator[Download]:
    """Yield a download for each range of the source's blobs. `account` is the account's URL."""
    address, _, signature = source.partition("?")
    name, _, prefix = unquote(address.removeprefix(f"{account}/")).partition("/")
    blobs = open_container(f"{account}/{name}", signature or sign_in(), limits)
    try:
        found = blobs.listing(prefix)
    except AzureError as refusal:
        try:
            # A signature for one blob, or a public blob, allows no listing.
            if not prefix or prefix.endswith("/"):
                raise
            if not signature:
                blobs = open_container(f"{account}/{name}", None, limits)
            found = [blobs.describe(prefix)]
        except AzureError:
            if signature or getattr(refusal, "error_code", "") != _LACKS_A_ROLE:
                raise
            raise SpotwakeError(
                f"the workers' identity (client id {os.environ.get('AZURE_CLIENT_ID')}) lacks the "
                f"role {DATA_READER} on the container {name}. Have the container listed under "
                "`datasets` in the stack"
            ) from None
    # Retries start only after the listing, so that a mistyped address fails at once.
    blobs = blobs.with_retry(Retry(when=is_outage))

    def download(blob: Blob, offset: int, target: Path) -> None:
        def write(chunks: Iterable[bytes]) -> None:
            with target.open("r+b") as file:
                file.seek(offset)
                file.writelines(chunks)

        if (end := min(offset + PIECE_BYTES, blob.size)) > offset:
            blobs.read_piece(blob.name, write, (offset, end), blob.etag)

    files = [blob for blob in found if blob.metadata.get("hdi_isfolder") != "true"]
    places = places_of({blob.name: blob.size for blob in files}, prefix, folder)
    for blob in files:
        if target := places.get(blob.name):
            target.touch()
            for offset in range(0, max(blob.size, 1), PIECE_BYTES):
                yield partial(download, blob, offset, target)
