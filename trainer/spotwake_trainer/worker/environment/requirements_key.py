"""This module derives a key from all that decides what pip installs for a request.

Runs with the same key can share their installed packages.

The key covers the image's Python, system, distributions and pip configuration, but not its name. It
also covers the requirements, the variables that steer pip or a build, and the names of the secrets,
but never their values.
"""

import hashlib
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spotwake import package_paths
from spotwake.errors import SpotwakeError
from spotwake.model.inputs import projects, requirements
from spotwake.model.run import Run
from spotwake_trainer.worker.libraries import providing
from spotwake_trainer.worker.process.variables import expanded_values

_FOR_PIP_OR_A_BUILD = re.compile(
    r"(PIP|CMAKE|SKBUILD|SETUPTOOLS|FLASH_ATTENTION|DS_BUILD|NVTE|NVCC)_.*|FORCE_(CUDA|CMAKE)"
    r"|(C|CPP|CXX|LD|RUST)FLAGS|CC|CXX|CUDA_(HOME|VERSION)|TORCH_CUDA_ARCH_LIST|PYTHONPATH"
)
_CHANGES_NO_RESULT = re.compile(
    r"PIP_(RETRIES|(DEFAULT_)?TIMEOUT|PROXY|CERT|QUIET|VERBOSE|DISABLE_PIP_VERSION_CHECK)"
)
_NAMES_FILES = ("PIP_CONSTRAINT", "PIP_REQUIREMENT", "PIP_CONFIG_FILE")
_NAMES_PATHS = (*_NAMES_FILES, "PIP_FIND_LINKS", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")
_SYSTEM_FILES = ("/etc/os-release", "/etc/pip.conf", "/etc/xdg/pip/pip.conf")
_DISTRIBUTIONS = ("*.dist-info", "*.egg-info", "*.egg-link")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
# Lines that mean the same whatever the code, and whenever a branch was last pushed to.
_SAME_FOR_ALL = re.compile(
    r"(-i|--(extra-)?index-url|-f|--find-links)[\s=]*https?://\S+"
    r"|--(pre|no-index|prefer-binary|require-hashes|(no|only)-binary.*|trusted-host.*)"
    r"|(\S+\s*@\s*)?(git\+https://\S+@[0-9a-f]{40}|https://\S+\.whl)([#\s].*)?"
)
_PIN = re.compile(r"([\w.-]+)\s*(?:\[.*?\])?\s*==\s*([\w.!+-]+)\s*(?:$|#|--hash)")
_PATH_OR_URL = re.compile(r"[/@]|\.(whl|zip|tar|tgz|gz|bz2)\b")
_LOCAL_PLACE = re.compile(
    r"(?:-e|--editable)?[\s=]*(?:[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?)?([^\s\[;#]+)"
)


@dataclass(frozen=True)
class Key:
    """A key names the blob folder of the chosen versions, and describes the requirements."""

    folder: str
    is_self_contained: bool
    """This is false if pip may read the code or inputs. Only a sweep then shares the packages."""
    builds_a_folder: bool
    """This is true if pip builds a local folder in place. What it writes there is not stored."""
    pins: frozenset[tuple[str, str]]

    def pins_all_of(self, packages: Iterable[str]) -> bool:
        """Return whether the requirements ask for exactly each of these, given as NAME==VERSION."""
        return all(_pin_in(package) in self.pins for package in packages)


def key_of(run: Run, work: Path, scratch: Path) -> Key:
    """Return the run's key. If the requirements are a file, the code must be in `work` already."""
    request = run.request
    assert request and request.requirements
    wanted = request.requirements
    lines = list(_lines_in(work / wanted, ()) if isinstance(wanted, str) else wanted)
    named = {name for line in lines for name in _VARIABLE.findall(line)}
    variables = {
        name: value
        for name, value in (os.environ | expanded_values(request.env, os.environ)).items()
        if name not in request.secrets
        and (name in named or _FOR_PIP_OR_A_BUILD.fullmatch(name))
        and not _CHANGES_NO_RESULT.fullmatch(name)
    }

    def is_the_runs_own(place: str) -> bool:
        path = Path(place.removeprefix("file://"))
        is_a_url = "://" in place and not place.startswith("file://")
        return not is_a_url and (not path.is_absolute() or path.is_relative_to(work.parent))

    places = [word for name in _NAMES_PATHS for word in variables.get(name, "").split()]
    places += filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    is_self_contained = (
        all(_is_the_same_for_all(_expanded(line, variables)) for line in lines)
        and not any(map(is_the_runs_own, places))
        and not any(name.startswith("SPOTWAKE_") for name in named)
    )
    files = [word for name in _NAMES_FILES for word in variables.get(name, "").split()]
    folder = package_paths.folder(
        "requirements",
        _image(scratch, [file for file in files if not is_the_runs_own(file)]),
        lines,
        {name: value for name, value in variables.items() if not name.startswith("SPOTWAKE_")},
        sorted(request.secrets),
        None if is_self_contained else [run.sweep or run.id, request.code, request.inputs],
    )
    named_places = filter(None, (_LOCAL_PLACE.match(_expanded(line, variables)) for line in lines))
    builds = any(
        (work / found[1]).is_dir() and not _is_the_same_for_all(found.string)
        for found in named_places
    )
    # An input's folder may not have arrived yet.
    builds = builds or any("SPOTWAKE_" in name for name in named)
    return Key(folder, is_self_contained, builds, frozenset(filter(None, map(_pin_in, lines))))


def _pin_in(line: str) -> tuple[str, str] | None:
    """Return the package and the one version of it that a line allows, if it has that form."""
    found = _PIN.match(line)
    return (requirements.package_in(found[1]) or "", found[2]) if found else None


def _lines_in(file: Path, above: tuple[Path, ...]) -> Iterator[str]:
    """Yield a file's lines, with those of the files it includes. pip reports a missing file."""
    if file.resolve() in above or not file.is_file():
        yield f"./{file}"
        return
    if projects.is_a_project(file):
        with suppress(SpotwakeError):  # the installing stage reports it
            found = projects.dependencies_of(file)
            yield from [*found.lines, *(f"{pin} #constraint" for pin in found.pins)]
        return
    for _, line in requirements.lines_of(file):
        if included := requirements.included_by(line):
            inner = _lines_in(file.parent / included[1], (*above, file.resolve()))
            is_a_constraint = included[0] in ("-c", "--constraint")
            yield from (f"{each} #constraint" if is_a_constraint else each for each in inner)
        else:
            yield line


def _expanded(line: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1], found[0]), line)


def _is_the_same_for_all(line: str) -> bool:
    is_by_name = requirements.package_in(line.partition(" #")[0]) and not _PATH_OR_URL.search(line)
    return bool(is_by_name or _SAME_FOR_ALL.fullmatch(line))


def _image(scratch: Path, settings: list[str]) -> list[object]:
    """Describe the image by its contents and the `settings` files, since its tag can move."""
    ours = set(providing.provided(scratch).values())
    folders = [folder for folder in map(Path, sys.path) if folder not in ours]
    found = (each for folder in folders for kind in _DISTRIBUTIONS for each in folder.glob(kind))
    installed = sorted(each.name for each in found)
    hashes = {}
    for file in [*_SYSTEM_FILES, *settings]:
        with suppress(OSError):
            hashes[file] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return [sys.version, sys.executable, platform.machine(), platform.libc_ver(), installed, hashes]
