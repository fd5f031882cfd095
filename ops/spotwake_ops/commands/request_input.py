"""This module reads the request that `submit` or `run` is given, and shows it for `--dry-run`."""

import sys
from collections.abc import Mapping
from pathlib import Path

import yaml

from spotwake.client.reading.request_file import read_request, request_of
from spotwake.client.submitting.submission import Plan
from spotwake.errors import SpotwakeError
from spotwake.model.request import Request
from spotwake.model.run import Run
from spotwake_ops.output.console import print_json, say
from spotwake_ops.output.views import printable


def read(file: Path, changes: list[str]) -> Request:
    if str(file) == "-":
        return read_request(sys.stdin.buffer, "standard input", Path(), changes)
    try:
        file = file / "run.yaml" if file.is_dir() else file
        with file.open("rb") as data:
            request = read_request(data, str(file), file.parent, changes)
    except OSError as error:
        raise SpotwakeError(
            f"Cannot read {file}: {error.strerror}. Name a request file; one that holds just "
            "`train_seconds: 60` runs the built-in workload."
        ) from None
    words = request.command.split() if isinstance(request.command, str) else request.command or []
    beside = {path.name for path in file.parent.glob("*.*")}
    if not request.code and (named := beside.intersection(w.removeprefix("./") for w in words)):
        say(printable(f"Warning: {min(named)} is not uploaded. Add `code: .` if the run needs it."))
    return request


def reuse(run: Run, changes: list[str]) -> Request:
    request = request_of(run, changes)
    code = (
        ", and its code"
        if run.request and request.code and request.code == run.request.code
        else ""
    )
    say(f"There is no run.yaml here, so this uses the request of {run.id}{code}.")
    return request


def show_plan(plan: Plan, as_json: bool) -> None:
    shown = {
        "runs": [
            request.model_dump(mode="json", exclude_defaults=True) for request in plan.requests
        ],
        "code": _sizes(plan.files.code),
        "inputs": {name: _sizes(files) for name, files in plan.files.inputs.items()},
    }
    if as_json:
        print_json(shown)
    else:
        print(printable(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)), end="")
    say(f"Nothing was sent. Runs to queue: {len(plan.requests)}. File sizes are in bytes.")


def _sizes(files: Mapping[str, Path]) -> dict[str, int]:
    return {name: path.stat().st_size for name, path in files.items()}
