"""This module appends an attempt's log to Blob Storage as it grows, and reads it back."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from spotwake.storage import paths
from spotwake.storage.blobs import BLOCK_BYTES, Blobs, MissingBlobError

# An append blob holds 50,000 blocks of up to 4 MiB, so a long run needs several blobs.
_BLOCKS_PER_BLOB = 40_000
_APPEND_BYTES = 4 * 1024 * 1024
_FIRST_TAIL_BYTES = 64 * 1024


class LogWriter:
    """A `LogWriter` copies a growing local file to append blobs."""

    def __init__(self, run_id: str, attempt: int, source: Path, node: int = 0) -> None:
        self._run_id = run_id
        self._attempt = attempt
        self._node = node
        self._source = source
        self._start = 0  # where in the source the current blob begins
        self._blocks = 0
        self._sent: int | None = 0

    def flush(self, blobs: Blobs) -> None:
        """Send what is new. After a failure, the next call carries on without gap or repeat."""
        try:
            self._send_up_to(self._source.stat().st_size, blobs)
        except MissingBlobError:
            # Someone has deleted the blob, so the next call sends all that it held again.
            self._sent, self._blocks = self._start, 0

    def _send_up_to(self, end: int, blobs: Blobs) -> None:
        while True:
            name = paths.log_part(self._run_id, self._attempt, self._start, self._node)
            if self._sent is None:
                # The last append failed, but may have arrived all the same.
                self._sent = self._start + blobs.describe(name).size
            if self._sent >= end:
                return
            if self._blocks >= _BLOCKS_PER_BLOB:
                self._start, self._blocks = self._sent, 0
                continue
            if self._blocks == 0:
                blobs.create_for_appending(name)
            with self._source.open("rb") as source:
                source.seek(self._sent)
                block = source.read(_APPEND_BYTES)
            position, self._sent = self._sent, None
            self._blocks += 1
            if blobs.append(name, block, position - self._start):
                self._sent = position + len(block)


def read_log(
    blobs: Blobs, run_id: str, attempt: int, offset: int = 0, node: int = 0
) -> Iterator[bytes]:
    """Yield one node's log of the attempt, from byte `offset` on."""
    for part in blobs.listing(paths.log(run_id, attempt, node)):
        skip = max(0, offset - paths.first_byte_of(part.name))
        for at in range(skip, part.size, BLOCK_BYTES):
            yield blobs.read_range(part.name, at, min(BLOCK_BYTES, part.size - at))


def start_of_tail(
    blobs: Blobs, run_id: str, attempts: Sequence[int], node: int, lines: int
) -> dict[int, int]:
    """Return, for each attempt, the byte at which its share of the run's last `lines` begins.

    Each redraw of a progress bar counts as a line, or one line could be the whole log.
    """
    starts = {}
    for attempt in reversed(attempts):
        parts = blobs.listing(paths.log(run_id, attempt, node))
        size = max((paths.first_byte_of(part.name) + part.size for part in parts), default=0)
        start, window, found = size, _FIRST_TAIL_BYTES, list[bytes]()
        # Read one line more than was asked for, since the first may be only the end of a line.
        while lines and start and len(found) <= lines:
            start, window = max(0, size - window), window * 4
            text = b"".join(read_log(blobs, run_id, attempt, start, node))
            found = text[: size - start].splitlines(keepends=True)
        last = found[-lines:]
        starts[attempt], lines = size - sum(map(len, last)), lines - len(last)
    return starts
