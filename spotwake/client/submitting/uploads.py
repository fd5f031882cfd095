"""Find the files that a request needs from this machine, and upload them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spotwake.client.checks import requirement_checks
from spotwake.client.submitting import local_files
from spotwake.errors import SpotwakeError
from spotwake.model.request import Request, is_local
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
    if isinstance(requirements, list):
        requirement_checks.check_list(requirements)
    if isinstance(requirements, str) and (code or not request.code):
        file = Path(requirements)
        if not file.is_file():
            raise SpotwakeError(f"requirements: there is no file {file}. Correct the path.")
        # A file inside `code` keeps its path there, since it can include other files with -r.
        inside = (name for name, path in code.items() if path.samefile(file))
        requirements = next(inside, ".spotwake-requirements.txt")
        code[requirements] = file
        requirement_checks.check_file(file, {path.resolve() for path in code.values()})
    inputs = {}
    for name, source in request.inputs.items():
        if is_local(source):
            inputs[name], left_out = local_files.input_files(f"inputs.{name}", Path(source))
            if left_out:
                log.warning("Left out of `inputs.%s`: %s.", name, some_of(left_out, most=20))
    return LocalFiles(code, requirements, inputs)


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
