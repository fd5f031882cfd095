"""This module restores the helper's checkpoint of any release, on any number of ranks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from spotwake import pod_environment
from spotwake_trainer.resumable import devices, in_place, random_state
from spotwake_trainer.resumable.checking import beginning, settings
from spotwake_trainer.resumable.checkpoint import SHARDED_FORMAT, Checkpoint, RankState, Stateful
from spotwake_trainer.resumable.data import loaders
from spotwake_trainer.resumable.data.data_position import Place
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.random_state import RandomState
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.peeking import peek
from spotwake_trainer.resumable.saving.saver import State, load, stored_in
from spotwake_trainer.resumable.sharded import detection
from spotwake_trainer.resumable.sharded.parts import read_parts
from spotwake_trainer.resumable.state.holders.arrays import Numbers
from spotwake_trainer.resumable.state.ownership import READERS


def newest_in(folder: Path, ranks: Ranks) -> Path | None:
    """Return the checkpoint to resume from, or raise on all ranks unless all have the same."""
    stored = stored_in(folder)
    found = ranks.gather(stored[-1].name if stored else "no checkpoint")
    if other := next((rank for rank, name in enumerate(found) if name != found[0]), None):
        raise ValueError(
            f"Rank 0 finds {found[0]} in {folder}, but rank {other} finds {found[other]}. Nodes "
            "share no disk, and get one another's files only when an attempt starts. Give each "
            "Resumable its own `folder`, or set SPOTWAKE_CHECKPOINT_DIR for each program to a "
            "subfolder of its present value. Off the platform, save to a shared disk."
        )
    return stored[-1] if stored else None


@dataclass(frozen=True)
class Restored:
    """Restored has what a checkpoint holds besides the objects, and how it came to be loaded."""

    saved: Checkpoint
    file: Path
    changed_on_purpose: str | None
    """This says why training is not meant to go on exactly as it would have."""


def restore(
    folder: Path, objects: Mapping[str, Stateful], ranks: Ranks, own_settings: settings.Settings
) -> Restored | None:
    """Load the newest checkpoint into the objects, and return what else it holds."""
    if not (file := newest_in(folder, ranks)):
        return None
    state = load(file)
    if state["format"] > SHARDED_FORMAT:
        raise ValueError(f"{file} is from a later release. Upgrade spotwake.")
    if state["objects"].keys() != objects.keys():
        raise ValueError(
            f"{file} holds {sorted(state['objects'])}, but Resumable was given "
            f"{sorted(objects)}. Pass the same objects, or move the file to start anew."
        )
    count = len(state["random"])
    now, at_epoch_start = deepcopy(state["random"][ranks.own % count])
    own = RankState(now, **deepcopy(state["ranks"][ranks.own % count]) if "ranks" in state else {})
    if at_epoch_start and not own.place:
        own.place = _first_releases_place(state["position"], at_epoch_start, now)
    shared = {name: state[name] for name in vars(Checkpoint()) if name in state}
    saved = Checkpoint(**shared, own=own)
    on_purpose = None
    if count != ranks.count:
        on_purpose = f"the save was made by {count} ranks, and there are now {ranks.count}"
        if own.epoch_start:
            own.epoch_start["random"] = None
        readers = [name for name, each in objects.items() if isinstance(each, READERS)]
        objects = {name: each for name, each in objects.items() if name not in readers}
        if ranks.own == 0:
            _warn_of_another_count(saved, count, ranks.count, readers)
        # A position in one rank's data means nothing once another number of ranks shares the data.
        own.place, saved.position = None, saved.position if saved.epoch_trained else 0
        fresh = ranks.gather(random_state.random_state())
        if ranks.own >= count:
            own.random = random_state.for_a_new_rank(fresh[ranks.own], fresh[0], now)
    _load(
        {name: each for name, each in objects.items() if name not in saved.rebuilt},
        state,
        file,
        ranks,
    )
    for name in saved.rebuilt:
        if isinstance(model := objects[name], torch.nn.Module):
            load_what_fits(model, state["objects"][name])
    if beginning.is_on_purpose(saved.run):
        on_purpose = on_purpose or "the save is another run's, and this run keeps its own settings"
        settings.take_the_new(objects, saved.settings, own_settings)
        if ranks.gather(saved.seed not in (None, torch.initial_seed()))[0]:
            own.random = random_state.random_state()
            if own.place:
                own.place["now"]["random"] |= {k: v for k, v in own.random.items() if k != "loader"}
    return Restored(saved, file, on_purpose)


def layout_of(value: object) -> list[object]:
    """Return a fingerprint of a model's layers, or of an optimizer's parameter groups."""
    if isinstance(value, torch.optim.Optimizer):
        return [list(map(id, group["params"])) for group in value.param_groups]
    modules = value.modules() if isinstance(value, torch.nn.Module) else []
    return [
        (*each._buffers, *each._parameters, *map(id, each._parameters.values())) for each in modules
    ]


def marks_of(objects: Mapping[str, Stateful]) -> object:
    """Return a fingerprint of the objects' weights, settings and optimizer states."""
    modules = [each for each in objects.values() if isinstance(each, torch.nn.Module)]
    tensors = [each for module in modules for each in (*module.parameters(), *module.buffers())]
    optimizers = [each for each in objects.values() if isinstance(each, torch.optim.Optimizer)]
    return (
        [0 if each.is_inference() else each._version for each in tensors],
        # A fused optimizer and a replayed CUDA graph leave the versions as they are.
        [Numbers(getattr(each, "_local_tensor", each), 0).noted for each in tensors],
        [list(map(id, each.state.values())) for each in optimizers],
        repr(settings.of(objects)),
    )


def load_again(restored: Restored, objects: Mapping[str, Stateful], ranks: Ranks) -> None:
    """Load the objects again, to undo the changes of code that a resume runs a second time.

    Such code steps a scheduler at the top of an epoch, say, or lowers the rate between two loops.
    After `changed_on_purpose` it may be applying a new setting, so only modules are loaded.
    """
    wanted = {
        name: each
        for name, each in objects.items()
        if name not in restored.saved.rebuilt
        if isinstance(each, torch.nn.Module)
        or not (restored.changed_on_purpose or isinstance(each, (*READERS, Iterable)))
    }
    _load(wanted, load(restored.file), restored.file, ranks)


def load_the_rebuilt(
    restored: Restored,
    objects: Mapping[str, Stateful],
    ranks: Ranks,
    own_settings: settings.Settings,
) -> None:
    """Load the objects whose layers or groups training had changed, once those are restored."""
    if rebuilt := {name: objects[name] for name in restored.saved.rebuilt}:
        _load(rebuilt, load(restored.file), restored.file, ranks)
        if beginning.is_on_purpose(restored.saved.run):
            settings.take_the_new(rebuilt, restored.saved.settings, own_settings)


def _load(objects: Mapping[str, Stateful], state: State, file: Path, ranks: Ranks) -> None:
    for name, on_the_cpu in _states_for(objects, state, file, ranks):
        its_state = devices.moved_back(on_the_cpu, state.get("gpus", {}).get(name, {}))
        value, replaced = objects[name], state.get("replaced", {}).get(name)
        if isinstance(value, torch.optim.Optimizer) and replaced is not None:
            in_place.load_optimizer(value, its_state, replaced)
        else:
            value.load_state_dict(its_state)


def load_what_fits(model: torch.nn.Module, saved: State) -> None:
    """Load only the saved tensors whose names and shapes the model already has."""
    shapes = {name: getattr(each, "shape", None) for name, each in model.state_dict().items()}
    fitting = {k: v for k, v in saved.items() if shapes.get(k, ...) == getattr(v, "shape", None)}
    model.load_state_dict(fitting, strict=False)


def _states_for(
    objects: Mapping[str, Stateful], state: State, file: Path, ranks: Ranks
) -> Iterator[tuple[str, Any]]:
    weights = [weight for each in objects.values() for weight in detection.weights_of(each)]
    sharded, count = list(filter(detection.is_dtensor, weights)), len(state["random"])
    if count > 1 and detection.leaves(state["objects"], detection.is_dtensor):
        raise ValueError(
            f"{file} has only the first rank's shards, as the first release saved them. Move the "
            "file to start anew."
        )
    if not (sharded or "parts" in state):
        for name, value in objects.items():
            # A module copies the state that it is given. Other objects may keep it, and with it the
            # mapped file.
            saved = state["objects"][name]
            yield name, saved if isinstance(value, torch.nn.Module) else deepcopy(saved)
        return
    # The import is here, since it takes a second that unsharded scripts need not wait.
    from spotwake_trainer.resumable.sharded.assembling import as_one_part, assembled

    parts = read_parts(file.with_name(state["parts"]), count) if "parts" in state else []
    a_weight = next(iter(sharded or weights), None)
    for name, value in objects.items():
        own = [part[name] for part in parts] or [state["objects"][name]]
        if not (parts or isinstance(value, READERS)):
            own = [as_one_part(value, own[0])]
        yield name, assembled(name, value, own, ranks.own, a_weight)


def _warn_of_another_count(saved: Checkpoint, before: int, now: int, readers: list[str]) -> None:
    said = [
        f"The checkpoint was saved by {before} ranks, and there are now {now}. Weights and "
        "optimizer are as they were, but batches and random numbers will differ"
    ]
    if saved.position and not saved.epoch_trained:
        said.append("The epoch begins again at its first batch")
    if saved.position or saved.epoch:
        said.append("Epochs have another length, and a scheduler keeps its old total of steps")
    if readers:
        said.append(f"{', '.join(readers)} begins again at its first sample")
    if now > before:
        said.append("New ranks get copies of what earlier ones had saved")
    warn(". ".join(said))


def place_in(saved: Checkpoint, loader: object, objects: Mapping[str, Stateful]) -> Place | None:
    place, seeker = saved.own.place, loaders.seeker_of(loader)
    # The first release kept a loader's state only if it was named, and then as any other object.
    if place and not place["seekers"] and any(seeker is each for each in objects.values()):
        return {**place, "seekers": [seeker.state_dict()]}
    return place


def start_as_before() -> None:
    folder = os.environ.get(pod_environment.CHECKPOINT_DIR)
    stored = stored_in(Path(folder)) if folder else []
    random_state.start_with(peek(stored[-1]).get("random_at_start", []) if stored else [])


def _first_releases_place(position: int, start: RandomState, now: RandomState) -> Place:
    return {
        "position": position,
        "start": {"random": start, "iterations": [], "parts": [], "kept_workers": []},
        "now": {"random": now, "iterations": []},
        "random_at": {},
        "draws": {},
        "seekers": [],
        "first_batch": None,
    }
