"""This module reads a request from a YAML or JSON file, and applies `--set` and `--grid` to it."""

import json
import os
from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from spotwake.client.reading import request_syntax
from spotwake.errors import SpotwakeError
from spotwake.model.fields.files import is_local
from spotwake.model.formats import versions
from spotwake.model.request import MAX_NAME_CHARACTERS, MAX_REQUEST_BYTES, Request
from spotwake.model.run import Run

MAX_SWEEP_RUNS = 2000
# Other tools take these keys in a request.
_KEYS_OF_OTHER_TOOLS = {
    **{
        key: f"A run gets its GPUs' share of the node's, or the `{key}` that the stack sets for "
        "its queue. Remove it here, and ask for a larger share with `gpus`."
        for key in ("cpu", "memory", "disk")
    },
    **dict.fromkeys(("gpu", "accelerators", "resources"), "Write it as in `gpus: T4:2`."),
    **dict.fromkeys(("image_id", "docker_image"), "Write it as in `image: python:3.12`."),
}
_KEYS_OF_A_GRID = ("gpus", "image")
# `command` is not among these, since a line for the shell can begin with a bracket.
_KEYS_OF_LISTS = ("outputs", "requirements", "secrets", "after", "gpus", "resume_args")


def read_request(
    file: BinaryIO, name: str, folder: Path = Path(), changes: Sequence[str] = ()
) -> Request:
    """Read a request whose paths are relative to `folder`.

    Each change is KEY=VALUE, such as env.LR=0.1.
    """
    what = f"The request in {name}" + (", with --set," if changes else "")
    data = file.read(MAX_REQUEST_BYTES + 1)
    if len(data) > MAX_REQUEST_BYTES:
        raise SpotwakeError(f"{what} is larger than 1 MiB. Move the bulk to a file of its own.")
    try:
        document = request_syntax.parse(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise SpotwakeError(f"{what} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SpotwakeError(f"{what} cannot be read: {error}") from None
    return _request_in(document, what, folder, changes)


def request_of(run: Run, changes: Sequence[str]) -> Request:
    """Return a run's request with these changes, for a new run. Its uploads are used again."""
    if not run.request:
        raise SpotwakeError(f"The run {run.id} has no readable request. Name a request file.")
    # The runs that it waited for have ended long ago, and may be gone.
    document = run.request.model_dump(mode="json", exclude_defaults=True, exclude={"after"})
    if run.sweep:  # its name spells out values that may now change
        document.pop("name", None)
    request = _request_in(document, f"The request of {run.id}, with --set,", Path(), changes)
    is_new = request.requirements != run.request.requirements
    if not is_new and isinstance(request.requirements, str) and request.code != run.request.code:
        inside = Path(request.code or "", request.requirements)
        if not (request.code and inside.is_file()):
            raise SpotwakeError(
                "requirements: the new code does not have the old one's file, so add "
                "`--set requirements=FILE`."
            )
        return request.model_copy(update={"requirements": str(inside)})
    if (
        is_new
        and isinstance(request.requirements, str)
        and request.code
        and not is_local(request.code)
    ):
        raise SpotwakeError(
            "requirements: a new file is uploaded with the code, so add `--set code=FOLDER`."
        )
    return request


def _request_in(document: Any, what: str, folder: Path, changes: Sequence[str]) -> Request:
    if isinstance(document, dict):
        for change in changes:
            _apply(document, change)
        # A key with nothing after it means the same as no key.
        document = {key: value for key, value in document.items() if value not in (None, "")}
        if misplaced := [key for key in document if key in _KEYS_OF_OTHER_TOOLS]:
            raise SpotwakeError(
                f"{what} has `{misplaced[0]}`. {_KEYS_OF_OTHER_TOOLS[misplaced[0]]}"
            )
    return _with_paths_relative_to(versions.validate(Request, document, what), folder)


def sweep(request: Request, grid: Sequence[str]) -> list[Request]:
    """Return a request for each combination of the variables' values, given as NAME=A,B,C.

    The names `gpus` and `image` also set those keys of the request, unless `env.` comes first.
    """
    axes: dict[str, list[str]] = {}
    keys = [key for key in _KEYS_OF_A_GRID if any(axis.startswith(f"{key}=") for axis in grid)]
    for axis in grid:
        name, has_values, values = axis.removeprefix("env.").partition("=")
        if not has_values or name in axes:
            raise SpotwakeError(f"--grid {axis}: give each variable once, as NAME=A,B,C.")
        axes[name] = [value.strip() for value in values.split(",")]
        if "" in axes[name]:
            raise SpotwakeError(f"--grid {axis}: a value is empty. Remove the spare comma.")
    if (count := prod(map(len, axes.values()))) > MAX_SWEEP_RUNS:
        raise SpotwakeError(f"The grid has {count:,} runs. Submit {MAX_SWEEP_RUNS:,} at a time.")
    requests = []
    for combination in product(*axes.values()):
        env = dict(zip(axes, combination, strict=True))
        label = " ".join(filter(None, [request.name, *map("=".join, env.items())]))
        changed = {"env": {**request.env, **env}, "name": label[:MAX_NAME_CHARACTERS] or None}
        changed |= {key: env[key] for key in keys}
        requests.append(versions.validate(Request, request.model_dump() | changed, "The grid"))
    return requests


def _apply(document: dict[str, Any], change: str) -> None:
    key, has_value, value = change.partition("=")
    if not has_value:
        raise SpotwakeError(f"--set {change}: write it as KEY=VALUE, such as env.EPOCHS=3.")
    field, _, entry = key.partition(".")
    if field in _KEYS_OF_LISTS and not entry and value.lstrip().startswith("["):
        try:
            document[field] = request_syntax.parse(value)
        except ValueError as error:
            raise SpotwakeError(f"--set {change}: the list cannot be read: {error}") from None
    elif not entry:
        document[field] = value
    elif isinstance(entries := document.get(field) or {}, dict):
        document[field] = {**entries, entry: value}
    else:
        raise SpotwakeError(f"--set {change}: only `env` and `inputs` have entries.")


def _with_paths_relative_to(request: Request, folder: Path) -> Request:
    def resolve(source: Any) -> Any:
        if not isinstance(source, str) or not is_local(source):
            return source
        return str(folder / os.path.expanduser(source))  # noqa: PTH111 - it never raises

    inputs = {name: resolve(source) for name, source in request.inputs.items()}
    paths = {"code": resolve(request.code), "requirements": resolve(request.requirements)}
    return request.model_copy(update={**paths, "inputs": inputs})
