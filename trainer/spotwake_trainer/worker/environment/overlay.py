"""The overlay is a virtual environment on the image's Python, which may forbid pip installs."""

import os
import shlex
import shutil
import site
import sys
import sysconfig
import venv
from collections.abc import Mapping
from pathlib import Path


def suits(environment: Mapping[str, str]) -> bool:
    """Return whether `python` and `python3` are the worker's Python, given these variables.

    If not, the request or the image has chosen another Python, which the overlay would hide.
    """
    found = (shutil.which(name, path=environment.get("PATH")) for name in ("python", "python3"))
    return all(
        Path(path).samefile(sys.executable) and _prefix_of(path) == _prefix_of(sys.executable)
        for path in filter(None, found)
    )


def create(folder: Path) -> None:
    """Make an environment that sees the image's packages, and whose `pip` installs into itself."""
    image_is_a_venv = sys.prefix != sys.base_prefix
    venv.create(folder, system_site_packages=not image_is_a_venv, symlinks=True)
    if image_is_a_venv:
        lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
        (packages_in(folder) / "image.pth").write_text("".join(lines))
    # The image's own pip is used, since Ubuntu's Python comes without ensurepip.
    script = f'#!/bin/sh\nexec {shlex.quote(str(python_of(folder)))} -m pip "$@"\n'
    for name in ("pip", "pip3"):
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)


def activated(folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
    def ahead_of(name: str, first: Path) -> str:
        rest = environment.get(name, os.environ.get(name))
        return os.pathsep.join(filter(None, [str(first), rest]))

    # PYTHONPATH too, since the image's own scripts, such as torchrun, start the image's Python.
    return {
        **environment,
        "PATH": ahead_of("PATH", folder / "bin"),
        "PYTHONPATH": ahead_of("PYTHONPATH", packages_in(folder)),
    }


def python_of(folder: Path) -> Path:
    return folder / "bin/python"


def packages_in(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _prefix_of(python: str) -> Path | None:
    """Return the virtual environment that this Python belongs to, if any."""
    prefix = Path(python).parent.parent
    return prefix.resolve() if (prefix / "pyvenv.cfg").exists() else None
