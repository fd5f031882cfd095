"""A newcomer types the commands of the two first-steps pages into one shell."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from spotwake_sandbox.sandbox import Sandbox
from support.manual import blocks, write_the_files
from support.program_server import forking_environment
from support.rig import copy_project

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1500)
def test_the_first_steps_of_both_readers_work_as_they_are_written(tmp_path):
    project = copy_project(tmp_path / "project", forking_environment())
    training = write_the_files("docs/first-run.md", tmp_path / "training")
    set_up, *deploy, change, destroy = blocks("docs/first-stack.md", "sh")
    assert set_up.startswith("make setup")  # which has made the environment that this runs in
    first_run = [f"pushd {training}", *blocks("docs/first-run.md", "sh"), "popd"]
    script = "\n".join([*deploy, *first_run, change, destroy])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    try:
        shell = subprocess.run(
            ["bash", "-xeo", "pipefail", "-c", script],
            cwd=project,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert shell.returncode == 0, shell.stdout
        assert not Sandbox(project / ".sandbox").is_up
    finally:
        Sandbox(project / ".sandbox").stop()
    assert "Same. " in shell.stdout and "trains on at most 2 GPUs" in shell.stdout
    assert (tmp_path / "results/model.pt").exists()
