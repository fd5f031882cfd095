"""The README's script and request work as they are written."""

import os
import subprocess
import sys
from pathlib import Path

from support.manual import blocks, write_the_files


def test_the_readmes_script_ends_the_same_with_an_eviction(tmp_path):
    (line,) = [block for block in blocks("README.md", "sh") if block.startswith("spotwake")]
    shell = subprocess.run(
        ["bash", "-ec", line],
        cwd=write_the_files("README.md", tmp_path),
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"},
        capture_output=True,
        text=True,
    )
    assert shell.returncode == 0, shell.stdout + shell.stderr
    assert "Same. " in shell.stdout + shell.stderr
