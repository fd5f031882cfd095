"""These functions turn a run into the bytes of its record, and back."""

import json

from spotwake.errors import SpotwakeError
from spotwake.model import migrations
from spotwake.model.formats import versions
from spotwake.model.run import Run


class DeletedRunError(SpotwakeError):
    """The blob is a tombstone: the run's deletion has begun, and has not ended yet."""


def encode(run: Run) -> bytes:
    # `round_trip` leaves out the computed fields, which are there for `--json`.
    document = run.model_dump(mode="json", round_trip=True, exclude={"request"})
    # A request is stored without its defaults, so a default can never change.
    given = run.request and run.request.model_dump(mode="json", exclude_defaults=True)
    document["request"] = given and {"format": 1, **given}
    return json.dumps(document, separators=(",", ":")).encode()


def decode(data: bytes, run_id: str) -> Run:
    """Read a record of any release up to this one. Raise `DeletedRunError` for a tombstone."""
    what = f"The record of {run_id}"
    document = versions.load(data, what)
    if isinstance(document, dict):
        try:
            document = migrations.record(document)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise SpotwakeError(f"{what} is not valid: it is damaged ({error!r})") from None
        if document.get("deleted"):
            raise DeletedRunError(
                f"The run {run_id} is being deleted. If that was interrupted, `spotwake delete "
                f"{run_id}` finishes it."
            )
    run = versions.validate(Run, document, what)
    if run.state == "running" and not (run.attempts and run.attempts[-1].members):
        raise SpotwakeError(f"{what} is not valid: it is running, and has no attempt")
    return run


def tombstone(run_id: str) -> bytes:
    """Return the marker that replaces a run's record, and then its request, during a deletion."""
    return json.dumps({"format": versions.FORMAT, "id": run_id, "deleted": True}).encode()
