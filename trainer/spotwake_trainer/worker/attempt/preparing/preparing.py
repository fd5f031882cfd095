"""This module gets the code, the inputs and the packages onto the node, ahead of the command."""

import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spotwake.azure.errors import first_line, is_outage
from spotwake.azure.retry import Retry
from spotwake.errors import SpotwakeError
from spotwake.model.fields.files import STORED
from spotwake.model.request import Request
from spotwake.parallel import in_parallel
from spotwake.storage.snapshots import uploads
from spotwake_trainer.worker.attempt import stages
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.preparing.package_keeper import PackageKeeper
from spotwake_trainer.worker.attempt.preparing.packages import Packages
from spotwake_trainer.worker.attempt.preparing.task_group import TaskGroup
from spotwake_trainer.worker.attempt.stages import Stage
from spotwake_trainer.worker.claim import Claim
from spotwake_trainer.worker.environment import overlay
from spotwake_trainer.worker.environment.install_requirements import Mode
from spotwake_trainer.worker.environment.requirements_key import key_of
from spotwake_trainer.worker.process.variables import expanded_values
from spotwake_trainer.worker.saves.listing import TICK_SECONDS

_OUTAGE_SECONDS = 120


class BadUploadError(Exception):
    """The run's code, or an input that was uploaded with it, is missing or damaged."""


@dataclass(frozen=True, kw_only=True)
class Preparing:
    """`Preparing` fetches and installs in parallel, though only one stage runs at a time."""

    claim: Claim
    request: Request
    """This is the run's request, without the inputs that the node has already."""
    folders: Folders
    tasks: TaskGroup
    run_stage: Callable[[Stage, Callable[[], None]], None]
    """This runs a stage or raises StageError. Its second argument can raise to abort the stage."""
    secrets: Callable[[], Collection[str]]
    warn: Callable[[str], None]
    keeper: PackageKeeper | None
    """This is None if installed packages are neither stored nor looked for."""

    def start(self) -> None:
        request, start = self.request, self.tasks.start
        sources = {self.folders.input / name: each for name, each in request.inputs.items()}
        uploaded = {folder: each for folder, each in sources.items() if each.startswith(STORED)}
        remote = {folder: each for folder, each in sources.items() if folder not in uploaded}
        code, inputs = [], []
        if request.code:
            code.append(start("fetching", partial(self._fetch_the_code, request.code)))
        if uploaded:
            inputs.append(start("fetching", partial(self._download_all, uploaded)))
        stage = []
        if remote:
            stage.append(start("fetching", partial(self._fetch_remote_inputs, remote, code)))
        if request.requirements or overlay.suits(expanded_values(request.env, os.environ)):
            overlay.create(self.folders.venv)
        if request.requirements:
            start("installing", partial(self._provide_the_packages, code, inputs, stage))

    def finish(self) -> None:
        """Date the code's files after `fetching` began, and before `training` begins.

        `submit --from` recognises code by those modification times, and it may have arrived during
        `restoring`.
        """
        if self.request.code and (earliest := self.tasks.shown_by_ns.get("fetching")):
            for file in self.folders.work.rglob("*"):
                if file.lstat().st_mtime_ns < earliest:
                    os.utime(file, ns=(earliest, earliest), follow_symlinks=False)
            time.sleep(TICK_SECONDS)

    def _fetch_the_code(self, source: str) -> None:
        if source.startswith(STORED):
            self._download(self.folders.work, source)
        else:
            self._run(stages.fetching(self.request, {self.folders.work: source}, self.folders), [])

    def _fetch_remote_inputs(self, sources: dict[Path, str], code: list[Future[None]]) -> None:
        # Code from an address has a stage of its own.
        self._wait_for([] if (self.request.code or "").startswith(STORED) else code)
        self._run(stages.fetching(self.request, sources, self.folders), [])

    def _download_all(self, sources: dict[Path, str]) -> None:
        in_parallel(lambda each: self._download(*each), sources.items())

    def _download(self, folder: Path, source: str) -> None:
        blobs = self.claim.blobs.with_retry(Retry(check=self.tasks.raise_if_useless))
        try:
            uploads.download(blobs, source, folder)
        except SpotwakeError as error:
            raise BadUploadError(f"Cannot fetch {source} - {first_line(error)}") from None

    def _provide_the_packages(
        self, code: list[Future[None]], inputs: list[Future[None]], stage: list[Future[None]]
    ) -> None:
        folders, run = self.folders, self.claim.run
        if isinstance(self.request.requirements, str):
            self._wait_for(code)
        key = key_of(run, folders.work, folders.root.parent)

        def run_pip(mode: Mode) -> None:
            # Code from an address has a stage, and only one stage runs at a time.
            is_uploaded = (self.request.code or "").startswith(STORED)
            needs_no_code = mode == "resolve" and key.is_self_contained and is_uploaded
            needed = [*([] if needs_no_code else code), *([] if key.is_self_contained else inputs)]
            self._run(stages.installing(self.request, folders, mode), [*needed, *stage])

        if not self.keeper:
            run_pip("install")
            return
        retry = Retry(_OUTAGE_SECONDS, is_outage, self.tasks.raise_if_useless)
        blobs = self.claim.blobs.with_retry(retry)
        if new := Packages(blobs, run, key, folders, run_pip, self.warn).provide():
            self.keeper.add(*new, self.secrets())

    def _run(self, stage: Stage, after: list[Future[None]]) -> None:
        self._wait_for(after)
        self.run_stage(stage, self.tasks.raise_if_one_has_failed)

    def _wait_for(self, tasks: list[Future[None]]) -> None:
        for task in tasks:
            task.exception()
        self.tasks.raise_if_useless()
