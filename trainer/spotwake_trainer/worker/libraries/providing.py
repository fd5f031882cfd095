"""This module gets the libraries that the image lacks, from storage or else from pip."""

import logging
import os
import platform
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from spotwake import package_paths, pod_environment, self_install
from spotwake_trainer.worker.libraries import plain_blobs, plain_snapshot

log = logging.getLogger(__name__)

_HOME = ".spotwake-libraries"
_FETCH_SECONDS = 30


def provide(file: str, give_up: Callable[[], object] = lambda: False) -> bool:
    """Make a requirements file's libraries importable by this process. Return whether they are.

    No other process sees them. Fetching or installing is aborted once `give_up` returns true.
    """
    if not self_install.lacking_of(file):
        return True
    # Every version is pinned, so nothing else in the image affects what pip installs.
    python = [sysconfig.get_config_var("SOABI"), platform.machine(), platform.libc_ver()]
    stored = package_paths.folder("libraries", sorted(self_install.pins_in(file)), python)
    folder = Path(os.environ[pod_environment.SCRATCH], _HOME, Path(stored).name)
    folder.parent.mkdir(exist_ok=True)
    if not (folder.exists() or _fetch(stored, folder, give_up) or _install(file, folder, give_up)):
        return False
    self_install.use(str(folder))
    return True


def provided(scratch: Path) -> dict[str, Path]:
    """Map each blob folder of libraries to this pod's local folder of them."""
    found = (path for path in (scratch / _HOME).glob("[!.]*") if path.is_dir())
    return {f"{package_paths.PACKAGES}{path.name}/": path for path in found}


def note_of_damage(folder: Path) -> Path:
    """Return the path of a marker file, which exists if the libraries' stored copy is damaged."""
    return folder.with_suffix(".damaged")


def _fetch(stored: str, folder: Path, give_up: Callable[[], object]) -> bool:
    if give_up() or not plain_blobs.is_in_reach():
        return False
    draft = _draft_of(folder)
    # A thread fetches, so that a silent network holds up neither a notice nor pip.
    fetching = ThreadPoolExecutor(1).submit(
        lambda: plain_snapshot.restore(stored, plain_blobs.signed_in_reader(), draft)
    )
    deadline = time.monotonic() + _FETCH_SECONDS
    while not wait([fetching], 0.1).done and time.monotonic() < deadline:
        if give_up():
            return False
    try:
        if not fetching.result(0):
            return False
    except Exception as error:  # whatever went wrong, pip is tried next
        if isinstance(error, plain_snapshot.DamagedLibrariesError):
            note_of_damage(folder).touch()
        log.info("Cannot use the stored libraries: %s", str(error) or type(error).__name__)
        return False
    draft.rename(folder)
    log.info("Fetched the libraries that an earlier worker installed")
    return True


def _install(file: str, folder: Path, give_up: Callable[[], object]) -> bool:
    draft = _draft_of(folder)
    if is_installed := self_install.install(file, str(draft), give_up):
        draft.rename(folder)
    return is_installed


def _draft_of(folder: Path) -> Path:
    """Make a temporary folder beside this one, which the caller renames once it is complete."""
    return Path(tempfile.mkdtemp(prefix=".", dir=folder.parent))
