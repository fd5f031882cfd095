"""A run as it is stored, in a form that earlier and later releases can read too.

The first release refuses a `request` with any field that it does not know, and trains whatever
`request` it can read. So a request that needs more is stored as `full_request`, which every
release keeps, and `request` holds a stand-in that only fails, saying that the worker is too old.
"""

import json
from typing import Any

from pydantic import ValidationError

from spotwake.model import versions
from spotwake.model.inputs import sources
from spotwake.model.request import Request
from spotwake.model.run import Run

Document = dict[str, Any]

NEEDS_A_NEWER_WORKER = "this run needs a newer worker"
"""In an attempt's reason, this marks a refusal. Stored stand-ins print it, so it cannot change."""
REFUSAL_RETRIES = 2
"""After an upgrade, unfinished Jobs keep their old worker, so the next pod may well be newer."""

FIRST_RELEASE_FIELDS = {
    *("format", "name", "queue", "command", "train_seconds", "code", "requirements", "inputs"),
    *("env", "secrets", "retries", "max_runtime", "stall_timeout", "max_cost"),
}
_LATER_INPUTS = (sources.RUN, sources.HUB)
LATER_FEATURES = sorted({*Request.model_fields, *_LATER_INPUTS} - FIRST_RELEASE_FIELDS)
"""The fields and kinds of input that this release's workers know beyond the first's."""


def later_features(request: Request) -> set[str]:
    """Return those that this request uses."""
    addresses = request.inputs.values()
    kinds = {kind for kind in _LATER_INPUTS if any(each.startswith(kind) for each in addresses)}
    return kinds | (request.model_dump(exclude_defaults=True).keys() - FIRST_RELEASE_FIELDS)


def encode(run: Run) -> bytes:
    document = run.model_dump(mode="json", exclude={"request", "full_request", "unknown_fields"})
    document["request"] = None
    if run.request:
        # Defaults are left out, so that a new field touches only the runs that use it.
        given = run.request.model_dump(mode="json", exclude_defaults=True)
        document["request"] = request = run.full_request or {"format": 1, **given}
        if run.unknown_fields or later_features(run.request):
            document |= {"request": _stand_in(given), "full_request": request}
    return json.dumps(document, separators=(",", ":")).encode()


def decode(data: bytes, run_id: str) -> Run:
    what = f"The record of {run_id}"
    document = versions.load(data, what)
    if isinstance(document, dict):
        stored = document.get("full_request") or document.get("request")
        if isinstance(stored, dict):
            request, unknown = _read_request(stored)
            document |= {"request": request, "unknown_fields": unknown}
            document["full_request"] = stored if unknown else None
    return versions.validate(Run, document, what)


def tombstone(run_id: str) -> bytes:
    """Return what stands for a record, and then for its request, while the run is being deleted.

    To the first release it is a failed run, in a round that no `retry` gets beyond.
    """
    ended = {"state": "failed", "reason": "it has been deleted", "round": 10**9}
    return json.dumps({"format": 1, "id": run_id, "request": None, **ended}).encode()


def refusal(lacking: str) -> str:
    """Say why a worker does not train a run."""
    return (
        f"{NEEDS_A_NEWER_WORKER}: this one does not know {lacking}. Have the stack deployed with a "
        "later spotwake, and then retry the run"
    )


def _read_request(stored: Document) -> tuple[Request, list[str]]:
    """Return as much of a stored request as this release understands, and the other fields."""
    # Null means that a field is not set, whether or not this release knows the field.
    given = {key: value for key, value in stored.items() if value is not None}
    unknown = []
    if given.get("format", 1) != Request.model_fields["format"].default:
        unknown.append("format")
    try:
        return Request.model_validate(given), unknown
    except ValidationError as error:
        # A rule about the request as a whole has no field, and concerns what is to be run.
        unknown += [str((*problem["loc"], "command")[0]) for problem in error.errors()]
    known = {key: value for key, value in given.items() if key not in unknown}
    try:
        return Request.model_validate(known), sorted(set(unknown))
    except ValidationError:
        return Request.model_validate(_stand_in(known)), sorted(set(unknown))


def _stand_in(request: Document) -> Document:
    # pip refuses this requirement and quotes it, so the command is never reached. A failure of the
    # command itself would make the first release suspect the run's newest checkpoint.
    said = refusal("a field of its request")
    return {
        "format": 1,
        **{key: request[key] for key in ("name", "queue") if key in request},
        "requirements": [said],
        "command": f"echo '{said}'; exit 78",
        "retries": REFUSAL_RETRIES,
    }
