"""This module creates a trial's working and results folders, without touching the user's files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from spotwake.client.submitting.uploads import LocalFiles
from spotwake.errors import SpotwakeError
from spotwake_ops.output.console import say

_RESULTS = Path("spotwake-runs")
_GIB = 1024**3


@contextmanager
def working_folder(files: LocalFiles, nodes: int) -> Iterator[Path]:
    """Yield a folder that is deleted afterwards.

    The folder is in the user's cache and not in /tmp, which is often small or in memory.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spotwake").resolve()
    remedy = "Set XDG_CACHE_HOME to a folder on another disk"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        folder = TemporaryDirectory(prefix="run-", dir=cache, ignore_cleanup_errors=True)
    except OSError as error:
        raise SpotwakeError(f"Cannot write to {cache}: {error.strerror}. {remedy}.") from None
    with folder:
        groups = [files.code, *files.inputs.values()]
        # Each file is copied into the local container, and onto each node's disk.
        needed = (1 + nodes) * sum(
            path.stat().st_size for group in groups for path in group.values()
        )
        if needed > (free := shutil.disk_usage(cache).free):
            raise SpotwakeError(
                f"The copies of the code and inputs need {needed / _GIB:,.1f} GiB, and {cache} has "
                f"{free / _GIB:,.1f} GiB. {remedy}, or name a sample with `--set inputs.NAME=PATH`."
            )
        if needed > _GIB:
            say(f"Copying the code and inputs, which takes {needed / _GIB:,.1f} GiB for now.")
        yield Path(folder.name)


@contextmanager
def results_folder(chosen: Path | None, run_id: str) -> Iterator[Path]:
    """Yield an empty folder for the results, and remove it again if it was new and stays empty.

    The folder is made before the training, so that a bad path is found before any work is done.
    """
    folder = chosen or _RESULTS / run_id
    try:
        is_new, is_the_first = not folder.exists(), not (chosen or _RESULTS.exists())
        folder.mkdir(parents=True, exist_ok=True)
        if is_the_first:
            # Otherwise `code: .` would take these results along into the next run.
            (_RESULTS / ".gitignore").write_text("*\n")
        if any(folder.iterdir()):
            raise SpotwakeError(f"--results: {folder} is not empty. Name a new or empty folder.")
        TemporaryDirectory(dir=folder).cleanup()
    except OSError as error:
        raise SpotwakeError(
            f"Cannot put results into {folder}: {error.strerror}. Name another with --results."
        ) from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            if is_new:
                folder.rmdir()
            if is_the_first and len(list(_RESULTS.iterdir())) == 1:
                (_RESULTS / ".gitignore").unlink()
                _RESULTS.rmdir()
