"""Each worker of a run stores its heartbeat as the metadata of an empty blob of its own.

Soft delete keeps a snapshot of a blob whenever it is overwritten, but none when only its metadata
is set. One listing returns the heartbeats of all of a run's workers.
"""

from contextlib import suppress
from urllib.parse import quote, unquote

from pydantic import ValidationError

from spotwake.model.liveness import Heartbeat, main_metrics
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError

_KEY = "heartbeat"
# Azure allows a blob 8 KB of metadata, names included.
_MOST_BYTES = 7900


def write(blobs: Blobs, run_id: str, worker: str, heartbeat: Heartbeat) -> None:
    name, metadata = paths.heartbeat(run_id, worker), {_KEY: _encoded(heartbeat)}
    blobs = blobs.with_short_timeouts()
    try:
        blobs.touch(name, metadata)
    except MissingBlobError:
        blobs.write(name, b"", metadata)


def read(blobs: Blobs, run_id: str) -> dict[str, Heartbeat]:
    """Return the newest heartbeat of each of the run's workers, by the worker's id."""
    found, prefix = {}, paths.heartbeats(run_id)
    for blob in blobs.with_short_timeouts().listing(prefix):
        with suppress(ValidationError):  # copying a blob with another tool can drop its metadata
            text = unquote(blob.metadata.get(_KEY, ""))
            found[blob.name.removeprefix(prefix)] = Heartbeat.model_validate_json(text)
    return found


def _encoded(heartbeat: Heartbeat) -> str:
    """Return ASCII text that fits. Metrics that do not fit reach the record with its next write."""
    while True:
        text = quote(heartbeat.model_dump_json(exclude_defaults=True), safe='":,{}/')
        if len(text) <= _MOST_BYTES:
            return text
        fewer = main_metrics(heartbeat.metrics, len(heartbeat.metrics) * 3 // 4)
        heartbeat = heartbeat.model_copy(update={"metrics": fewer})
