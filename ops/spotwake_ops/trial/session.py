"""Run a trial, from its request to its exit code."""

import secrets
from pathlib import Path

from spotwake.client.checks import command_checks
from spotwake.client.results import fetching
from spotwake.client.submitting.uploads import files_for, upload_files
from spotwake.model.request import Request
from spotwake.model.run import Run, now
from spotwake.storage.blobs import Blobs
from spotwake.storage.folder_blobs import FolderBlobs
from spotwake.storage.records.runs import Runs
from spotwake.storage.snapshots import outputs
from spotwake.storage.streams.logs import read_log
from spotwake_ops.output.console import FAILED, INTERRUPTED, say
from spotwake_ops.output.views import printable
from spotwake_ops.trial.attempts import run_an_attempt
from spotwake_ops.trial.fitting import fitted
from spotwake_ops.trial.folders import results_folder, working_folder
from spotwake_ops.trial.pod import new_pod
from spotwake_ops.trial.verdict import judge


def try_here(request: Request, evict_after: float | None, results: Path | None) -> int:
    """Run the request, tell how it went, and return the exit code."""
    request = fitted(request)
    command_checks.check(request.command)
    files = files_for(request)
    run_id = f"{now().astimezone():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    with results_folder(results, run_id) as results, working_folder(files) as folder:
        container = folder / "container"
        runs = Runs(blobs := FolderBlobs(container))
        stored = request.model_copy(update=upload_files(blobs, request, files))
        runs.open(Run(id=run_id, request=stored))

        def attempt(evict_after: float | None) -> bool:
            return run_an_attempt(container, run_id, new_pod(folder, request.secrets), evict_after)

        interrupted = attempt(evict_after)
        if evict_after and not interrupted and runs.read(run_id).attempts[0].outcome == "evicted":
            say("Starting again with an empty disk, as on the next node.")
            interrupted = attempt(None)
        run = runs.read(run_id)
        # The results are kept before any message is printed, which fails if the terminal has gone.
        has_results = _keep_the_results(blobs, run, results)
        _tell_how_it_ended(run, interrupted)
        if has_results:
            say(printable(f"Its outputs are in {results}"))
        is_good = run.state == "succeeded"
        if evict_after:
            verdict = judge(run, [_log(blobs, run, each.number) for each in run.attempts])
            print(f"{verdict.finding}. {verdict.detail}", flush=True)
            is_good &= verdict.resumed
    return INTERRUPTED if interrupted else 0 if is_good else FAILED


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


def _keep_the_results(blobs: Blobs, run: Run, folder: Path) -> bool:
    if not outputs.merged(blobs, run, outputs.by_attempt(run)).manifest.files:
        return False
    fetching.fetch(blobs, run, folder, attempt=None, checkpoint=False, only=[])
    return True


def _log(blobs: Blobs, run: Run, attempt: int) -> str:
    return b"".join(read_log(blobs, run.id, attempt)).decode(errors="replace")
