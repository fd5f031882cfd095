"""Refuse requirements that pip accepts on the user's machine, and that no node can install.

Only a paid start would reveal these. The syntax of a requirement is judged by `packaging`, which
is the parser that pip itself uses. Every other mistake is left for pip to report.
"""

import re
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from spotwake.errors import SpotwakeError
from spotwake.model.inputs import requirements
from spotwake.validation import shortened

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
        if problem := _problem_with(package):
            raise SpotwakeError(f"requirements: {shortened(package)!r}: {problem}.")


def check_file(file: Path, uploaded: Collection[Path], seen: Collection[Path] = ()) -> None:
    """Check a requirements file, and the files that it includes.

    `uploaded` has the resolved paths of the files that the node will get.
    """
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
