"""This module lists the runs that the command starts in a tracker, and finds them again.

The list is a file of JSON lines, in which a run's last line counts. All processes of a node share
the file, and the worker carries it from one attempt to the next.
"""

import fcntl
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO

from spotwake import pod_environment
from spotwake_trainer import protocol

_MOST_FACTS = 200
_RESTORE_SECONDS = 30


@dataclass(frozen=True)
class TrackerRun:
    """A TrackerRun is one run in W&B or MLflow."""

    tracker: str
    id: str
    process: str
    """This names the script that started the run, and that script's rank."""
    facts: list[str]
    """These digests of the run's name, settings and command line tell it from the other runs."""
    attempt: int
    """This is the last attempt that has logged to the run."""
    has_ended: bool = False


def attempt() -> int:
    return int(os.environ.get(pod_environment.ATTEMPT, "1"))


def describe(tracker: str, facts: Iterable[tuple[object, object]]) -> TrackerRun:
    """Describe a run that the script is about to start. Only digests of the facts are kept."""
    main = getattr(sys.modules["__main__"], "__spec__", None)
    script = main.name if main else Path(sys.argv[0]).name
    texts = [*(f"{name}={value}" for name, value in facts), *sys.argv[1:]][:_MOST_FACTS]
    digests = {hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8] for text in texts}
    process = f"{script} {os.environ.get('RANK', os.environ.get('LOCAL_RANK', '0'))}"
    return TrackerRun(tracker, "", process, sorted(digests), attempt())


def take_over(wanted: TrackerRun) -> TrackerRun | None:
    """Claim and return the earlier attempt's tracker run that `wanted` continues, if any.

    Names and settings often change between attempts, since they hold a timestamp or a flag to
    resume. So while an interrupted run is left, the closest run is taken. Otherwise only an equal
    one is.
    """
    with _locked() as file:
        latest = {(run.tracker, run.id): run for run in _runs_in(file)}.values()
        free = [
            run
            for run in latest
            if run.tracker == wanted.tracker
            and run.attempt < wanted.attempt
            and (run.id == wanted.id if wanted.id else run.process == wanted.process)
        ]
        if not wanted.id and all(run.has_ended for run in free):
            free = [run for run in free if run.facts == wanted.facts]
        found = min(free, key=lambda run: len(set(run.facts) ^ set(wanted.facts)), default=None)
        if found:
            _append(file, replace(found, attempt=wanted.attempt))
        return found


def note(run: TrackerRun) -> None:
    with _locked() as file:
        _append(file, run)


@contextmanager
def _locked() -> Iterator[IO[str]]:
    path = protocol.tracker_runs_beside(Path(os.environ[pod_environment.PROGRESS_FILE]))
    # The worker brings the earlier attempts' list back while the command is starting.
    end = time.monotonic() + _RESTORE_SECONDS
    while attempt() > 1 and not path.exists() and time.monotonic() < end:
        time.sleep(0.1)
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _runs_in(file: IO[str]) -> list[TrackerRun]:
    file.seek(0)
    return [TrackerRun(**json.loads(line)) for line in file]


def _append(file: IO[str], run: TrackerRun) -> None:
    file.write(json.dumps(asdict(run)) + "\n")
