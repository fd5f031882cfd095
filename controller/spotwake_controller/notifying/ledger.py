"""The ledger is the blob that says what the webhook has been told, and what is still to be sent.

Each write is conditional, so only one of two controllers composes a message, or sends it.
"""

from collections.abc import Callable
from datetime import timedelta

from pydantic import AwareDatetime, BaseModel, Field

from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.run import now
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake_controller.notifying.message import Message

# This covers the time from the `pulumi up` that sets a webhook until the controller is ready.
_STARTING = timedelta(minutes=10)


class OutboxItem(BaseModel):
    """An outbox item is a message that the receiver has not accepted yet."""

    message: Message
    rejected_since: AwareDatetime | None = None
    """The receiver has rejected this message's body since then, so other messages go first."""


class Ledger(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The ledger holds the unsent messages, and which events of the last day have been reported."""

    format: int = 1
    since: AwareDatetime = Field(default_factory=lambda: now() - _STARTING)
    """A run that ended earlier has been reported, or is from before there was a webhook."""
    ended: set[str] = set()
    """These are the keys of the later endings that have been put into a message."""
    late: dict[str, str] = {}
    """This maps an unfinished run to the key of its last `late` event that was reported."""
    batched_until: dict[str, AwareDatetime] = Field(default={}, alias="gathering")
    """For each kind of event and each sweep, further events are batched until this time."""
    outbox: list[OutboxItem] = []
    sending_until: AwareDatetime | None = None
    """One controller is sending a message, and another may take over at this time."""


def begin(blobs: Blobs, first: Ledger) -> None:
    """Store the first ledger, unless there is one."""
    blobs.create(paths.WEBHOOK_LEDGER, first.model_dump_json().encode())


def read(blobs: Blobs) -> tuple[Ledger, str] | None:
    """Return the ledger with its ETag."""
    try:
        data, etag = blobs.read_with_etag(paths.WEBHOOK_LEDGER)
    except MissingBlobError:
        return None
    try:
        return versions.parse(Ledger, data, paths.WEBHOOK_LEDGER), etag
    except SpotwakeError:
        raise SpotwakeError(
            f"the blob {paths.WEBHOOK_LEDGER} is damaged, or of a later release. Delete it to "
            "begin anew"
        ) from None


def replace(blobs: Blobs, ledger: Ledger, etag: str) -> bool:
    return blobs.replace(paths.WEBHOOK_LEDGER, ledger.model_dump_json().encode(), etag)


def update(blobs: Blobs, change: Callable[[Ledger], None]) -> None:
    """Apply `change`, which may be called again on its own result when a reply was lost."""
    while found := read(blobs):
        change(found[0])
        if replace(blobs, *found):
            return


def discard(blobs: Blobs) -> None:
    """Delete the ledger, or a webhook that is set again would be told all that happened since."""
    if blobs.exists(paths.WEBHOOK_LEDGER):
        blobs.delete(paths.WEBHOOK_LEDGER)
