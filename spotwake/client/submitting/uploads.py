"""This module finds the files that a request needs from this machine, and uploads them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from spotwake.client.checks import requirement_checks
from spotwake.client.submitting import local_files
from spotwake.errors import SpotwakeError
from spotwake.model.fields.files import is_local
from spotwake.model.inputs import projects
from spotwake.model.request import Request
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots import uploads
from spotwake.validation import some_of

log = logging.getLogger(__name__)

Progress = Callable[[str, int, int], None]
"""A Progress is called with the name of a transfer, the bytes moved so far, and the total."""


@dataclass(frozen=True)
class LocalFiles:
    """LocalFiles lists what a request needs from this machine, by each file's name on the node."""

    code: Mapping[str, Path]
    requirements: str | list[str] | None
    inputs: Mapping[str, Mapping[str, Path]]


def files_for(request: Request) -> LocalFiles:
    code, requirements = dict[str, Path](), request.requirements
    if request.code and is_local(request.code):
        code, left_out = local_files.code_files(Path(request.code))
        # Nobody expects what `spotwake run` has left there to be sent.
        if left_out := [name for name in left_out if not name.startswith("spotwake-runs/")]:
            log.warning("Left out of `code`: %s.", some_of(left_out, most=20))
        if results := _earlier_results(code, request.outputs):
            log.warning(
                "`code` already has files in `outputs`, from which a script may resume: %s. For a "
                "fresh start, list them in .spotwakeignore.",
                some_of(results),
            )
    if isinstance(requirements, list):
        requirement_checks.check_list(requirements)
    if isinstance(requirements, str) and (code or not request.code):
        requirements = _add_requirements(Path(requirements), code)
    inputs = {}
    for name, source in request.inputs.items():
        if is_local(source):
            inputs[name], left_out = local_files.input_files(f"inputs.{name}", Path(source))
            if left_out:
                log.warning("Left out of `inputs.%s`: %s.", name, some_of(left_out, most=20))
    return LocalFiles(code, requirements, inputs)


def _add_requirements(file: Path, code: dict[str, Path]) -> str:
    """Add the requirements file to the code, with any lock file, and return its name there."""
    if file.name == projects.LOCK and file.is_file():
        file = file.with_name(projects.PROJECT)
    if not file.is_file():
        raise SpotwakeError(f"requirements: there is no file {file}. Correct the path.")
    is_a_project, lock = projects.is_a_project(file), file.with_name(projects.LOCK)
    # A file inside `code` keeps its path there, since it can include other files with -r.
    inside = (name for name, path in code.items() if path.samefile(file))
    outside = ".spotwake-requirements" + (f"/{file.name}" if is_a_project else ".txt")
    code[name := next(inside, outside)] = file
    if is_a_project and lock.is_file():
        code[str(PurePosixPath(name).with_name(lock.name))] = lock
    requirement_checks.check_file(file, {path.resolve() for path in code.values()})
    return name


def _earlier_results(code: Mapping[str, Path], outputs: list[str]) -> list[str]:
    """Return the non-empty files of `code` that lie in `outputs`, and so look like restored saves.

    If `outputs` has `.`, every file does, so only binary files are returned for that entry.
    """

    def is_binary(path: Path) -> bool:
        with path.open("rb") as file:
            return b"\0" in file.read(8192)

    folders = [output for output in outputs if output != "."]
    return [
        name
        for name, path in code.items()
        if (any(map(PurePosixPath(name).is_relative_to, folders)) and path.stat().st_size)
        or ("." in outputs and is_binary(path))
    ]


def upload_files(
    blobs: Blobs, request: Request, files: LocalFiles, progress: Progress | None = None
) -> dict[str, object]:
    """Store the files, and return the request's fields that change because of it."""

    def upload(key: str, found: Mapping[str, Path]) -> str:
        return uploads.upload(blobs, found, progress and partial(progress, key))

    try:
        inputs = {name: upload(f"inputs.{name}", found) for name, found in files.inputs.items()}
        return {
            "code": upload("code", files.code) if files.code else request.code,
            "requirements": files.requirements,
            "inputs": {**request.inputs, **inputs},
        }
    except OSError as error:
        raise SpotwakeError(f"Cannot read {error.filename}: {error.strerror}.") from None
