"""An attempt runs up to three stages, one at a time: fetch, install, and the user's command."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from spotwake.model.codes import EndingCode
from spotwake.model.fields.resume_arguments import command_with
from spotwake.model.request import Request
from spotwake.model.run import Activity
from spotwake_trainer.protocol import stop_request_beside
from spotwake_trainer.worker.attempt.ending import Exit
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.environment import overlay, resume_auto
from spotwake_trainer.worker.environment.install_requirements import Mode
from spotwake_trainer.worker.process import shell, variables
from spotwake_trainer.worker.process.command import CannotRunError

NOT_FETCHED = "the code or an input could not be fetched:"
SHORTEST_FETCH_WATCH_SECONDS = 60
"""A fetch's speed is judged over at least this long, since it may first install and list."""

_PYTHON = [sys.executable, "-P", "-m"]
_FETCH = "spotwake_trainer.worker.inputs.fetch_inputs"
_INSTALL = "spotwake_trainer.worker.environment.install_requirements"
# A shell's codes for a program that may not be run, or is not there.
_NOT_RUN = (126, 127)
_FAILURE_CODES: dict[Activity, EndingCode] = {
    "fetching": "fetch-failed",
    "installing": "install-failed",
    "training": "command-failed",
}
_BUILT_IN_WORKLOAD = "spotwake_trainer.workloads.language_model"


@dataclass(frozen=True)
class Stage:
    """A stage is one program to run, with the variables that it gets on top of the pod's."""

    activity: Activity
    command: list[str]
    environment: dict[str, str]
    failure: str
    """This text precedes the exit code in the reason, if the stage fails."""
    final_codes: tuple[int, ...] = (os.EX_DATAERR,)
    """After these exit codes, another attempt would fail in the same way."""
    shell_text: str | None = None

    @property
    def failure_code(self) -> EndingCode:
        return _FAILURE_CODES[self.activity]

    def with_variables(
        self, workers: Mapping[str, str], secrets: Mapping[str, str], work: Path
    ) -> Self:
        """Return the stage with the worker's variables added, and `$NAME` references expanded."""
        outer = {**os.environ, "PWD": str(work), **workers, **secrets}
        own = variables.expanded_values(self.environment, outer)
        if self.activity != "training":
            return replace(self, environment={**own, **workers})
        known = {**outer, **own, **secrets}
        for text in [*self.environment.values(), *([] if self.shell_text else self.command)]:
            # A misspelled folder would become a real one, which nothing stores.
            for name in re.findall(r"(?<!\$)\$[{(]?(SPOTWAKE_\w++)(?!:-|=)", text):
                if name not in known:
                    raise CannotRunError(f"there is no variable {name}; check its spelling")
        words = variables.expanded_words(self.command, known)
        return replace(self, command=words, environment={**own, **workers})


class StageError(Exception):
    """A stage before the command has failed, or was stopped."""

    def __init__(self, result: Exit) -> None:
        super().__init__(result.failure)
        self.result = result


def training(request: Request, folders: Folders, resumes: bool = False) -> Stage:
    """Return the stage of the user's command, with its `resume_args` if it `resumes`.

    If there is to be an overlay, it must exist by now.
    """
    environment = dict(request.env)
    if folders.venv.exists():
        environment = overlay.activated(folders.venv, environment)
    packages = overlay.packages_in(folders.venv) if folders.venv.exists() else None
    is_auto = request.resume == "auto"
    environment = resume_auto.with_the_hook(folders.hook, packages, environment, resumes=is_auto)
    environment = resume_auto.keeping_the_hook(folders.hook, request, folders.work, environment)
    launcher = [*_PYTHON, "torch.distributed.run", "-m"] if request.nodes > 1 else _PYTHON
    built_in = [*launcher, _BUILT_IN_WORKLOAD, "--seconds", str(request.train_seconds)]
    command = command_with(request.command or built_in, request.resume_args if resumes else None)
    text = command if isinstance(command, str) else None
    files = folders.script, stop_request_beside(folders.progress)
    words = shell.arguments_for(command, *files) if isinstance(command, str) else command
    return Stage("training", words, environment, "the command failed:", _NOT_RUN, text)


def fetching(request: Request, wanted: Mapping[Path, str], folders: Folders) -> Stage:
    """Return the stage that fills each folder from its address."""
    sources = {str(folder): source for folder, source in wanted.items()}
    # The request's variables and secrets can name another Azure identity.
    identity = {name: value for name, value in os.environ.items() if name.startswith("AZURE_")}
    seconds = request.stall_timeout and max(request.stall_timeout, SHORTEST_FETCH_WATCH_SECONDS)
    arguments = {"sources": sources, "identity": identity, "watch_seconds": seconds}
    folders.sources.write_text(json.dumps(arguments))
    return Stage(
        "fetching",
        [*_PYTHON, _FETCH, str(folders.sources)],
        {
            **request.env,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "AWS_EC2_METADATA_DISABLED": "true",
            # A request sets this to keep its command off the hub, and still wants its inputs.
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        },
        NOT_FETCHED,
    )


def installing(request: Request, folders: Folders, mode: Mode) -> Stage:
    if not isinstance(file := request.requirements, str):
        (listed := folders.root / "requirements.txt").write_text("\n".join(file or []), "utf-8")
        file = str(listed)
    return Stage(
        "installing",
        [*_PYTHON, _INSTALL, str(folders.venv), file, mode],
        dict(request.env),
        "the requirements could not be installed:",
    )
