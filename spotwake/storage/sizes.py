"""This module measures how much Blob Storage holds, and for which runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from spotwake import package_paths
from spotwake.errors import SpotwakeError
from spotwake.model.run import Run
from spotwake.parallel import in_parallel, many_at_once
from spotwake.storage import paths
from spotwake.storage.blobs import Blob, Blobs
from spotwake.storage.deletion.needs import needs_of
from spotwake.storage.records import indexes
from spotwake.storage.snapshots import uploads

_UPLOADS = "code and inputs"
_PACKAGES = "installed packages"
_OTHER = "records, logs and metrics"


@dataclass(frozen=True)
class Stored:
    """`Stored` counts bytes in Blob Storage. A piece that several snapshots share counts once."""

    by_kind: dict[str, int] = field(default_factory=dict)
    by_run: dict[str, int] = field(default_factory=dict)
    """This maps each run to the bytes in its own folders, largest first."""

    @property
    def total(self) -> int:
        return sum(self.by_kind.values())


def of_everything(blobs: Blobs) -> Stored:
    return _added_up(blobs.each(""), 0)


def of_runs(blobs: Blobs, runs: Sequence[Run]) -> Stored:
    """Measure these runs, with the uploads, copies and packages that other runs may share."""
    ids, wanted = {run.id for run in runs}, set(map(needs_of, runs))
    own = [each for each in indexes.run_folders(blobs) if paths.owner_of(each) in ids]
    made_for_them = [each for each in blobs.folders(paths.COPIES) if each.split("/")[1] in ids]
    copies = {name for each in wanted for name in each.folders if name.startswith(paths.COPIES)}
    listed = many_at_once(blobs.listing, [*own, *made_for_them, *copies])
    listed.append(_packages_of(blobs, ids))
    sources = {source for each in wanted for source in each.uploads}
    pieces = in_parallel(lambda source: _piece_sizes(blobs, source), sources)
    uploaded = {name: size for found in pieces for name, size in found.items()}
    once = {blob.name: blob for found in listed for blob in found}
    return _added_up(once.values(), sum(uploaded.values()))


def _packages_of(blobs: Blobs, ids: set[str]) -> list[Blob]:
    found = blobs.listing(package_paths.PACKAGES)
    uses = (blob.name for blob in found if package_paths.user_of(blob.name) in ids)
    folders = set(map(package_paths.folder_of, uses))
    return [blob for blob in found if package_paths.folder_of(blob.name) in folders]


def _piece_sizes(blobs: Blobs, source: str) -> dict[str, int]:
    with suppress(SpotwakeError):  # what is missing takes no room
        return {piece.blob: piece.size for piece in uploads.manifest_of(blobs, source).pieces}
    return {}


def _added_up(listed: Iterable[Blob], uploaded: int) -> Stored:
    by_kind = {"checkpoints": 0, "outputs": 0, _UPLOADS: uploaded, _PACKAGES: 0, _OTHER: 0}
    by_run = Counter[str]()
    for blob in listed:
        by_kind[_kind_of(blob.name)] += blob.size
        if owner := paths.owner_of(blob.name):
            by_run[owner] += blob.size
    return Stored(by_kind, dict(by_run.most_common()))


def _kind_of(name: str) -> str:
    if name.startswith(paths.UPLOADS):
        return _UPLOADS
    if name.startswith(package_paths.PACKAGES):
        return _PACKAGES
    return paths.kind_of_snapshot(name) or _OTHER
