"""The first release's own code, taken from the repository's history."""

import io
import os
import subprocess
import tarfile

import pytest

from support import ROOT

COMMIT = "b801b4c"


def check_out(folder):
    """Put the release into the folder, and return the variables with which Python imports it."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"needs the commit {COMMIT}; run `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    parts = ("", "components", "trainer", "ops")
    return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in parts)}
