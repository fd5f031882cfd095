"""The programs that an attempt runs in turn: fetch, install, and the user's command."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spotwake.model.request import Request
from spotwake.model.run import Activity
from spotwake_trainer.worker.prepare.install_requirements import packages_in


@dataclass(frozen=True)
class Stage:
    activity: Activity
    command: str | list[str]
    environment: dict[str, str]
    failure: str
    """What to say ahead of its exit code."""


def stages_for(request: Request, folder: Path) -> Iterator[Stage]:
    python = [sys.executable, "-P", "-m"]
    environment = dict(request.env)
    sources = {str(folder / "input" / name): source for name, source in request.inputs.items()}
    if request.code:
        sources[str(folder / "work")] = request.code
    if sources:
        # The request's variables and secrets can name another Azure identity.
        identity = {name: value for name, value in os.environ.items() if name.startswith("AZURE_")}
        (folder / "sources.json").write_text(json.dumps({"sources": sources, "identity": identity}))
        yield Stage(
            "fetching",
            [*python, "spotwake_trainer.worker.prepare.fetch_inputs", str(folder / "sources.json")],
            {
                **environment,
                "PYTHONPATH": os.pathsep.join(sys.path),
                "AWS_EC2_METADATA_DISABLED": "true",
            },
            "the code or an input could not be fetched:",
        )
    if wanted := request.requirements:
        venv = folder / "venv"
        yield Stage(
            "installing",
            [
                *(*python, "spotwake_trainer.worker.prepare.install_requirements", str(venv)),
                *(["--requirement", wanted] if isinstance(wanted, str) else ["--", *wanted]),
            ],
            environment,
            "the requirements could not be installed:",
        )
        # PYTHONPATH too, since the image's own scripts, such as torchrun, start the image's Python.
        environment = {
            **environment,
            "PATH": _ahead_of(environment, "PATH", venv / "bin"),
            "PYTHONPATH": _ahead_of(environment, "PYTHONPATH", packages_in(venv)),
        }
    workload = "spotwake_trainer.workloads.language_model"
    command = request.command or [*python, workload, "--seconds", str(request.train_seconds)]
    yield Stage("training", command, environment, "the command failed:")


def _ahead_of(environment: dict[str, str], name: str, folder: Path) -> str:
    return os.pathsep.join(filter(None, [str(folder), environment.get(name, os.environ.get(name))]))
