"""A request's local code and inputs: stored once for each content, and then named by its hash."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from spotwake.client import local_files
from spotwake.errors import SpotwakeError
from spotwake.model.request import STORED, Request, is_local
from spotwake.storage import snapshots
from spotwake.storage.runs import Store


@dataclass(frozen=True)
class LocalFiles:
    """What a request needs from this machine, by the name that each file gets on the node."""

    code: Mapping[str, Path]
    requirements: str | list[str] | None
    inputs: Mapping[str, Mapping[str, Path]]


def files_for(request: Request) -> LocalFiles:
    code, requirements = {}, request.requirements
    if request.code and is_local(request.code):
        code = local_files.code_files(Path(request.code))
    if isinstance(requirements, str) and (code or not request.code):
        file = Path(requirements)
        if not file.is_file():
            raise SpotwakeError(f"requirements: there is no file {file}. Correct the path.")
        # In its own place where it has one, since it can name other files with -r.
        inside = (name for name, path in code.items() if path.samefile(file))
        requirements = next(inside, ".spotwake-requirements.txt")
        code[requirements] = file
    inputs = {
        name: local_files.input_files(f"inputs.{name}", Path(source))
        for name, source in request.inputs.items()
        if is_local(source)
    }
    return LocalFiles(code, requirements, inputs)


def upload(store: Store, request: Request, files: LocalFiles) -> dict[str, object]:
    """The request's fields as they are once its files are stored."""
    try:
        inputs = {name: _upload(store, found) for name, found in files.inputs.items()}
        return {
            "code": _upload(store, files.code) if files.code else request.code,
            "requirements": files.requirements,
            "inputs": {**request.inputs, **inputs},
        }
    except OSError as error:
        raise SpotwakeError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _upload(store: Store, files: Mapping[str, Path]) -> str:
    def place(name: str, data: bytes) -> str:
        blob = store.container.get_blob_client(f"uploads/{name}")
        if not blob.exists():
            blob.upload_blob(data, overwrite=True)
        return f"uploads/{name}"

    manifest = snapshots.store_pieces(files, lambda sha256, data: place(f"pieces/{sha256}", data))
    encoded = manifest.model_dump_json().encode()
    sha256 = hashlib.sha256(encoded).hexdigest()
    place(f"{sha256}/{snapshots.MANIFEST}", encoded)
    return f"{STORED}{sha256}"
