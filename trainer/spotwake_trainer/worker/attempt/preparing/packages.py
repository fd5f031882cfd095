"""This module fills the overlay with a request's requirements, from storage or else by pip."""

import logging
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress

from azure.core.exceptions import AzureError

from spotwake import package_paths
from spotwake.azure.errors import first_line
from spotwake.model.run import Run, now
from spotwake.storage.blobs import Blobs
from spotwake.storage.snapshots.placing import DamagedSnapshotError
from spotwake.validation import some_of
from spotwake_trainer.worker.attempt.folders import Folders
from spotwake_trainer.worker.attempt.stages import StageError
from spotwake_trainer.worker.environment import install_requirements, overlay, stored_packages
from spotwake_trainer.worker.environment.install_requirements import Mode
from spotwake_trainer.worker.environment.package_files import HeldFiles, names_in
from spotwake_trainer.worker.environment.package_versions import (
    Agreement,
    Versions,
    archives_in,
    installed_in,
)
from spotwake_trainer.worker.environment.requirements_key import Key
from spotwake_trainer.worker.process.tree import read_proc

log = logging.getLogger(__name__)


class Packages:
    """`Packages` gives every attempt and node the same versions, and warns where it cannot."""

    def __init__(
        self,
        blobs: Blobs,
        run: Run,
        key: Key,
        folders: Folders,
        run_pip: Callable[[Mode], None],
        warn: Callable[[str], None],
    ) -> None:
        self._blobs, self._run, self._key, self._folders = blobs, run, key, folders
        self._run_pip, self._warn = run_pip, warn
        self._agreement = Agreement(blobs, key.folder, run)
        self._report = folders.venv / install_requirements.REPORT
        self._before_pip = names_in(folders.venv)
        self._installed: Versions | None = None
        self._is_unchecked = False

    def provide(self) -> tuple[str, HeldFiles] | None:
        """Fill the overlay. If pip's result should be stored, return its blob folder and files."""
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
                    "had another image or index, or did not record their versions"
                )
            found = self._agreement.of_this_sweep() or self._of_an_earlier_run()
            wanted = self._agreement.adopt(found) if found else None
        if not wanted:
            installed = self._install(None)
            if (wanted := self._agreement.propose(installed)).is_the_same_as(installed):
                self._installed = wanted
                return
            log.info("Another worker has chosen other versions meanwhile; changing to those")
        if self._fetch(wanted):
            if self._key.builds_a_folder:
                self._run_pip("folders")
            return
        try:
            installed = self._install(wanted)
        except StageError as error:
            if error.result.code != os.EX_DATAERR or not wanted.pins:
                raise
            log.info("The earlier versions cannot be installed; trying any that fit")
            installed = self._install(None)
        if installed.is_the_same_as(wanted):
            self._installed = wanted
            return
        changed = some_of(sorted(set(wanted.packages) ^ set(installed.packages)))
        changed = changed or "one was published anew under its old number"
        self._warn(f"The requirements came to other versions than before: {changed}")
        self._agreement.replace(installed)

    def _of_an_earlier_run(self) -> Versions | None:
        """Return the versions that another run has chosen, unless pip would now choose others."""
        found = self._agreement.newest()
        if not found or self._agreement.is_recent(found):
            return found
        wants_fresh_ones = self._run.request and self._run.request.fresh_requirements
        if wants_fresh_ones or not install_requirements.can_report():
            return None
        self._run_pip("resolve")
        if not self._report.exists():
            # Only requirements that name every version show what pip would have chosen.
            self._is_unchecked = self._key.pins_all_of(found.packages)
            return found if self._is_unchecked else None
        return found if found.archives and archives_in(self._report)[0] == found.archives else None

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
        stored_packages.note_use(self._blobs, folder, self._run)
        log.info(
            "Using the stored requirements, as chosen on %s: %s",
            f"{wanted.chosen:%Y-%m-%d}",
            " ".join(wanted.packages) or "the image has them all",
        )
        with suppress(FileNotFoundError):
            self._warn((venv / install_requirements.WARNINGS).read_text("utf-8"))
        if self._is_unchecked:
            self._warn(
                "pip could not get the pinned requirements from the index, so the run has their "
                f"files of {wanted.chosen:%Y-%m-%d}. With `fresh_requirements: true`, it would fail"
            )
        return True

    def _install(self, wanted: Versions | None) -> Versions:
        self._start_afresh()
        pins = "".join(f"{pin}\n" for pin in (wanted.pins if wanted else []))
        (self._folders.venv / install_requirements.PINS).write_text(pins)
        began = now()
        self._run_pip("install")
        self._installed = installed_in(overlay.packages_in(self._folders.venv), self._report, began)
        return self._installed

    def _start_afresh(self) -> None:
        self._installed = None
        if names_in(self._folders.venv) != self._before_pip:
            shutil.rmtree(self._folders.venv)
            overlay.create(self._folders.venv)

    def _folder_for(self, chosen: Versions) -> str:
        # A package that is built on the node may suit only its GPU, and scripts name their Python.
        node = [self._run.attempts[-1].device, str(self._folders.venv)]
        parts: list[object] = [self._key.folder, chosen.packages, node]
        if chosen.archives is not None:
            parts.append(chosen.chosen.timestamp())
        if chosen.are_built and self._run.request:
            # A build can read any variable, and use every instruction that this CPU has.
            cpu = re.findall(r"(?m)^(?:flags|Features)\s*:.*", read_proc("cpuinfo").decode())[:1]
            parts += [self._run.request.env, cpu]
        return package_paths.folder("archive", *parts)
