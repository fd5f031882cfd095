"""A session is a period in which one node was up. Each is stored as a blob's metadata."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import quote, unquote

from pydantic import AwareDatetime, BaseModel, ValidationError

from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


class Session(BaseModel, frozen=True):
    """A session lasts from when a node became ready until it was last seen ready."""

    node: str
    pool: str
    vm_size: str
    spot: bool
    ready: AwareDatetime
    until: AwareDatetime
    boot_seconds: float = 0
    """The VM took about this long to become ready."""
    pull_seconds: float = 0
    """Workers' pods have been on the node for this long before their containers started."""
    is_pulling: bool = False
    is_warming: bool | None = None
    """The node is up only to pull the image as a spare. This is None until it has had a pod."""

    @property
    def booted(self) -> datetime:
        return self.ready - timedelta(seconds=self.boot_seconds)

    @property
    def name(self) -> str:
        return f"{self.ready:%Y%m%d%H%M%S}-{self.node}"


def store(blobs: Blobs, session: Session) -> None:
    name = paths.OPEN_SESSIONS + session.name
    try:
        blobs.touch(name, _as_metadata(session))  # soft delete would keep a copy of each overwrite
    except MissingBlobError:
        blobs.write(name, b"", _as_metadata(session))


def end(blobs: Blobs, session: Session) -> None:
    blobs.write(paths.ENDED_SESSIONS + session.name, b"", _as_metadata(session))
    blobs.delete(paths.OPEN_SESSIONS + session.name)


def open_ones(blobs: Blobs) -> dict[str, Session]:
    return {each.name: each for each in _listed(blobs, paths.OPEN_SESSIONS)}


def all_of(blobs: Blobs) -> list[Session]:
    # The open ones are listed first, so that one which ends meanwhile is found.
    found = open_ones(blobs)
    return list(
        (found | {each.name: each for each in _listed(blobs, paths.ENDED_SESSIONS)}).values()
    )


def _as_metadata(session: Session) -> dict[str, str]:
    return {"session": quote(session.model_dump_json(), safe='":,{}')}


def _listed(blobs: Blobs, prefix: str) -> Iterator[Session]:
    for blob in blobs.each(prefix):
        with suppress(ValidationError):  # copying a blob with another tool can drop its metadata
            yield Session.model_validate_json(unquote(blob.metadata.get("session", "")))
