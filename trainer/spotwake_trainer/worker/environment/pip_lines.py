"""This module adapts a request's requirements to the image, whose torch stays in place."""

import os
import re
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from spotwake.errors import SpotwakeError
from spotwake.model.inputs import projects, requirements

# These are built for one torch, and torch for the image's CUDA, which suits the node's driver.
_BUILT_WITH_TORCH = re.compile(r"torch|torchvision|torchaudio|triton|nvidia-.*-cu\d+")
_FOLDER = re.compile(
    r"(?:(?:-e|--editable)[\s=]*)?(?:[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?)?([^\[;#]+)"
)


@dataclass
class PipLines:
    """`PipLines` has the lines of a requirements file and of all that it includes, for pip."""

    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    folders: dict[str, Path] = field(default_factory=dict)
    """This maps each line that names a local folder to it. `wanted` has it or its dependencies."""
    unmet: list[str] = field(default_factory=list)
    """Each of these texts names a requested version, and the image's that is used instead."""

    def add_file(self, file: Path, *, constrains: bool = False) -> None:
        if projects.is_a_project(file):
            found = projects.dependencies_of(file, is_provided=_is_provided)
            self.constraints += found.pins
            lines = found.lines
        else:
            lines = [line for _, line in requirements.lines_of(file)]
        for line in lines:
            if included := requirements.included_by(line):
                is_a_constraint = constrains or included[0] in ("-c", "--constraint")
                self.add_file(file.parent / included[1], constrains=is_a_constraint)
            else:
                self._add(line, constrains=constrains)

    def _add(self, line: str, *, constrains: bool = False) -> None:
        if line.startswith("-") and not re.match("-e|--editable|-r|--requirement", line):
            self.options.append(line)
        elif _is_provided(requirements.package_in(line) or ""):
            self._note_if_unmet(line)
        elif constrains:
            self.constraints.append(line)
        elif folder := _folder_in(line):
            self._add_a_folder(line, folder)
        else:
            self.wanted.append(line)

    def _add_a_folder(self, line: str, folder: Path) -> None:
        """Add a local project, or its dependencies if it cannot be built or clashes with torch."""
        self.folders[line] = folder
        try:
            found = projects.dependencies_of(
                folder / projects.PROJECT, projects.extras_in(line), _is_provided
            )
        except (OSError, SpotwakeError):  # only its build knows them
            self.wanted.append(line)
            return
        if projects.can_be_built(folder) and not any(map(_gives_way, found.lines)):
            self.wanted.append(line)
            return
        self.constraints += found.pins
        for each in found.lines:
            if each not in self.folders:
                self._add(each)

    def _note_if_unmet(self, line: str) -> None:
        if _gives_way(line):
            name = requirements.package_in(line) or ""
            asked = requirements.without_options(line)
            note = f"{asked}, and the image's {version_of(name)} is used"
            # A long warning is cut short in the record, so torch itself comes first.
            self.unmet.insert(0 if name.startswith("torch") else len(self.unmet), note)


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _is_provided(name: str) -> bool:
    return bool(_BUILT_WITH_TORCH.fullmatch(name) and version_of("torch") and version_of(name))


def _gives_way(line: str) -> bool:
    """Return whether the line asks for another version of a package that the image provides."""
    # The image need not have `packaging`, but its pip does.
    from pip._vendor.packaging.requirements import Requirement

    name = requirements.package_in(line) or ""
    if not _is_provided(name) or "${" in line:
        return False
    asked = Requirement(requirements.without_options(line))
    return bool(asked.url) or not asked.specifier.contains(version_of(name), prereleases=True)


def _folder_in(line: str) -> Path | None:
    found = _FOLDER.match(os.path.expandvars(line))
    # For pip, a bare name is a package, even where a folder has that name.
    is_a_path = found and (line.startswith(("-", ".")) or "/" in found[1] or "file:" in line)
    place = found[1].strip() if found else ""
    return Path(place) if is_a_path and os.path.isdir(place) else None  # noqa: PTH112 - never raises
