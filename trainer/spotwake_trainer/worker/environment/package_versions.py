"""The versions that pip chose for a request's requirements, which all later installs keep to."""

import json
from importlib import metadata
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field

from spotwake import package_paths
from spotwake.errors import SpotwakeError
from spotwake.model import versions
from spotwake.model.run import Run, now
from spotwake.storage.blobs import Blobs, MissingBlobError


class Versions(BaseModel):
    """The packages that pip has added to the image, without their URLs, which can hold secrets."""

    format: int = package_paths.FORMAT
    chosen: AwareDatetime = Field(default_factory=now)
    pins: list[str]
    """The packages from an index, as NAME==VERSION."""
    others: list[str]
    """The packages from a path or URL, which cannot be pinned, each with any commit or hash."""

    @property
    def packages(self) -> list[str]:
        return [*self.pins, *self.others]


def installed_in(packages: Path) -> Versions:
    pins, others = [], []
    for each in metadata.distributions(path=[str(packages)]):
        pin = f"{each.name}=={each.version}"
        if text := each.read_text("direct_url.json"):
            origin = json.loads(text)
            commit = origin.get("vcs_info", {}).get("commit_id")
            exactly = commit or origin.get("archive_info", {}).get("hash")
            others.append(f"{pin} ({exactly})" if exactly else pin)
        else:
            pins.append(pin)
    return Versions(pins=sorted(pins), others=sorted(others))


class Agreement:
    """Settles which versions a run gets when several workers install the same requirements.

    One blob has the versions for new runs. Another has this run's, which no other run changes.
    """

    def __init__(self, blobs: Blobs, folder: str, run: Run) -> None:
        self._blobs = blobs
        self._shared, self._own = package_paths.versions(folder), package_paths.use(folder, run.id)
        self._not_before = run.submitted if run.request and run.request.fresh_requirements else None

    def of_this_run(self) -> Versions | None:
        return self._read(self._own)[0]

    def adopt(self) -> Versions | None:
        """Make the versions that another run has chosen this run's, if there are any that suit."""
        shared, _ = self._read(self._shared)
        return self._settle(self._own, shared) if shared and self._suits(shared) else None

    def propose(self, installed: Versions) -> Versions:
        """Return the versions that count, which are another worker's if that was quicker."""
        return self._settle(self._own, self._settle(self._shared, installed))

    def replace(self, installed: Versions) -> None:
        """Replace versions that can no longer be installed, for this run and for new ones."""
        for name in (self._own, self._shared):
            self._blobs.write(name, installed.model_dump_json().encode())

    def _suits(self, found: Versions) -> bool:
        return not self._not_before or found.chosen >= self._not_before

    def _settle(self, name: str, offer: Versions) -> Versions:
        data = offer.model_dump_json().encode()
        if self._blobs.create(name, data):
            return offer
        found, etag = self._read(name)
        if found and (name == self._own or self._suits(found)):
            return found
        if etag and self._blobs.replace(name, data, etag):
            return offer
        return self._read(name)[0] or offer

    def _read(self, name: str) -> tuple[Versions | None, str | None]:
        try:
            data, etag = self._blobs.read_with_etag(name)
        except MissingBlobError:
            return None, None
        try:
            return versions.parse(Versions, data, name), etag
        except SpotwakeError:
            return None, etag
