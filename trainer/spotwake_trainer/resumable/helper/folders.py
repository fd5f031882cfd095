"""This module chooses each Resumable's folder, so that no training loads another's save."""

import atexit
import os
import sys
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from spotwake import pod_environment
from spotwake_trainer import protocol, seeds
from spotwake_trainer.resumable.checking import beginning
from spotwake_trainer.resumable.checking.beginning import Beginning
from spotwake_trainer.resumable.helper import data_samples
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.ranks import Ranks
from spotwake_trainer.resumable.saving.peeking import peek
from spotwake_trainer.resumable.saving.saver import State, stored_in


@dataclass(frozen=True)
class Origin:
    """An Origin identifies a training before its first step: settings, seed, command and data."""

    beginning: Beginning
    seed: int
    command: str
    data: dict[str, str]


@dataclass
class Training:
    """A Training is what one or more Resumables of this process train, with its folder."""

    folder: Path
    origin: Origin
    models: weakref.WeakSet[torch.nn.Module]
    names: frozenset[str]
    asked: Path
    turn: int
    """This many trainings that asked for the same folder had ended before this one."""
    has_begun: bool = False
    has_ended: bool = False


_trainings: dict[Path, list[Training]] = {}
"""This has the trainings of this process, by the folder that all of their saves are in."""


def training_for(asked: Path, objects: Mapping[str, object], ranks: Ranks) -> Training:
    """Return the training of these objects, given the folder that the script has named.

    On the platform, the first training has the checkpoint folder itself. All others lie inside it.
    """
    root = Path(os.environ.get(pod_environment.CHECKPOINT_DIR) or asked)
    known = _trainings.setdefault(root.absolute(), [])
    models = weakref.WeakSet(each for each in objects.values() if isinstance(each, torch.nn.Module))
    last = next((each for each in reversed(known) if each.asked == asked), None)
    if last and not last.models.isdisjoint(models):
        return last
    names = frozenset(objects)
    turn = last.turn + (last.has_ended and last.names == names) if last else 0
    folders_asked = list(dict.fromkeys([*(each.asked for each in known), asked]))
    name = f"helper-{folders_asked.index(asked) + 1}" + (f"-turn-{turn + 1}" if turn else "")
    usual = root if name == "helper-1" else root / protocol.TRAININGS / name
    command, data = data_samples.digest(sys.argv), data_samples.of_the_script()
    origin = ranks.gather(Origin(beginning.of(objects), torch.initial_seed(), command, data))[0]
    training = Training(usual, origin, models, names, asked, turn)
    if ranks.own == 0:
        others = sorted((root / protocol.TRAININGS).glob(f"{name}-{'[0-9a-f]' * 12}"))
        apart = root / protocol.TRAININGS / f"{name}-{data_samples.digest(origin)}"
        training.folder = _choose(training, [usual, *others], apart, ranks.count)
        _claim(training.folder)
    training.folder = root / ranks.gather(training.folder.relative_to(root))[0]
    known.append(training)
    return training


def _choose(training: Training, folders: list[Path], apart: Path, rank_count: int) -> Path:
    """Return the folder that has the training's save, or else `folders[0]` if free, or `apart`."""
    saves = {each: peek(stored[-1]) for each in folders if (stored := stored_in(each))}
    origin, usual = training.origin, folders[0]
    alike = {
        each: saved for each, saved in saves.items() if _begins_alike(saved, origin, rank_count)
    }
    for folder, saved in alike.items():
        if not _other_inputs(saved, origin):
            return folder
    by_this_command = {k: v for k, v in alike.items() if v.get("command") == origin.command}
    for folder, saved in (by_this_command or alike).items():
        if _is_run_again(saved, origin, _is_claimed(folder)):
            return folder
    if not (first := saves.get(usual)):
        return apart if _is_claimed(usual) else usual
    if first["objects"].keys() != training.names:
        return usual  # and loading it is refused
    _warn_of_a_new_training(training, first)
    return apart


def _begins_alike(saved: State, origin: Origin, rank_count: int) -> bool:
    if "beginning" not in saved or beginning.is_on_purpose(saved["run"]):
        return True
    # Scripts scale their rate with the number of ranks.
    return len(saved["random"]) != rank_count or saved["beginning"] == origin.beginning


def _other_inputs(saved: State, origin: Origin) -> list[str]:
    data = saved.get("data", {})
    has_other_data = any(data.get(name, each) != each for name, each in origin.data.items())
    has_another_seed = saved.get("seed", origin.seed) != origin.seed
    return ["the seed"] * has_another_seed + ["the data"] * has_other_data


def _is_run_again(saved: State, origin: Origin, is_claimed: bool) -> bool:
    """Return whether a save with another seed or other data is this program's all the same.

    A script may draw its seed from the clock. If its data differs, the probe stops the run.
    """
    has_ended = saved["loop_has_ended"] and not beginning.is_on_purpose(saved["run"])
    if not (has_ended or is_claimed):
        return True
    # Off the platform, people give a finished training more epochs by running it again.
    is_this_command = saved.get("command") in (None, origin.command) or not saved["run"]
    if saved["seed"] == origin.seed or not is_this_command:
        return False
    if has_ended:
        return not (is_claimed or seeds.are_repeatable())
    # A shell's loop has started the program again after a crash.
    return seeds.is_ours(origin.seed) or not seeds.are_repeatable()


def _warn_of_a_new_training(training: Training, saved: State) -> None:
    found = beginning.differences(saved["beginning"], training.origin.beginning)
    text = (
        "A training starts at step 0 in a new folder, since it differs from the saved one in "
        f"{', '.join(found or _other_inputs(saved, training.origin))}. To go on from a save with "
        "other settings, use `spotwake submit --from`, or off the platform set SPOTWAKE_RUN_ID "
        "to a new name"
    )
    if saved["loop_has_ended"] and saved["run"]:
        # This is the command's next program, unless it only meant to load the model.
        atexit.register(lambda: None if training.has_begun else warn(text))
    else:
        warn(text)


def _claim(folder: Path) -> None:
    if claim := _claim_on(folder):
        claim.write_text(str(os.getpid()))


def _is_claimed(folder: Path) -> bool:
    """Return whether another program of this attempt has taken the folder."""
    claim = _claim_on(folder)
    return bool(claim and claim.exists() and claim.read_text() != str(os.getpid()))


def _claim_on(folder: Path) -> Path | None:
    progress = os.environ.get(pod_environment.PROGRESS_FILE)
    name = f"claim-{data_samples.digest(folder.absolute())}"
    return Path(progress).with_name(name) if progress else None
