"""A run's outputs as one folder: every attempt's files, the later over the earlier."""

from dataclasses import dataclass

from spotwake.model.manifest import Manifest, overlay
from spotwake.model.run import Run, Snapshot
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import read_manifest


@dataclass(frozen=True)
class Hidden:
    """A file of one attempt, over which a later one has written its own."""

    name: str
    earlier: int
    later: int


def by_attempt(run: Run) -> dict[int, Snapshot]:
    """Return each attempt's own outputs. A worker of the first release names them only once."""
    found = {attempt.number: attempt.outputs for attempt in run.attempts if attempt.outputs}
    if run.outputs and run.outputs.prefix.startswith(paths.run_data(run.id)):
        found[run.outputs.attempt] = run.outputs
    return dict(sorted(found.items()))


def merged(blobs: Blobs, run: Run, own: dict[int, Snapshot]) -> tuple[Manifest, list[Hidden]]:
    """Lay these attempts' outputs over one another, and the request's `outputs` over all."""
    manifests = {number: read_manifest(blobs, snapshot) for number, snapshot in own.items()}
    layers = {number: manifest.part(work=False) for number, manifest in manifests.items()}
    hidden, written_by = [], dict[str, int]()
    for number, layer in layers.items():
        for name in dict.fromkeys(file.name for file in layer.files):
            if name in written_by:
                hidden.append(Hidden(name, written_by[name], number))
            written_by[name] = number
    # These are restored for each attempt, so only their newest state counts.
    work = Manifest(files=[], pieces=[])
    if manifests:
        work = manifests[max(manifests)].part(work=True)
    if run.request and run.request.outputs and run.checkpoints:
        checkpoint_is_newer = run.checkpoints[-1].attempt > max(own, default=0)
        if checkpoint_is_newer or not work.entries:
            work = read_manifest(blobs, run.checkpoints[-1]).part(work=True)
    return overlay([*layers.values(), work]), hidden
