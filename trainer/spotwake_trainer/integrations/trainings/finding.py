"""This module finds a training's save among the saves of all the command's trainings."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.integrations.files import first_look, listings, repeated_rows
from spotwake_trainer.integrations.trainings import released, start
from spotwake_trainer.integrations.trainings.start import Start
from spotwake_trainer.resumable.checking import beginning
from spotwake_trainer.resumable.progress import warn
from spotwake_trainer.resumable.saving.saver import stored_in

# A save has its Start too. This copy can be read before the script's own classes exist.
_START_NAME = "spotwake-start"
# This matches the trainings' folders, and not the helper's, which lie beside them.
_OUR_FOLDERS = "[0-9a-f]*"
_claimed_off_the_platform = set[str]()
_with_hidden_folders: list[Start] = []


def root(folder: str | Path) -> Path:
    return Path(os.environ.get(pod_environment.CHECKPOINT_DIR) or folder, protocol.TRAININGS)


@cache
def start_as_before() -> str:
    """Hide restored files, so that the code before the training runs as in the first attempt.

    Return a name that tells this process from the command's other processes.
    """
    claimed, command = _claimed(), start.command()
    process = f"{start.program()} after {len(claimed)}"
    if checkpoint := os.environ.get(pod_environment.CHECKPOINT_DIR):
        saves = _saves_in(root(checkpoint))
        output = os.environ.get(pod_environment.OUTPUT_DIR)
        first_look.take(map(Path, filter(None, [Path.cwd(), output, checkpoint])))
        if saves:
            repeated_rows.note_the_ends(first_look.paths())
        for file, began in saves.items():
            if began and began.command[0] == command[0] and file.parent.name not in claimed:
                _hide_the_folders(began, _has_finished(file))
        old = [file for file, began in saves.items() if not began or began.is_from_a_release]
        released.restore_the_first_generators(old, process)
    return process


def reveal_the_skipped(saved: Start | None) -> None:
    """Stop hiding the folders of the trainings before `saved`, or of all if it is None."""
    for began in _with_hidden_folders:
        if not saved or began.number < saved.number:
            listings.reveal(began.folders)


def claim_a_folder(folder: Path, now: Start, released_name: str) -> str:
    """Claim the folder that has this training's save, or else a new one, and return its name."""
    claimed = _claimed()
    now.number = len(claimed)
    saves = {f: began for f, began in _saves_in(folder).items() if f.parent.name not in claimed}
    new = (f"{beginning.digest(now.beginning)}-{turn}" for turn in itertools.count(1))
    unused = (name for name in new if not stored_in(folder / name))
    name = next(filter(claim, itertools.chain(_suited(saves, now, released_name), unused)))
    if not stored_in(folder / name):
        _warn_of_one_passed_over(saves, now)
    return name


def claim(name: str) -> bool:
    """Take a training's folder for this attempt. Return False if another training has."""
    if not (claims := _claims()):
        is_new = name not in _claimed_off_the_platform
        _claimed_off_the_platform.add(name)
        return is_new
    claims.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (claims / name).touch(exist_ok=False)
        return True
    return False


def write_the_start(folder: Path, began: Start) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{_START_NAME}{protocol.PARTIAL_SUFFIX}"
    partial.write_text(json.dumps(asdict(began)))
    partial.replace(folder / _START_NAME)


def _hide_the_folders(began: Start, has_finished: bool) -> None:
    folders, is_awaited = began.folders, began.command == start.command()
    # With other arguments, the program may be one that uses the model and does not train it.
    if not is_awaited:
        if has_finished:
            return
        if beginning.is_on_purpose(began.run):
            folders = {folder: [] for folder in folders}  # which then list as empty, but exist
    listings.hide(folders, is_awaited=is_awaited)
    _with_hidden_folders.append(began)


def _suited(saves: dict[Path, Start | None], now: Start, released_name: str) -> Iterator[str]:
    """Yield the names of the folders that this training may resume from, the best match first."""
    described = [(file, began) for file, began in saves.items() if began]
    for file, began in sorted(described, key=lambda each: each[1].number):
        if not now.differences_from(began):
            yield file.parent.name
    old = [file.parent.name for file, began in saves.items() if not began]
    yield from sorted((n for n in old if n.startswith(released_name)), key=lambda n: (len(n), n))
    for file, began in sorted(described, key=lambda each: -each[0].stat().st_mtime):
        if began.number == now.number and _goes_on_from(now, began, _has_finished(file)):
            yield file.parent.name


def _goes_on_from(now: Start, saved: Start, has_finished: bool) -> bool:
    """Return whether a training resumes from a save even though their Starts differ."""
    if not now.has_the_layers_of(saved):
        return False
    is_alike = now.beginning == saved.beginning
    if beginning.is_on_purpose(saved.run):
        # A finished training leaves no step to which other settings could apply.
        return is_alike or not has_finished or now.length != saved.length
    if now.ranks != saved.ranks:  # scripts scale their rate and their batches by that number
        return now.has_the_weights_of(saved)
    is_allowed = os.environ.get(pod_environment.ALLOW_INEXACT_RESUME, "0") not in ("", "0")
    # The probe then shows whether other data or other frozen weights make a difference.
    # A script may draw its seed anew in each attempt, as from `os.urandom`.
    return (now.differs_only_in_seeds_from(saved) or is_allowed) and not has_finished


def _warn_of_one_passed_over(saves: dict[Path, Start | None], now: Start) -> None:
    for file, began in saves.items():
        if not began:
            if not _has_finished(file):
                warn("A training starts from step 0, since the saved one had other settings")
        elif began.number == now.number and (differences := now.differences_from(began)):
            said = "A training starts from step 0, since it differs from the saved one in "
            said += ", ".join(differences)
            if beginning.is_on_purpose(began.run):
                warn(f"{said}. To train on from that, keep its layers and give it steps to take")
            elif not _has_finished(file):
                warn(f"{said}. Keep that the same in every attempt, or set allow_inexact_resume")


def _saves_in(folder: Path) -> dict[Path, Start | None]:
    """Map each training's newest save to its Start, or to None if an old release wrote none."""
    found: dict[Path, Start | None] = {}
    for files in filter(None, map(stored_in, folder.glob(_OUR_FOLDERS))):
        copy = files[-1].with_name(_START_NAME)
        found[files[-1]] = Start(**json.loads(copy.read_text())) if copy.exists() else None
    return found


def _has_finished(file: Path) -> bool:
    return file.name == protocol.FINISHED_NAME


def _claims() -> Path | None:
    """Return a folder that all of the node's processes share, and that no attempt inherits."""
    progress = os.environ.get(pod_environment.PROGRESS_FILE)
    return Path(progress).with_name("trainings") if progress else None


def _claimed() -> set[str]:
    claims = _claims()
    return {path.name for path in claims.glob("*")} if claims else set(_claimed_off_the_platform)
