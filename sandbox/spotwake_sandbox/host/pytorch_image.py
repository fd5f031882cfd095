"""This module builds a Python like the default image's: only PyTorch, NumPy and pip, compiled."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

_CONTENTS = ("torch", "numpy", "pip", "setuptools")


def pytorch_image(home: Path) -> Path:
    """Return the environment's folder. It is made once, from this Python's own packages."""
    packages = _with_their_needs(_CONTENTS)
    listed = sorted(f"{each.name}=={each.version}" for each in packages)
    folder = home / hashlib.sha256(repr([sys.version, listed]).encode()).hexdigest()[:16]
    if not folder.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as building:
            _build(built := Path(building, "image"), packages, folder / "bin/python")
            with suppress(OSError):  # another sandbox has been quicker
                built.rename(folder)
    return folder


def _with_their_needs(names: tuple[str, ...]) -> list[metadata.Distribution]:
    found, wanted = dict[str, metadata.Distribution](), list(map(Requirement, names))
    for each in wanted:
        package = metadata.distribution(each.name)
        if package.name not in found or each.extras:
            found[package.name] = package
            extras = [{"extra": extra} for extra in ("", *each.extras)]
            needs = map(Requirement, package.requires or [])
            wanted += [n for n in needs if not n.marker or any(map(n.marker.evaluate, extras))]
    return list(found.values())


def _build(folder: Path, packages: list[metadata.Distribution], python: Path) -> None:
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for file in (file for package in packages for file in package.files or []):
        source, target = Path(file.locate()), Path(os.path.normpath(site / file))
        if not source.is_file() or target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.parent == folder / "bin" and (text := source.read_bytes()).startswith(b"#!"):
            target.write_bytes(b"#!%s\n%s" % (bytes(python), text.partition(b"\n")[2]))
            target.chmod(0o755)
            continue
        try:
            target.hardlink_to(source)
        except OSError:
            shutil.copy2(source, target)
    # A few files are for another Python, so the exit code says nothing.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", site], capture_output=True)
