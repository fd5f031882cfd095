"""These functions build the blobs' names, but for those in `package_paths`. None may change."""

import re
from datetime import datetime
from hashlib import sha256 as _sha256

from spotwake.model.fields.run_ids import check_run_id

RECORDS = "records/"
NEWEST = "newest/"
UNFINISHED = "unfinished/"
REQUESTS = "requests/"
UPLOADS = "uploads/"
COPIES = "copies/"
REVISIONS = "revisions/"
CONTROLLER = "controller.json"
CONTROLLER_CALL = "controller-call"
CANCELLATIONS = "cancellations.json"
CANCELLATIONS_COPY = "cancellations-copy.json"
OPEN_SESSIONS = "nodes/open/"
ENDED_SESSIONS = "nodes/ended/"
MONTH = "month.json"
WEBHOOK_LEDGER = "webhook/ledger.json"

# Records of format 1 name snapshots under `data/` and `outputs/`.
_WITH_A_FOLDER_FOR_EACH_RUN = re.compile(r"(data|outputs|logs|metrics|heartbeats|parts-\d+)/")


def record(run_id: str) -> str:
    return f"{RECORDS}{check_run_id(run_id)}.json"


def run_of_record(name: str) -> str:
    """Return the run's id from the name of its record, or of its accepted request."""
    return name.partition("/")[2].removesuffix(".json")


def accepted(run_id: str) -> str:
    return f"{REQUESTS}{check_run_id(run_id)}.json"


def heartbeats(run_id: str) -> str:
    return f"heartbeats/{run_id}/"


def heartbeat(run_id: str, worker: str) -> str:
    return heartbeats(run_id) + worker


def newest_entry(run_id: str, submitted: datetime) -> str:
    # Names sort ascending, so the newest run gets the smallest number.
    return f"{NEWEST}{10**17 - int(submitted.timestamp() * 1e6):018}/{run_id}"


def is_an_index_entry(name: str) -> bool:
    """Return whether this module could have made the name, which other tools' blobs need not be."""
    entry = r"(newest/0\d{17}|unfinished/[^/]+/\d{20})/[^/]+"
    return re.fullmatch(entry, name, re.ASCII) is not None


def submission_time(newest_entry: str) -> float:
    return (10**17 - int(newest_entry.split("/")[1])) / 1e6


def unfinished(queue: str | None) -> str:
    return f"{UNFINISHED}{queue}/"


def unfinished_entry(queue: str | None, run_id: str, submitted: datetime) -> str:
    return f"{unfinished(queue)}{submitted:%Y%m%d%H%M%S%f}/{run_id}"


def queue_of_entry(unfinished_entry: str) -> str:
    return unfinished_entry.split("/")[1]


def submission_of_entry(unfinished_entry: str) -> datetime:
    return datetime.strptime(f"{unfinished_entry.split('/')[2]}Z", "%Y%m%d%H%M%S%f%z")


def last_starts(queue: str | None) -> str:
    return f"last-starts/{queue}/"


def last_start(queue: str | None, owner: str) -> str:
    return last_starts(queue) + _sha256(owner.encode()).hexdigest()[:32]


def run_of_entry(name: str) -> str:
    return name.rpartition("/")[2]


def owner_of(name: str) -> str | None:
    """Return the run whose folder holds this name. No other run's record names such a blob."""
    return name.split("/")[1] if _WITH_A_FOLDER_FOR_EACH_RUN.match(name) else None


def has_a_folder_for_each_run(top_folder: str) -> bool:
    return _WITH_A_FOLDER_FOR_EACH_RUN.fullmatch(top_folder) is not None


def kind_of_snapshot(name: str) -> str | None:
    """Return whether a blob belongs to "checkpoints" or to "outputs", or None for neither."""
    if re.match(r"outputs/|(data|parts-\d+)/[^/]+/\d+/outputs", name):
        return "outputs"
    return "checkpoints" if re.match(r"(data|parts-\d+|copies)/", name) else None


def of_attempt(run_prefix: str, attempt: int) -> str:
    """Return an attempt's own part of a run's prefix. Those of later attempts sort after it."""
    return f"{run_prefix}{attempt:06}/"


def run_parts(run_id: str, node: int) -> str:
    """Return the prefix of all that one node of a run stores. No other node deletes from it."""
    return f"parts-{node}/{run_id}/"


def part(run_id: str, node: int, attempt: int, kind: str, number: int) -> str:
    return f"{of_attempt(run_parts(run_id, node), attempt)}{kind}-{number:06}/"


def copy(run_id: str, token: str) -> str:
    """Return the prefix of a checkpoint that was copied for a run, as if by its attempt 0."""
    return f"{of_attempt(f'{COPIES}{run_id}/', 0)}{token}/"


def copy_that_holds(name: str) -> str:
    return "/".join(name.split("/")[:4]) + "/"


def part_of_a_copy(copy_prefix: str, node: int) -> str:
    return f"{copy_prefix}{node}/"


def revisions(name: str) -> str:
    return f"{REVISIONS}{name}/"


def revision(revisions_prefix: str, branch: str) -> str:
    return revisions_prefix + _sha256(branch.encode()).hexdigest()


def manifest(snapshot_prefix: str) -> str:
    return f"{snapshot_prefix}manifest.json"


def piece(snapshot_prefix: str, sha256: str) -> str:
    return f"{snapshot_prefix}{sha256}"


def upload(manifest_sha256: str) -> str:
    return f"{UPLOADS}{manifest_sha256}/"


def upload_piece(sha256: str) -> str:
    return f"{UPLOADS}pieces/{sha256}"


def log(run_id: str, attempt: int, node: int = 0) -> str:
    return f"logs/{run_id}/{attempt:06}{f'-{node}' if node else ''}/"


def log_part(run_id: str, attempt: int, first_byte: int, node: int = 0) -> str:
    return f"{log(run_id, attempt, node)}{first_byte:016}"


def first_byte_of(log_part: str) -> int:
    return int(log_part.rpartition("/")[2])


def run_metrics(run_id: str) -> str:
    return f"metrics/{run_id}/"


def metrics_values(run_id: str) -> str:
    return f"{run_metrics(run_id)}values/"


def metrics_part(run_id: str, attempt: int, node: int, number: int) -> str:
    return f"{of_attempt(metrics_values(run_id), attempt)}{node:02}-{number:04}.jsonl"


def metrics_naming(run_id: str, node: int) -> str:
    return f"{run_metrics(run_id)}naming-{node}.json"
