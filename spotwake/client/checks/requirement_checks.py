"""This module refuses requirements that pip accepts on the user's machine, but no node can install.

Only a paid start would reveal these. The syntax of a requirement is judged by `packaging`, which
is the parser that pip itself uses. Every other mistake is left for pip to report.
"""

import re
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from spotwake.client.checks import conda_files
from spotwake.errors import SpotwakeError
from spotwake.model.inputs import projects, requirements
from spotwake.validation import shortened

_OF_OTHER_TOOLS = ("setup.py", "setup.cfg", "Pipfile", "Pipfile.lock", "poetry.lock", "pdm.lock")
_NOT_FOR_LINUX = (
    "pywin32",
    "pypiwin32",
    "pywinpty",
    "windows-curses",
    "tensorflow-macos",
    "pyobjc",
)


def check_list(packages: list[str]) -> None:
    for package in packages:
        problem = _problem_with(package)
        if re.fullmatch(r"(-r\s*)?[^\s:]+\.(txt|toml|lock|ya?ml)", package):
            problem = "name a file without brackets, as in `requirements: requirements.txt`"
        if problem:
            raise SpotwakeError(f"requirements: {shortened(package)!r}: {problem}.")


def check_file(file: Path, uploaded: Collection[Path], seen: Collection[Path] = ()) -> None:
    """Check a requirements file, and the files that it includes.

    `uploaded` has the resolved paths of the files that the node will get.
    """
    if file.suffix in (".yml", ".yaml"):
        raise SpotwakeError(f"requirements: {conda_files.advice_for(file)}")
    if file.name in _OF_OTHER_TOOLS:
        raise SpotwakeError(
            f"requirements: pip cannot read {file}. Name a pyproject.toml or a requirements file, "
            "or write `requirements: [.]` to have the project built."
        )
    if projects.is_a_project(file):
        _check_a_project(file, uploaded)
        return
    for number, line in requirements.lines_of(file):
        problem = None
        if included := requirements.included_by(line):
            other = (file.parent / included[1]).resolve()
            if other not in uploaded:
                problem = "that file is not uploaded; it must lie inside `code`, and not be ignored"
            elif other in (*seen, file.resolve()):
                problem = "the files include one another"
            else:
                check_file(other, uploaded, [*seen, file.resolve()])
        else:
            problem = _problem_with(line)
        if problem:
            raise SpotwakeError(
                f"requirements: line {number} of {file}, {shortened(line)!r}: {problem}."
            )


def _check_a_project(file: Path, uploaded: Collection[Path]) -> None:
    try:
        lines = projects.dependencies_of(file).lines
    except SpotwakeError as error:
        raise SpotwakeError(f"requirements: {error}") from None
    for line in lines:
        if (path := Path(re.split(r"\[| ; ", line)[0])).is_absolute():
            is_sent = any(each.is_relative_to(path.resolve()) for each in uploaded)
            problem = None if is_sent else "that path must lie inside `code`, and not be ignored"
        else:
            problem = _problem_with(line)
        if problem:
            raise SpotwakeError(f"requirements: in {file}, {shortened(line)!r}: {problem}.")


def _problem_with(line: str) -> str | None:
    if re.search(r"@\s*file:///|^(-e\s*|--editable[\s=]+)?(/(Users|home)/|[A-Za-z]:\\)", line):
        return "that path is on your machine; name a version, as `pip list --format=freeze` does"
    if re.search(r"git\+(ssh://|git@)", line):
        return "a node has no SSH key; use https://, with a token from `secrets` as ${NAME}"
    # pip fills in ${NAME} before it parses the line.
    if not (name := requirements.package_in(line)) or "${" in line:
        return None
    try:
        wanted = Requirement(requirements.without_options(line))
    except InvalidRequirement:
        return "pip cannot read this; write it as name==version"
    if name in _NOT_FOR_LINUX and not wanted.marker:
        return "pip cannot install that on Linux; remove it"
    return None
