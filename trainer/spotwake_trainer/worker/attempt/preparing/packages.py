"""This module fills the overlay with a request's requirements, from storage or else by pip."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress

from azure.core.exceptions import AzureError

from spotwake import package_paths
from spotwake.azure.errors import first_line
from spotwake.model.run import Run
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake.validation import some_of
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.stages import StageError
from spotwake_trainer.worker.environment import install_requirements, overlay, stored_packages
from spotwake_trainer.worker.environment.package_files import HeldFiles, names_in
from spotwake_trainer.worker.environment.package_versions import Agreement, Versions, installed_in
from spotwake_trainer.worker.environment.requirements_key import Key

log = logging.getLogger(__name__)


class Packages:
    """Gives every attempt and node the same versions, and warns where it cannot."""

    def __init__(
        self,
        blobs: Blobs,
        run: Run,
        key: Key,
        folders: Folders,
        run_pip: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        self._blobs, self._run, self._key, self._folders = blobs, run, key, folders
        self._run_pip, self._warn = run_pip, warn
        self._agreement = Agreement(blobs, key.folder, run)
        self._before_pip = names_in(folders.venv)
        self._installed: Versions | None = None

    def provide(self) -> tuple[str, HeldFiles] | None:
        """Fill the overlay. If pip did so, return where to store its files, and the files."""
        try:
            self._provide()
        except AzureError as error:
            self._warn(
                f"The stored requirements cannot be used ({first_line(error)}), so their versions "
                "may differ between attempts"
            )
            if not self._installed:
                self._install(None)
            return None
        if not self._installed:
            return None
        venv = self._folders.venv
        new = names_in(venv) - self._before_pip
        # The files at the overlay's top are pip's log and arguments, which are not stored.
        names = [name for name in new if "/" in name or name == install_requirements.WARNINGS]
        try:
            return self._folder_for(self._installed), HeldFiles(venv, names, self._folders.held)
        except OSError as error:
            self._warn(f"The requirements will not be stored: {error.strerror}")
            return None

    def _provide(self) -> None:
        if not (wanted := self._agreement.of_this_run()):
            if any("training" in each.activities for each in self._run.attempts[:-1]):
                self._warn(
                    "The requirements' versions may differ from those of earlier attempts, which "
                    "had another image or index, or have left no note of theirs"
                )
            wanted = self._agreement.adopt()
        if not wanted:
            installed = self._install(None)
            if (wanted := self._agreement.propose(installed)).packages == installed.packages:
                return
            log.info("Another worker has chosen other versions meanwhile; changing to those")
        if self._fetch(wanted):
            if self._key.builds_a_folder:
                self._pip_held_to(wanted)
            return
        try:
            installed = self._install(wanted)
        except StageError as error:
            if error.result.code != os.EX_DATAERR or not wanted.pins:
                raise
            log.info("The earlier versions cannot be installed; trying any that fit")
            installed = self._install(None)
        if changed := sorted(set(wanted.packages) ^ set(installed.packages)):
            self._warn(f"The requirements came to other versions than before: {some_of(changed)}")
            self._agreement.replace(installed)

    def _fetch(self, wanted: Versions) -> bool:
        folder, venv = self._folder_for(wanted), self._folders.venv
        self._start_afresh()
        try:
            if not stored_packages.fetch(self._blobs, folder, venv):
                return False
        except DamagedSnapshotError as error:
            log.warning("The stored requirements are damaged (%s); installing them again", error)
            return False
        except AzureError as error:
            log.warning("Cannot fetch the stored requirements (%s); installing", first_line(error))
            return False
        self._blobs.write(package_paths.use(folder, self._run.id), b"")
        log.info(
            "Using the stored requirements, as chosen on %s: %s",
            f"{wanted.chosen:%Y-%m-%d}",
            " ".join(wanted.packages) or "the image has them all",
        )
        with suppress(FileNotFoundError):
            self._warn((venv / install_requirements.WARNINGS).read_text("utf-8"))
        return True

    def _install(self, wanted: Versions | None) -> Versions:
        self._start_afresh()
        self._pip_held_to(wanted)
        self._installed = installed_in(overlay.packages_in(self._folders.venv))
        return self._installed

    def _pip_held_to(self, wanted: Versions | None) -> None:
        pins = "".join(f"{pin}\n" for pin in (wanted.pins if wanted else []))
        (self._folders.venv / install_requirements.PINS).write_text(pins)
        self._run_pip()

    def _start_afresh(self) -> None:
        self._installed = None
        if names_in(self._folders.venv) != self._before_pip:
            shutil.rmtree(self._folders.venv)
            overlay.create(self._folders.venv)

    def _folder_for(self, chosen: Versions) -> str:
        # A package that is built on the node may suit only its GPU, and scripts name their Python.
        node = [self._run.attempts[-1].device, str(self._folders.venv)]
        return package_paths.folder("archive", self._key.folder, chosen.packages, node)
