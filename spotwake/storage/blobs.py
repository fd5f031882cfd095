"""`Blobs` is one Blob container. Pieces of files go through `engine`, and all else through the SDK.

No module outside `storage` talks to the Blob client, or knows the service's API.
"""

import copy
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import islice
from typing import Any, Self, TypeVar

from azure.core import MatchConditions
from azure.core.credentials import TokenCredential
from azure.core.exceptions import (
    HttpResponseError,
    ResourceExistsError,
    ResourceModifiedError,
    ResourceNotFoundError,
)
from azure.storage.blob import BlobProperties, StorageErrorCode

from spotwake.azure.retry import NO_RETRY, Retry
from spotwake.errors import SpotwakeError
from spotwake.model.run import now
from spotwake.storage.container import Container, connect
from spotwake.storage.limits import Limits

Result = TypeVar("Result")
Metadata = Mapping[str, str]

BLOCK_BYTES = 8 * 1024 * 1024
"""One request reads at most this much of a log, and a user's upload has pieces of this size."""
PIECE_BYTES = 16 * 1024 * 1024
"""A worker's pieces have this size. Each is a paid request, and takes a connection a second."""

# The Date header has whole seconds, and is a little old when it arrives.
_CLOCK_TOLERANCE = timedelta(seconds=5)
# One connection that hangs must not hold a heartbeat up until its worker is taken for dead.
_SHORT_TIMEOUTS: dict[str, Any] = {"connection_timeout": 8, "read_timeout": 8}
_COPY_POLL_SECONDS = 0.25
_COPY_SECONDS = 300


class MissingBlobError(Exception):
    """The container is there, and the blob is not."""


@dataclass(frozen=True)
class Blob:
    """This is what a listing tells of a blob."""

    name: str
    size: int
    etag: str
    modified: datetime
    metadata: Metadata


class ServiceClock:
    """This clock has Azure's time. Workers' clocks follow Azure's, and a laptop's may not."""

    def __init__(self) -> None:
        self.ahead_of_ours = timedelta()

    def now(self) -> datetime:
        return now() + self.ahead_of_ours

    def set_by(self, reply: Any) -> None:
        """Set the clock by the Date header of one of the service's replies."""
        with suppress(KeyError, ValueError):
            ahead = parsedate_to_datetime(reply.http_response.headers["Date"]) - now()
            if abs(ahead - self.ahead_of_ours) > _CLOCK_TOLERANCE:
                self.ahead_of_ours = ahead


def open_container(
    url: str, credential: TokenCredential | str | None, limits: Limits | None = None
) -> "Blobs":
    """Sign in with a credential, with a shared access signature, or not at all.

    A pod gives its `limits`, and its transfers then use all of its share of the node's network.
    """
    limits = limits or Limits()
    return Blobs(connect(url, credential, limits), limits)


class Blobs:
    """These are the operations that spotwake uses. Each is safe to repeat after a lost reply."""

    limits = Limits()
    _timeouts: Mapping[str, Any] = {}

    def __init__(self, container: Container, limits: Limits = limits) -> None:
        self._container, self.limits = container, limits
        self._retry = NO_RETRY
        self.clock = ServiceClock()
        """The clock is set by the replies to `read_with_etag` and `exists`."""

    def with_retry(self, retry: Retry) -> Self:
        """Return a view in which each request is retried, and is preceded by the retry's check."""
        view = copy.copy(self)
        view._retry = retry
        return view

    def with_short_timeouts(self) -> Self:
        """Return a view for records and heartbeats, which soon gives up on a hung connection."""
        view = copy.copy(self)
        view._timeouts = _SHORT_TIMEOUTS
        return view

    def write_piece(self, name: str, data: memoryview) -> None:
        """Write a piece of a file. The retry's check can break the request off."""
        put, check, tries = self._container.engine.put, self._retry.check, itertools.count(1)
        self._call_for_a_piece("write", name, lambda: put(name, data, check, next(tries)))

    def read_piece(
        self,
        name: str,
        consume: Callable[[Iterable[bytes]], Result],
        part: tuple[int, int] | None = None,
        etag: str | None = None,
    ) -> Result:
        """Give `consume` a blob's bytes in chunks, and return its result.

        `part` is the start and end of the bytes to read, and with an ETag the read fails if the
        blob has changed. Each retry calls `consume` anew, from the first byte.
        """
        if not self._container.engine.can_address(name):  # only a user's input has such a name
            data = self.read_range(name, part[0], part[1] - part[0], etag) if part else None
            return consume([self.read(name) if data is None else data])
        get, check, tries = self._container.engine.get, self._retry.check, itertools.count(1)

        def request() -> Result:
            with closing(get(name, part, etag, check, next(tries))) as chunks:
                return consume(chunks)

        return self._call_for_a_piece("read", name, request)

    def read(self, name: str) -> bytes:
        return self._call("read", name, lambda: self._container.download_blob(name).readall())

    def read_with_etag(self, name: str) -> tuple[bytes, str]:
        def download() -> tuple[bytes, str]:
            reply = self._container.download_blob(
                name, raw_response_hook=self.clock.set_by, **self._timeouts
            )
            return reply.readall(), reply.properties.etag

        return self._call("read", name, download)

    def read_range(self, name: str, offset: int, length: int, etag: str | None = None) -> bytes:
        """Read part of a blob. With an ETag, fail if the blob has changed."""
        download, condition = self._container.download_blob, _unchanged_since(etag)
        return self._call(
            "read", name, lambda: bytes(download(name, offset, length, **condition).readall())
        )

    def exists(self, name: str) -> bool:
        blob = self._container.get_blob_client(name)
        return self._call("read", name, lambda: blob.exists(raw_response_hook=self.clock.set_by))

    def describe(self, name: str) -> Blob:
        blob = self._container.get_blob_client(name)
        return _described(name, self._call("read", name, blob.get_blob_properties))

    def container_metadata(self) -> Metadata:
        ask = self._container.get_container_properties
        return self._call("read", "the container", lambda: ask(**self._timeouts).metadata or {})

    def names(self, prefix: str, limit: int | None = None) -> list[str]:
        """List the first `limit` names under a prefix, or all of them, in ascending order."""

        def ask() -> list[str]:
            found = self._container.list_blob_names(name_starts_with=prefix, results_per_page=limit)
            return list(islice(found, limit))

        return self._call("list", prefix, ask)

    def listing(self, prefix: str, limit: int | None = None) -> list[Blob]:
        def ask() -> list[Blob]:
            found = self._container.list_blobs(
                prefix or None, include=["metadata"], results_per_page=limit, **self._timeouts
            )
            return [_described(blob.name, blob) for blob in islice(found, limit)]

        return self._call("list", prefix, ask)

    def each(self, prefix: str) -> Iterator[Blob]:
        """List a page at a time, and without retrying."""
        for blob in self._container.list_blobs(prefix, include=["metadata"]):
            yield _described(blob.name, blob)

    def folders(self, prefix: str) -> list[str]:
        """List the folders just below a prefix, and nothing of what is in them."""

        def ask() -> list[str]:
            found = self._container.walk_blobs(prefix or None)
            return [each.name for each in found if each.name.endswith("/")]

        return self._call("list", prefix, ask)

    def write(self, name: str, data: bytes, metadata: Metadata | None = None) -> None:
        self._upload(name, data, metadata, overwrite=True)

    def create(self, name: str, data: bytes, metadata: Metadata | None = None) -> bool:
        """Write a new blob. Return False if there is one of that name."""
        try:
            self._upload(name, data, metadata, overwrite=False)
        except ResourceExistsError:
            return False
        return True

    def replace(self, name: str, data: bytes, etag: str, metadata: Metadata | None = None) -> bool:
        """Overwrite a blob. Return False if it has been written since it had this ETag."""
        try:
            self._upload(name, data, metadata, overwrite=True, **_unchanged_since(etag))
        except ResourceModifiedError:
            return False
        return True

    def touch(self, name: str, metadata: Metadata | None = None, etag: str | None = None) -> None:
        """Replace a blob's metadata and so renew its ETag, unless it has changed since `etag`."""
        blob = self._container.get_blob_client(name)
        options = {**self._timeouts, **_unchanged_since(etag)}
        with suppress(ResourceModifiedError):
            self._call(
                "write", name, lambda: blob.set_blob_metadata(dict(metadata or {}), **options)
            )

    def copy(self, source: str, name: str) -> None:
        """Have the service copy a blob. None of its bytes passes through this machine."""
        target = self._container.get_blob_client(name)
        url = self._container.get_blob_client(source).url
        try:
            reply = self._call("copy", source, lambda: target.start_copy_from_url(url))
            status = reply["copy_status"]
        except HttpResponseError as error:
            if error.status_code == HTTPStatus.NOT_FOUND and not self.exists(source):
                raise MissingBlobError(f"there is no blob {source}") from None
            if _code_of(error) != StorageErrorCode.PENDING_COPY_OPERATION:
                raise
            status = "pending"  # the reply to an earlier try was lost
        end = time.monotonic() + _COPY_SECONDS
        while status == "pending" and time.monotonic() < end:
            time.sleep(_COPY_POLL_SECONDS)
            status = self._call("read", name, target.get_blob_properties).copy.status or ""
        if status != "success":
            self.describe(source)  # raises if it was deleted under the copy
            raise SpotwakeError(f"Blob Storage did not copy {source} ({status}). Try again.")

    def create_for_appending(self, name: str) -> None:
        self._call("write", name, self._container.get_blob_client(name).create_append_blob)

    def append(self, name: str, data: bytes, position: int) -> bool:
        """Add to the end of a blob. Return False if that end is not at `position`."""
        blob = self._container.get_blob_client(name)
        try:
            self._call("write", name, lambda: blob.append_block(data, appendpos_condition=position))
        except HttpResponseError as error:
            if _code_of(error) != StorageErrorCode.APPEND_POSITION_CONDITION_NOT_MET:
                raise
            return False
        return True

    def delete(self, name: str) -> None:
        with suppress(MissingBlobError):
            self._call("delete", name, lambda: self._container.delete_blob(name))

    def delete_if_unchanged(self, blob: Blob) -> bool:
        """Delete a blob. Return False if it has been changed or deleted since it was listed."""
        name, condition = blob.name, _unchanged_since(blob.etag)
        try:
            self._call("delete", name, lambda: self._container.delete_blob(name, **condition))
        except (MissingBlobError, ResourceModifiedError):
            return False
        return True

    def _upload(self, name: str, data: bytes, metadata: Metadata | None, **options: Any) -> None:
        options = {**self._timeouts, **options, "metadata": metadata}
        self._call("write", name, lambda: self._container.upload_blob(name, data, **options))

    def _call_for_a_piece(self, verb: str, name: str, request: Callable[[], Result]) -> Result:
        return self._call(verb, name, request, f"a piece of {name.rpartition('/')[0] or name}")

    def _call(self, verb: str, name: str, request: Callable[[], Result], what: str = "") -> Result:
        self._retry.check()
        try:
            return self._retry(f"{verb} {what or name}", request)
        except ResourceNotFoundError as error:
            # A missing container or account gives the same class of error.
            if _code_of(error) != StorageErrorCode.BLOB_NOT_FOUND:
                raise
            raise MissingBlobError(f"there is no blob {name}") from None


def _code_of(error: HttpResponseError) -> object:
    return getattr(error, "error_code", None)


def _unchanged_since(etag: str | None) -> dict[str, Any]:
    return {"etag": etag, "match_condition": MatchConditions.IfNotModified} if etag else {}


def _described(name: str, blob: BlobProperties) -> Blob:
    return Blob(name, blob.size, blob.etag, blob.last_modified, blob.metadata or {})
