"""Runs in Blob Storage: the records, and the indexes that find them."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

from azure.core import MatchConditions
from azure.core.credentials import TokenCredential
from azure.core.exceptions import (
    AzureError,
    ResourceExistsError,
    ResourceModifiedError,
    ResourceNotFoundError,
)
from azure.storage.blob import ContainerClient, ExponentialRetry, StorageErrorCode
from pydantic import BaseModel

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.connection import Connection
from spotwake.model.request import check_run_id
from spotwake.model.run import Run, State

BLOCK_BYTES = 8 * 1024 * 1024
CONNECTIONS = 6
_WRITE_TRIES = 20


class UnknownRunError(SpotwakeError):
    pass


class Summary(BaseModel, frozen=True):
    """What a list shows of a run. It is the record's metadata, so a list reads no records."""

    id: str
    name: str | None
    owner: str | None
    queue: str | None
    state: State
    submitted: datetime
    changed: datetime
    attempts: int


def open_container(connection: Connection, credential: TokenCredential) -> ContainerClient:
    return ContainerClient.from_container_url(
        connection.container_url,
        credential,
        connection_timeout=10,
        read_timeout=20,
        # The default waits 15 s before its first retry: half of an eviction notice.
        retry_policy=ExponentialRetry(
            initial_backoff=0, increment_base=2, retry_total=3, random_jitter_range=1
        ),
        max_single_put_size=BLOCK_BYTES,
        max_single_get_size=BLOCK_BYTES,
        connection_data_block_size=1024 * 1024,
    )


def is_missing_blob(error: ResourceNotFoundError) -> bool:
    """False when it is the container or the account that is missing."""
    return getattr(error, "error_code", None) == StorageErrorCode.BLOB_NOT_FOUND


class Store:
    """A run is accepted, then its message is sent, and only then does it get a record.

    So no record waits for a message that was never sent.
    """

    def __init__(self, container: ContainerClient) -> None:
        self.container = container

    def accept(self, run: Run) -> Run:
        """Reserve the run's id. If it is taken, return the run as it was first accepted."""
        try:
            self.container.upload_blob(_name("requests", run.id), run.model_dump_json().encode())
        except ResourceExistsError:
            return self._read("requests", run.id)[0]
        return run

    def open(self, accepted: Run) -> Run:
        """Give a run its record, unless it has one."""
        # Names sort ascending, so the newest run gets the smallest number.
        rank = 10**17 - int(accepted.submitted.timestamp() * 1e6)
        self.container.upload_blob(f"newest/{rank:018}/{accepted.id}", b"", overwrite=True)
        try:
            self._write(accepted, None)
        except ResourceExistsError:
            return self.read(accepted.id)
        self._mark(accepted, overwrite=False)
        return accepted

    def read_or_open(self, run_id: str) -> Run:
        """For whoever holds the run's message, which proves that it was sent."""
        try:
            return self.read(run_id)
        except UnknownRunError:
            return self.open(self._read("requests", run_id)[0])

    def read(self, run_id: str) -> Run:
        return self._read("records", run_id)[0]

    def update(self, run_id: str, change: Callable[[Run], None]) -> Run:
        """Apply `change` to the current record, and write it only if nobody else wrote first.

        `change` can run more than once, even on its own result when a reply was lost.
        """
        for _ in range(_WRITE_TRIES):
            run, etag = self._read("records", run_id)
            before, place = run.model_dump_json(), (run.state, len(run.attempts))
            change(run)
            with suppress(ResourceModifiedError):
                if run.model_dump_json() != before:
                    self._write(run, etag)
                if run.finished or place != (run.state, len(run.attempts)):
                    self._mark(run, overwrite=True)
                return run
        raise ResourceModifiedError(f"The record of {run_id} changed {_WRITE_TRIES} times in a row")

    def fail_unread(self, run_id: str, reason: str) -> None:
        """For a run that this release cannot parse. Every format has these two fields."""
        for folder in ("records", "requests"):
            with suppress(ResourceNotFoundError, ValueError):
                download = self.container.download_blob(_name(folder, run_id))
                document = json.loads(download.readall())
                if isinstance(document, dict) and document.get("state") == "queued":
                    failed = json.dumps({**document, "state": "failed", "reason": reason})
                    etag = download.properties.etag if folder == "records" else None
                    self._put(run_id, failed, etag, {})
                return

    def newest(self, count: int) -> list[Summary]:
        """Takes the same few requests however many runs there are."""
        index = self.container.list_blob_names(name_starts_with="newest/", results_per_page=count)

        def summary(entry: str) -> Summary | None:
            with suppress(UnknownRunError):
                return _summary(self.read(entry.split("/")[-1]))
            return None

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(filter(None, pool.map(summary, islice(index, count))))

    def summaries(self) -> list[Summary]:
        """Of all runs, newest first."""
        records = self.container.list_blobs(name_starts_with="records/", include=["metadata"])
        found = [
            Summary.model_validate_json(unquote(record.metadata["summary"]))
            if "summary" in (record.metadata or {})
            # Copying a blob with another tool can drop its metadata.
            else _summary(self.read(record.name.removeprefix("records/").removesuffix(".json")))
            for record in records
        ]
        return sorted(found, key=lambda summary: summary.submitted, reverse=True)

    def unfinished(self, queue: str) -> dict[str, str | None]:
        """The queue's runs, oldest first, each with the pod that has it. For display only."""
        marks = self.container.list_blobs(f"unfinished/{queue}/", include=["metadata"])
        return {mark.name.split("/")[-1]: (mark.metadata or {}).get("pod") for mark in marks}

    def names(self, prefix: str) -> Iterator[str]:
        return iter(self.container.list_blob_names(name_starts_with=prefix))

    def _read(self, folder: str, run_id: str) -> tuple[Run, str]:
        try:
            download = self.container.download_blob(_name(folder, run_id))
        except ResourceNotFoundError as error:
            if not is_missing_blob(error):
                raise
            raise UnknownRunError(
                f"There is no run {run_id}. Check the id with `spotwake list`, and that this is "
                "the stack it was sent to."
            ) from None
        run = versions.parse(Run, download.readall(), f"The record of {run_id}")
        return run, download.properties.etag

    def _write(self, run: Run, etag: str | None) -> None:
        summary = quote(_summary(run).model_dump_json(), safe='":,{}')
        self._put(run.id, run.model_dump_json(), etag, {"summary": summary})

    def _put(self, run_id: str, record: str, etag: str | None, metadata: dict[str, str]) -> None:
        """Without an ETag it creates the record, and fails if there is one."""
        unchanged: dict[str, Any] = {"etag": etag, "match_condition": MatchConditions.IfNotModified}
        self.container.upload_blob(
            _name("records", run_id),
            record.encode(),
            metadata=metadata,
            overwrite=etag is not None,
            **(unchanged if etag else {}),
        )

    def _mark(self, run: Run, *, overwrite: bool) -> None:
        if not run.request:
            return
        name = f"unfinished/{run.request.queue}/{run.submitted:%Y%m%d%H%M%S%f}/{run.id}"
        pod = {"pod": run.attempts[-1].pod} if run.state == "running" else {}
        # The record is written by now, and nothing but a display depends on this.
        with suppress(AzureError):
            if run.finished:
                self.container.delete_blob(name)
            else:
                self.container.upload_blob(name, b"", metadata=pod, overwrite=overwrite)


def _name(folder: str, run_id: str) -> str:
    return f"{folder}/{check_run_id(run_id)}.json"


def _summary(run: Run) -> Summary:
    return Summary(
        id=run.id,
        name=run.request.name if run.request else None,
        owner=run.owner,
        queue=run.request.queue if run.request else None,
        state=run.state,
        submitted=run.submitted,
        changed=run.changed,
        attempts=len(run.attempts),
    )
