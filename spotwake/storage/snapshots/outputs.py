"""This module merges a run's outputs into one folder, with later attempts' files on top."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from spotwake.errors import SpotwakeError
from spotwake.model.formats.manifest import Manifest, overlay
from spotwake.model.run import Run, Snapshot
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots.snapshots import read_manifest

ASIDE = "SPOTWAKE_OUTPUT_DIR/"
"""A file of the output folder goes here if one of the request's `outputs` has its name."""
CHECKPOINT_ASIDE = "SPOTWAKE_CHECKPOINT_DIR/"
"""A file of the checkpoint folder goes here if one of the request's `outputs` has its name."""


@dataclass(frozen=True)
class Hidden:
    """A file of one attempt is hidden when a later attempt has written a file of the same name."""

    name: str
    earlier: int
    later: int


@dataclass(frozen=True)
class Merged:
    """This is the folder that `fetch` writes, with the files whose names collided in it."""

    manifest: Manifest
    hidden: list[Hidden]
    set_aside: list[str]
    by_node: list[str] = field(default_factory=list)
    """These files went into a folder named for their node, since another node has their name."""


def by_attempt(run: Run) -> dict[int, Snapshot]:
    """Return each attempt's own outputs, by the attempt's number."""
    return {attempt.number: attempt.outputs for attempt in run.attempts if attempt.outputs}


def merged(blobs: Blobs, run: Run, own: dict[int, Snapshot]) -> Merged:
    """Merge these attempts' outputs, with later files winning, and add the request's `outputs`."""
    return _side_by_side([of_one_node(blobs, run, own, node) for node in range(run.nodes)])


def of_one_node(blobs: Blobs, run: Run, own: dict[int, Snapshot], node: int) -> Merged:
    parts = {number: whole.parts[node] for number, whole in own.items() if node in whole.parts}
    checkpoint = _with_the_work(run)
    return _in_layers(blobs, parts, checkpoint and checkpoint.parts.get(node))


def _with_the_work(run: Run) -> Snapshot | None:
    return run.checkpoints[-1] if run.request and run.request.outputs and run.checkpoints else None


def _in_layers(blobs: Blobs, own: dict[int, Snapshot], checkpoint: Snapshot | None) -> Merged:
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
    if checkpoint and (checkpoint.attempt > max(own, default=0) or not work.entries):
        work = read_manifest(blobs, checkpoint).part(work=True)
    return _together(overlay(list(layers.values())), work, hidden)


def of_one_attempt(blobs: Blobs, own: Snapshot) -> Merged:
    parts = ({1: own.parts[n]} if n in own.parts else {} for n in range(max(own.parts) + 1))
    return _side_by_side([_in_layers(blobs, part, None) for part in parts])


def of_a_checkpoint(blobs: Blobs, checkpoint: Snapshot) -> Merged:
    """Return the checkpoint folder's files, and the request's `outputs` among them."""
    found = of_one_attempt(blobs, checkpoint)
    if not found.set_aside:
        return found
    manifest = found.manifest.renamed(lambda name: name.replace(ASIDE, CHECKPOINT_ASIDE))
    return replace(found, manifest=manifest)


def as_an_input(blobs: Blobs, run: Run, *, checkpoint: bool) -> Manifest:
    """Return a run's checkpoint or outputs for a run:// input. Raise if it has none."""
    if checkpoint:
        return of_a_checkpoint(blobs, run.require_a_checkpoint()).manifest
    if not (manifest := merged(blobs, run, by_attempt(run)).manifest).files:
        instead = f" Its checkpoint is run://{run.id}/checkpoint." if run.checkpoints else ""
        raise SpotwakeError(
            f"The run {run.id} has no outputs. Those are what its command writes to "
            f"$SPOTWAKE_OUTPUT_DIR, or to the paths that its request lists as `outputs`.{instead}"
        )
    return manifest


def _side_by_side(nodes: list[Merged]) -> Merged:
    """Merge the nodes' files. Where files of one name differ, the lowest node's keeps the name."""
    layers, moved, taken = [], [], dict[str, object]()
    for node, each in enumerate(nodes):
        contents = each.manifest.contents()
        others = {name for name, held in contents.items() if taken.setdefault(name, held) != held}
        layers.append(each.manifest.renamed(partial(_under, f"node-{node}/", others)))
        moved += [f"node-{node}/{name}" for name in sorted(others)]
    hidden = [file for each in nodes for file in each.hidden]
    set_aside = sorted({name for each in nodes for name in each.set_aside})
    return Merged(overlay(layers[::-1]), hidden, set_aside, moved)


def _under(folder: str, moving: set[str], name: str) -> str:
    return folder + name if name in moving else name


def _together(output_folder: Manifest, work: Manifest, hidden: list[Hidden]) -> Merged:
    in_both = {each.name for each in output_folder.entries} & {each.name for each in work.entries}
    folders = [{each.name for each in part.folders or []} for part in (output_folder, work)]
    taken = in_both - (folders[0] & folders[1])

    def new_name(name: str) -> str:
        must_move = name in taken or any(str(up) in taken for up in PurePosixPath(name).parents)
        return ASIDE + name if must_move else name

    if taken:
        output_folder = output_folder.renamed(new_name)
    return Merged(overlay([output_folder, work]), hidden, sorted(taken))
