"""Refusing requirements that cannot be installed on any node, before one is paid for."""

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
_NOT_ON_AN_INDEX = ("pkg-resources", "python", "conda", "cudatoolkit", "python-apt")
_OTHER_TOOLS = (".yml", ".yaml", ".toml", ".cfg", ".py")


def check_list(packages: list[str]) -> None:
    for package in packages:
        if package.startswith("-"):
            problem: str | None = "pip's options belong in a requirements file; give its path"
        elif package.endswith(".txt"):
            problem = f"to use a file, write `requirements: {package}`, without the list"
        else:
            problem = _problem_with(package)
        if problem:
            raise SpotwakeError(f"requirements: {shortened(package)!r}: {problem}.")


def check_file(file: Path, uploaded: Collection[Path], seen: Collection[Path] = ()) -> None:
    """Check the file and those that it names. `uploaded` has the real paths that the node gets."""
    if file.suffix in _OTHER_TOOLS or file.name in (
        "Pipfile",
        "Pipfile.lock",
        "poetry.lock",
        "uv.lock",
    ):
        raise SpotwakeError(
            f"requirements: {file.name} is not a requirements file of pip's. Export one, or write "
            "`requirements: [.]` to install the project in `code`."
        )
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
    is_a_path = re.match(r"[.$]|[\w+]+://|[\w.-]+/|.*\.(whl|zip|tar\.gz)$", line)
    if line.startswith(("-", "/")) or is_a_path or "${" in line:
        return None
    try:
        wanted = Requirement(requirements.without_options(line))
    except InvalidRequirement:
        return "pip cannot read this; write it as name==version"
    name = requirements.package_in(wanted.name)
    if name in _NOT_ON_AN_INDEX or (name in _NOT_FOR_LINUX and not wanted.marker):
        return "pip cannot install that on Linux; remove it"
    return None
