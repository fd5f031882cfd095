"""The command keeps its conventions, and a drill that would prove nothing fails."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from spotwake import Run, SpotwakeError
from spotwake.model.run import now
from spotwake.model.summary import Summary
from spotwake_ops.checks.drill import check_recovery
from spotwake_ops.output import views
from support.memory_blobs import an_attempt

FOLDER = Path(sys.executable).parent


def spotwake(*arguments, **env):
    environment = {**os.environ, "PATH": str(FOLDER), "SPOTWAKE_CONNECTION": "", **env}
    return subprocess.run(["spotwake", *arguments], env=environment, capture_output=True, text=True)


def test_help_and_version_load_no_azure_sdk():
    assert spotwake("--version").stdout == f"spotwake {metadata.version('spotwake')}\n"
    shown = spotwake("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "preflight" in shown.stdout
    assert "azure" not in shown.stderr
    assert "pydantic" not in shown.stderr


def test_the_shell_completes_commands():
    completion = {"_SPOTWAKE_COMPLETE": "complete_bash", "COMP_CWORD": "1"}
    offered = spotwake(COMP_WORDS="spotwake re", **completion).stdout.split()
    assert sorted(offered) == ["report", "resume", "retry"]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["list"], 1, "the pulumi command is not installed"),
        (["list", "--connection", "missing.json"], 1, "pulumi stack output connection"),
        (["submit", "missing.yaml"], 1, "Cannot read missing.yaml"),
        (["report", "--since", "soon"], 1, "a span such as 7d"),
        (["list", "--state", "asleep"], 2, "asleep"),
    ],
)
def test_a_mistake_gives_its_remedy_on_stderr_and_no_traceback(arguments, code, said):
    result = spotwake(*arguments)
    assert (result.returncode, result.stdout) == (code, "")
    assert said in result.stderr
    assert "Traceback" not in result.stderr


def test_a_name_cannot_break_the_table_or_drive_the_terminal():
    fields = {"owner": None, "queue": "q", "state": "queued", "submitted": now(), "changed": now()}
    run = Summary(id="run", name="[red]a\x1b[2J\nb", attempts=0, **fields)
    assert views.table([run]).splitlines()[1].endswith(r"[red]a\x1b[2J\nb")


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ({"outcome": "succeeded"}, None, "proves nothing"),
        ({}, {"first_step": 90}, "proves nothing"),
        ({}, {"node": "node"}, "the node that was to be evicted"),
        ({}, {"first_step": 0}, "started again from step 0"),
    ],
)
def test_a_drill_fails_unless_the_run_moved_in_mid_training(first, second, said):
    evicted = {"number": 1, "outcome": "evicted", "first_step": 0, "last_step": 40}
    resumed = {"number": 2, "node": "other", "first_step": 40, "last_step": 90}
    run = Run(id="run", request=None, attempts=[an_attempt(**evicted), an_attempt(**resumed)])
    assert check_recovery(run, run.attempts[0]) == 40
    run.attempts = [an_attempt(**evicted | first)]
    run.attempts += [an_attempt(**resumed | second)] if second else []
    with pytest.raises(SpotwakeError, match=said):
        check_recovery(run, run.attempts[0])
