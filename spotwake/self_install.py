"""This module installs the libraries that a pod's image lacks, with the standard library alone."""

import importlib
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
import zipimport
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path

log = logging.getLogger(__name__)

_INSTALL_TIMEOUT_SECONDS = 600
# These undo the image's settings for pip, which suit its packages and not a folder of the worker's.
# NVIDIA's images set a constraint. An empty value would not override a configuration file.
_PIP_OVERRIDES = {"PIP_CONSTRAINT": os.devnull, "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}


class _BundleImporter(zipimport.zipimporter):
    """Python's own importer compiles each module of a zip twice, once only to name its file."""

    def get_filename(self, fullname: str) -> str:
        name = fullname.rpartition(".")[2] + ("/__init__" if self.is_package(fullname) else "")
        return f"{self.archive}/{self.prefix}{name}.py"


def use_bundled_libraries() -> None:
    """Make the libraries in the bundle importable. The user's command does not see them."""
    bundle = Path(__file__).parents[1]

    def importer_for(path: str) -> _BundleImporter:
        if not Path(path).is_relative_to(bundle):  # another zip may hold bytecode
            raise ImportError
        return _BundleImporter(path)

    sys.path.insert(1, str(bundle / "libraries"))
    sys.path_hooks.insert(0, importer_for)
    sys.path_importer_cache.clear()


def pins_in(file: str) -> dict[str, bool]:
    """Return each pin of PACKAGE/FILE, with whether that package itself imports it."""
    package, _, name = file.partition("/")
    lines = resources.files(package).joinpath(name).read_text().splitlines()
    parts = (line.partition("#") for line in lines)
    return {pin.strip(): "indirect" not in comment for pin, _, comment in parts if pin.strip()}


def lacking_of(file: str) -> list[str]:
    """Return the file's direct pins that the image lacks, or has an earlier release of."""
    return [pin for pin, direct in pins_in(file).items() if direct and not _installed(pin)]


def provide(file: str) -> bool:
    """Make the file's libraries importable by this process alone. Return whether they are."""
    if not lacking_of(file):
        return True
    # Not into the image: its root is read-only, and the user's command keeps the image's versions.
    target = tempfile.mkdtemp(prefix=".spotwake-libraries-")
    if is_installed := install(file, target, give_up=lambda: False):
        use(target)
    return is_installed


def use(folder: str) -> None:
    sys.path.insert(1, folder)
    importlib.invalidate_caches()


def install(file: str, target: str, give_up: Callable[[], object]) -> bool:
    """Have pip put the file's libraries into a folder. pip is killed once `give_up` is true."""
    if give_up():
        return False
    lacking = ", ".join(lacking_of(file))
    log.info("The image lacks %s; installing", lacking, extra={"event": "Installing"})
    if _run_pip(list(pins_in(file)), target, give_up):
        return True
    if not give_up():
        log.error(
            "Cannot install %s. Give the node a way to a package index, or use an image that has "
            "them, such as trainer/Dockerfile builds for workers.",
            lacking,
            extra={"event": "InstallFailed"},
        )
    return False


def _run_pip(pins: list[str], target: str, give_up: Callable[[], object]) -> bool:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    options = ["--no-cache-dir", "--no-compile", "--no-warn-conflicts", "--target", target]
    deadline = time.monotonic() + _INSTALL_TIMEOUT_SECONDS
    with subprocess.Popen([*pip, *options, *pins], env=os.environ | _PIP_OVERRIDES) as process:
        while not give_up() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.2) == 0
        process.kill()
    return False


def _installed(pin: str) -> bool:
    name, version = pin.split("==")
    try:
        return _release(metadata.version(name)) >= _release(version)
    except metadata.PackageNotFoundError:
        return False


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
