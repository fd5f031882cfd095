"""The one blob that says what has been told, and what is still to be sent.

Each write is conditional, so of two controllers only one takes up a piece of news or sends it.
"""

from collections.abc import Callable
from datetime import timedelta

from pydantic import AwareDatetime, BaseModel, Field

from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.run import now
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError
from spotwake_controller.notifying.message import Message

# From the `pulumi up` that sets a webhook, until its controller has installed its libraries.
_STARTING = timedelta(minutes=10)


class Letter(BaseModel):
    """A message that the receiver has not accepted yet."""

    message: Message
    rejected_since: AwareDatetime | None = None
    """The receiver objects to this message itself, so the others go first."""


class Ledger(BaseModel):
    """Its size follows the runs that ended in the last day, and not all that ever did."""

    format: int = 1
    since: AwareDatetime = Field(default_factory=lambda: now() - _STARTING)
    """A run that ended earlier has been told, or is from before there was a webhook."""
    ended: set[str] = set()
    """The keys of the later endings that have been put into a message."""
    late: dict[str, str] = {}
    """By unfinished run, the key of the round whose lateness has been put into a message."""
    gathering: dict[str, AwareDatetime] = {}
    """By event and sweep, until when further news of it is gathered."""
    outbox: list[Letter] = []
    sending_until: AwareDatetime | None = None
    """One controller is sending, and another takes over then."""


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
    """Without this, a webhook that is set again would be told all that happened in between."""
    if blobs.exists(paths.WEBHOOK_LEDGER):
        blobs.delete(paths.WEBHOOK_LEDGER)
