"""An attempt's log in Blob Storage, appended to as it is written."""

from collections.abc import Iterator
from pathlib import Path

from spotwake.storage.runs import Store

# An append blob holds 50,000 blocks of up to 4 MiB, so a long run needs several blobs.
_BLOCKS_PER_BLOB = 40_000
_BLOCK_BYTES = 4 * 1024 * 1024


def _prefix(run_id: str, attempt: int) -> str:
    return f"logs/{run_id}/{attempt:06}/"


class LogWriter:
    """Copies a growing local file to the store."""

    def __init__(self, store: Store, run_id: str, attempt: int, source: Path) -> None:
        self._store = store
        self._prefix = _prefix(run_id, attempt)
        self._source = source
        self._start = 0  # where in the source the current blob begins
        self._blocks = 0
        self._sent: int | None = 0

    def flush(self) -> None:
        """Send what is new. After a failure, the next call carries on without gap or repeat."""
        end = self._source.stat().st_size
        while True:
            blob = self._store.container.get_blob_client(f"{self._prefix}{self._start:016}")
            if self._sent is None:
                # The last append failed, but may have arrived all the same.
                self._sent = self._start + blob.get_blob_properties().size
            if self._sent >= end:
                return
            if self._blocks >= _BLOCKS_PER_BLOB:
                self._start, self._blocks = self._sent, 0
                continue
            if self._blocks == 0:
                blob.create_append_blob()
            with self._source.open("rb") as source:
                source.seek(self._sent)
                block = source.read(_BLOCK_BYTES)
            position, self._sent = self._sent, None
            self._blocks += 1
            blob.append_block(block, appendpos_condition=position - self._start)
            self._sent = position + len(block)


def read_log(store: Store, run_id: str, attempt: int, offset: int = 0) -> Iterator[bytes]:
    """The attempt's log from byte `offset` on. Each blob is named for its first byte."""
    prefix = _prefix(run_id, attempt)
    for blob in store.container.list_blobs(name_starts_with=prefix):
        skip = max(0, offset - int(blob.name.removeprefix(prefix)))
        if skip < blob.size:
            download = store.container.download_blob(blob.name, skip, blob.size - skip)
            yield from download.chunks()
