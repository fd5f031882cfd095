"""Installing the worker's own libraries where the image lacks them."""

import importlib
import logging
import re
import subprocess
import sys
import tempfile
from importlib import metadata, resources

log = logging.getLogger(__name__)

_INSTALL_TIMEOUT_SECONDS = 600


def pins_in(file: str) -> list[str]:
    lines = resources.files("spotwake_trainer").joinpath(file).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def provide(pins: list[str]) -> bool:
    """Make the pinned libraries importable by this process, and by no other."""
    lacking = ", ".join(pin for pin in pins if not _installed(pin))
    if not lacking:
        return True
    log.info("The image lacks %s; installing", lacking, extra={"event": "Installing"})
    # A folder of its own: the root is read-only, and the user's command keeps the image's versions.
    target = tempfile.mkdtemp(prefix="spotwake-libraries-")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    options = ["--no-cache-dir", "--no-compile", "--no-warn-conflicts", "--target", target]
    try:
        subprocess.run([*pip, *options, *pins], check=True, timeout=_INSTALL_TIMEOUT_SECONDS)
    except subprocess.SubprocessError:
        log.error(
            "Cannot install %s. Give the node a way to a package index, or use an image that has "
            "the worker's libraries: see trainer/Dockerfile.",
            lacking,
            extra={"event": "InstallFailed"},
        )
        return False
    sys.path.insert(1, target)
    importlib.invalidate_caches()
    return True


def _installed(pin: str) -> bool:
    name, version = pin.split("==")
    try:
        return _release(metadata.version(name)) >= _release(version)
    except metadata.PackageNotFoundError:
        return False


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
