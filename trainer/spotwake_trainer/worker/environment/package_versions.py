"""This module records the versions that pip chose for a run, so later installs use the same."""

import hashlib
import json
from datetime import datetime
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import AwareDatetime, BaseModel, Field

from spotwake import package_paths
from spotwake.errors import SpotwakeError
from spotwake.model.formats import versions
from spotwake.model.run import Run, now
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs, MissingBlobError


class Versions(BaseModel):
    """`Versions` lists what pip has added to the image, without URLs, which can hold secrets."""

    format: int = package_paths.FORMAT
    chosen: AwareDatetime = Field(default_factory=now)
    pins: list[str]
    """These are the packages from an index, as NAME==VERSION."""
    others: list[str]
    """These packages came from a path or URL, and cannot be pinned. Each has any commit or hash."""
    archives: str | None = None
    """This is a hash of the archives that pip chose, since a version can be built anew.

    It is empty if pip did not report them, and None if an earlier spotwake release stored this.
    """
    are_built: bool = False
    """This is true if pip has built any of the packages from source, other than a local folder."""

    @property
    def packages(self) -> list[str]:
        return [*self.pins, *self.others]

    def is_the_same_as(self, other: "Versions") -> bool:
        differ = self.archives and other.archives and self.archives != other.archives
        return self.packages == other.packages and not differ


def archives_in(report: Path) -> tuple[str, bool]:
    """Return `Versions.archives` and `Versions.are_built`, as pip's report has them.

    https://pip.pypa.io/en/stable/reference/installation-report/ describes the file.
    """
    if not report.exists():
        return "", True
    found, are_built = [], False
    for each in json.loads(report.read_bytes())["install"]:
        origin = each["download_info"]
        if "dir_info" not in origin:  # pip builds a local folder in every attempt
            are_built |= not urlsplit(origin["url"]).path.endswith(".whl")
            found.append(_commit_or_hash(origin) or "")
    digest = hashlib.sha256(" ".join(sorted(found)).encode()).hexdigest()
    return digest if all(found) else "", are_built


def installed_in(packages: Path, report: Path, chosen: datetime) -> Versions:
    pins, others = [], []
    for each in metadata.distributions(path=[str(packages)]):
        pin = f"{each.name}=={each.version}"
        if text := each.read_text("direct_url.json"):
            exactly = _commit_or_hash(json.loads(text))
            others.append(f"{pin} ({exactly})" if exactly else pin)
        else:
            pins.append(pin)
    archives, are_built = archives_in(report)
    return Versions(
        chosen=chosen,
        pins=sorted(pins),
        others=sorted(others),
        archives=archives,
        are_built=are_built and bool(pins or others),
    )


def _commit_or_hash(origin: dict[str, dict[str, str]]) -> str | None:
    return origin.get("vcs_info", {}).get("commit_id") or origin.get("archive_info", {}).get("hash")


class Agreement:
    """An agreement settles which versions a run gets when several workers install at once.

    One blob has the newest versions that any run has chosen. Another has the versions of this run's
    sweep, and a third this run's own. No run outside the sweep changes those two.
    """

    def __init__(self, blobs: Blobs, folder: str, run: Run) -> None:
        self._blobs, self._submitted = blobs, run.submitted
        self._shared, self._own = package_paths.versions(folder), package_paths.use(folder, run.id)
        self._sweeps = [paths.revision(run.revisions, folder)] if run.revisions else []

    def of_this_run(self) -> Versions | None:
        return self._read(self._own)[0]

    def of_this_sweep(self) -> Versions | None:
        return self._read(self._sweeps[0])[0] if self._sweeps else None

    def newest(self) -> Versions | None:
        return self._read(self._shared)[0]

    def is_recent(self, found: Versions) -> bool:
        """Return whether pip chose these versions after the run was submitted."""
        return found.chosen >= self._submitted

    def adopt(self, offer: Versions) -> Versions:
        """Store `offer` for the sweep and the run unless they have versions. Return the run's."""
        for name in [*self._sweeps, self._own]:
            offer = self._settle(name, offer)
        return offer

    def propose(self, installed: Versions) -> Versions:
        """Propose these versions for all runs. Return them, or any that were stored first."""
        return self.adopt(self._settle(self._shared, installed))

    def replace(self, installed: Versions) -> None:
        """Replace versions that can no longer be installed, for this run and for new ones."""
        for name in (self._own, *self._sweeps, self._shared):
            self._blobs.write(name, installed.model_dump_json().encode())

    def _settle(self, name: str, offer: Versions) -> Versions:
        data = offer.model_dump_json().encode()
        if self._blobs.create(name, data):
            return offer
        found, etag = self._read(name)
        if found and (name != self._shared or self.is_recent(found)):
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
