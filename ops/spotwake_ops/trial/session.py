"""This module runs a trial, from its request to its exit code."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from spotwake.client.checks import command_checks, variable_checks
from spotwake.client.submitting.uploads import files_for
from spotwake.model.request import Request
from spotwake.model.run import now
from spotwake_ops.output.console import FAILED, INTERRUPTED, say
from spotwake_ops.output.views import printable
from spotwake_ops.trial.advice import advice_for
from spotwake_ops.trial.comparison import compare_runs
from spotwake_ops.trial.evictions import Eviction
from spotwake_ops.trial.fitting import fitted
from spotwake_ops.trial.folders import results_folder, working_folder
from spotwake_ops.trial.local_run import LocalRun
from spotwake_ops.trial.verdict import Verdict, judge


def try_here(
    request: Request,
    eviction: Eviction | None,
    results: Path | None,
    *,
    compare: bool,
    ignored: Sequence[str],
) -> int:
    """Run the request, tell how it went, and return the exit code."""
    request = fitted(request)
    command_checks.check(request.command)
    variable_checks.check([request])
    files = files_for(request)
    run_id = f"{now().astimezone():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    with results_folder(results, run_id) as results, working_folder(files, request.nodes) as folder:
        local = LocalRun(run_id, request, files, folder)
        advice = advice_for(request, files.code)
        verdict: Verdict | None = None
        if compare:
            result, verdict = compare_runs(local, eviction, results, advice, ignored)
        else:
            result = local.run(eviction, results)
            if eviction:
                verdict = judge(result.run, result.logs, eviction, advice).with_a_caveat()
        if any(results.iterdir()):
            say(printable(f"Its outputs are in {results}"))
        if verdict:
            _show(verdict, request)
    is_good = result.run.state == "succeeded" and (not verdict or verdict.is_good)
    return INTERRUPTED if result.was_interrupted else 0 if is_good else FAILED


def _show(verdict: Verdict, request: Request) -> None:
    for line in [*verdict.evidence, str(verdict)]:
        # The evidence quotes the outputs, which unlike the log have not been masked.
        for secret in filter(None, (os.environ[name] for name in request.secrets)):
            line = line.replace(secret, "***")
        print(printable(line), flush=True)
