"""This module takes one run through its attempts on this machine."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from spotwake.client.results import fetching
from spotwake.client.submitting.uploads import LocalFiles, upload_files
from spotwake.model.request import Request
from spotwake.model.run import Run
from spotwake.storage import paths
from spotwake.storage.blobs import Blobs
from spotwake.storage.folder_blobs import FolderBlobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import outputs
from spotwake.storage.streams.logs import read_log
from spotwake_ops.output.console import say
from spotwake_ops.output.views import printable
from spotwake_ops.trial.attempts import run_an_attempt
from spotwake_ops.trial.evictions import Eviction
from spotwake_ops.trial.pod import new_pods
from spotwake_ops.trial.printed_counts import Counter, StepWatch


@dataclass(frozen=True)
class Result:
    """A Result holds a local run's record and logs, after its storage folder has been deleted."""

    run: Run
    logs: list[str]
    """This has node 0's log of each attempt."""
    lasting_counters: set[Counter]
    """These counters rose over time in the first attempt's output, unlike those of a summary."""
    was_interrupted: bool
    has_outputs: bool


class LocalRun:
    """A LocalRun can be run several times, each time as if it had just been submitted.

    Each time it has the same id, time of submission, paths, files and commits on the hub. The first
    two decide the run's seed.
    """

    def __init__(self, run_id: str, request: Request, files: LocalFiles, folder: Path) -> None:
        self._folder, self._request = folder, request
        self._submitted = FolderBlobs(folder / "submitted")
        stored = request.model_copy(update=upload_files(self._submitted, request, files))
        self._run = Run(id=run_id, request=stored)

    def run(self, eviction: Eviction | None, results: Path) -> Result:
        """Run to the end, put the outputs into `results`, and print how the run ended.

        With `eviction`, the first attempt is evicted, and the run resumes on an empty disk.
        """
        run_id, container = self._run.id, self._folder / "container"
        shutil.copytree(self._folder / "submitted", container, copy_function=_link)
        runs = Runs(blobs := FolderBlobs(container))
        runs.open(self._run.model_copy(deep=True))

        watches = list[StepWatch]()

        def attempt(eviction: Eviction) -> bool:
            watches.append(StepWatch(eviction.at_step, eviction.counter))
            pods = new_pods(self._folder, container, self._request)
            return run_an_attempt(container, run_id, pods, eviction, watches[-1])

        interrupted = attempt(eviction or Eviction())
        while eviction and not interrupted and runs.read(run_id).state == "queued":
            say("Starting again with an empty disk, as on the next node.")
            interrupted = attempt(Eviction())
        run = runs.read(run_id)
        # The results are kept before any message is printed, which fails if the terminal has gone.
        has_outputs = _keep_the_outputs(blobs, run, results)
        _tell_how_it_ended(run, interrupted)
        logs = [b"".join(read_log(blobs, run_id, each.number)) for each in run.attempts]
        for pin in blobs.names(paths.REVISIONS):
            self._submitted.create(pin, blobs.read(pin))
        shutil.rmtree(container)
        texts = [log.decode(errors="replace") for log in logs]
        return Result(run, texts, watches[0].lasting, interrupted, has_outputs)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        shutil.copy2(source, target)


def _tell_how_it_ended(run: Run, interrupted: bool) -> None:
    for warning in run.warnings:
        say(printable(f"warning: {warning}"))
    if run.state == "succeeded":
        say("The run succeeded.")
    elif interrupted:
        say("The run was stopped.")
    elif run.code == "max-runtime" and run.request:
        # The recorded reason advises `spotwake retry`, which needs a platform.
        limit = run.request.max_runtime
        say(f"The run did not succeed: stopped at its max_runtime of {limit:g} s.")
    else:
        # The reason's other lines are the end of the log, which has just been shown.
        reason = (run.reason or "").partition("\n")[0]
        say(printable(f"The run did not succeed: {reason}."))


def _keep_the_outputs(blobs: Blobs, run: Run, folder: Path) -> bool:
    if not outputs.merged(blobs, run, outputs.by_attempt(run)).manifest.files:
        return False
    fetching.fetch(blobs, run, folder, attempt=None, checkpoint=False, only=[])
    return True
