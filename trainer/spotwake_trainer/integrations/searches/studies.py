"""This module has an Optuna study that is stored go through the same trials in every attempt.

A script that resumes runs again from its first line, with the same seeds, and its finished
trainings are loaded. A study in memory thus comes back to the trial that was under way. A stored
one has those trials already, and would add them once more. So a study in a file loses the trials
that this run has added. Any other keeps them, and its sampler gets a seed that it has not had.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna

from spotwake import pod_environment
from spotwake_trainer import protocol
from spotwake_trainer.integrations.searches import reports

# This system attribute of a study has the run that last created it, and its trial count then.
_NOTE = "spotwake"


def integrate() -> None:
    optuna.create_study = optuna.study.create_study = _replaying(optuna.create_study)
    reports.integrate()


def _replaying(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def create_study(*arguments: Any, **named: Any) -> Any:
        name = named.get("study_name")
        if not (name and named.get("storage")):  # no later attempt can come upon this study
            return create(*arguments, **named)
        storage = optuna.storages.get_storage(named["storage"])
        with _one_process_at_a_time(name, storage) as is_the_first:
            note = _note_in(name, storage)
            if note and is_the_first and _will_be_replayed(name, storage, note):
                study = _take_back(name, storage, note, lambda: create(*arguments, **named))
            else:
                study = create(*arguments, **named)
                if is_the_first:
                    note = {
                        **_this_script(),
                        "trials": len(study.trials),
                        "is_continued": bool(note),
                    }
                    storage.set_study_system_attr(storage.get_study_id_from_name(name), _NOTE, note)
            # Each call takes the next of the run's seeds, so a longer study gets another.
            for _ in range(note["trials"] if note and note["is_continued"] else 0):
                study.sampler.reseed_rng()
        return study

    return create_study


@contextmanager
def _one_process_at_a_time(name: str, storage: Any) -> Iterator[bool]:
    """Lock the study on this node, and yield whether this attempt has yet to create it."""
    digest = hashlib.sha256(f"{name} {_file_of(storage)}".encode(errors="replace")).hexdigest()
    progress = Path(os.environ[pod_environment.PROGRESS_FILE])
    with progress.with_name(f"study-{digest[:12]}").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield not os.fstat(file.fileno()).st_size
        file.write("created")


def _this_script() -> dict[str, str]:
    return {"run": os.environ.get(pod_environment.RUN_ID, ""), "program": Path(sys.argv[0]).name}


def _note_in(name: str, storage: Any) -> dict[str, Any] | None:
    try:
        study_id = storage.get_study_id_from_name(name)
    except KeyError:
        return None
    note: dict[str, Any] | None = storage.get_study_system_attrs(study_id).get(_NOTE)
    return note


def _file_of(storage: Any) -> str | None:
    """Return the path of the storage's SQLite or journal file, or None if it has no file."""
    backend = getattr(storage, "_backend", None)
    engine = getattr(backend, "engine", None)
    if engine is not None and engine.name == "sqlite":
        return str(engine.url.database)
    return getattr(backend, "_file_path", None)


def _will_be_replayed(name: str, storage: Any, note: dict[str, Any]) -> bool:
    """Return whether this script made the study's new trials, and their trainings have saves."""
    if not (_file_of(storage) and _this_script().items() <= note.items()):
        return False
    checkpoint = Path(os.environ[pod_environment.CHECKPOINT_DIR])
    saves = [*checkpoint.glob("spotwake-*.pt"), *checkpoint.glob(f"{protocol.TRAININGS}/*/*.pt")]
    times = [file.stat().st_mtime for file in saves]
    trials = storage.get_all_trials(storage.get_study_id_from_name(name))[note["trials"] :]
    for trial in (each for each in trials if each.datetime_start):
        end = trial.datetime_complete.timestamp() if trial.datetime_complete else math.inf
        if any(trial.datetime_start.timestamp() <= time <= end for time in times):
            return True
    return False


def _take_back(name: str, storage: Any, note: dict[str, Any], create: Callable[[], Any]) -> Any:
    """Create the study anew, with only what it had when this run first created it."""
    study_id = storage.get_study_id_from_name(name)
    trials, attributes = storage.get_all_trials(study_id), storage.get_study_user_attrs(study_id)
    storage.delete_study(study_id)
    study = create()
    storage.set_study_system_attr(storage.get_study_id_from_name(name), _NOTE, note)
    for key, value in attributes.items():
        study.set_user_attr(key, value)
    study.add_trials(trials[: note["trials"]])
    return study
