"""An attempt's log has the command's output and the worker's lines, and is stored as it grows."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from azure.core.exceptions import AzureError

from spotwake.azure.errors import first_line
from spotwake.azure.retry import Retry
from spotwake.storage.streams.logs import LogWriter
from spotwake_trainer.worker import LOGGERS
from spotwake_trainer.worker.attempt import background
from spotwake_trainer.worker.attempt.stop import StoppedError, StopSignal
from spotwake_trainer.worker.claim import Claim

_TAIL_BYTES = 2000
# Uploading the last lines may take this much of a notice's `WRAP_UP_SECONDS`.
_OVERTIME_SECONDS = 1


@contextmanager
def keeping_the_log(
    file: Path, claim: Claim, stop: StopSignal, warn: Callable[[str], None]
) -> Iterator[None]:
    """Send the file to storage while the block lasts, and the rest of it when the block ends."""
    writer = LogWriter(claim.run.id, claim.number, file, claim.node)
    ended_at: float | None = None

    def raise_if_out_of_time() -> None:
        if ended_at and time.monotonic() - ended_at > _OVERTIME_SECONDS:
            stop.raise_if_out_of_time()

    def send(retry_seconds: float) -> None:
        writer.flush(claim.blobs.with_retry(Retry(retry_seconds, check=raise_if_out_of_time)))

    def send_if_due() -> None:
        if throttle.is_due() or stop.stops:
            send(0)
            throttle.note_a_write()

    throttle, task = background.WriteThrottle(), background.Task("log", send_if_due, stop)
    with _adding_our_remarks(file), background.repeating(task, claim.timers.worker.log_seconds):
        try:
            yield
        finally:
            ended_at = time.monotonic()
    try:
        send(Retry.seconds)
    except (AzureError, OSError, StoppedError) as error:
        warn(f"The end of attempt {claim.number}'s log was not stored ({first_line(error)})")


def tail_of(file: Path, size: int = _TAIL_BYTES) -> str:
    with suppress(FileNotFoundError), file.open("rb") as text:
        text.seek(max(0, file.stat().st_size - size))
        return text.read().decode(errors="replace").strip()
    return ""


@contextmanager
def _adding_our_remarks(file: Path) -> Iterator[None]:
    handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("[spotwake] %(message)s"))
    for name in LOGGERS:
        logging.getLogger(name).addHandler(handler)
    try:
        yield
    finally:
        for name in LOGGERS:
            logging.getLogger(name).removeHandler(handler)
        handler.close()
